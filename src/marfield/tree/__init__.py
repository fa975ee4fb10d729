"""Models on trees, and exact inference in them."""
