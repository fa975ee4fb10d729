"""Covariance functions, and their evaluation on many pairs of points at once."""
