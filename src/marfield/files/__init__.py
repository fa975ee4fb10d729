"""Readers and writers of rasters and tables. Only arrays travel inward from here."""
