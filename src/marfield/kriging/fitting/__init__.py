"""Choosing whatever part of a model was not given."""
