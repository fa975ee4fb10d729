"""Gaussian models given by a sparse precision matrix, and their exact factorisation."""
