"""A run: one pass over a list, from locking the directory to publishing it."""
