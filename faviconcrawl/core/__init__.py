"""Rows, options, URLs, limits and errors: what every other layer speaks of."""
