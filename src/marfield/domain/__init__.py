"""Where a field lives: grids, point sets, the sphere, and their partitions."""
