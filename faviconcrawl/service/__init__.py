"""The icon service, an ASGI app. It needs the `serve` extra; docs/service.md describes it."""

from faviconcrawl.service.app import create_app

__all__ = ["create_app"]
