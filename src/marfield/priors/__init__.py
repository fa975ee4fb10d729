"""Things that make a tree model."""
