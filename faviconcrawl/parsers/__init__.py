"""Pure functions that extract candidates from pages, feeds and manifests."""
