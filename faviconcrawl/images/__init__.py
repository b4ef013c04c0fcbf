"""Decoding, sanitising, analysing and rendering icons."""
