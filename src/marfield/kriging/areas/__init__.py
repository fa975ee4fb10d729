"""Averages over blocks, polygons and lines, as weighted sums of the field at points."""
