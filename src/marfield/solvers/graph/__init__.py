"""Exact and iterative solvers for models given by a sparse precision matrix."""
