"""Filling, kriging, fitting and their results."""
