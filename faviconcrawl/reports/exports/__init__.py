"""Exports of a published dataset. The source and the target may each be a path or a URL."""
