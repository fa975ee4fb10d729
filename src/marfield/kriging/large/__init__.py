"""Kriging part by part on Dask, for data that are larger than memory or than one machine."""
