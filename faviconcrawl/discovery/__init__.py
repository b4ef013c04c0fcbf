"""Icon discovery: the visit to one site."""
