"""The HTTP response for a PNG, and the in-memory cache of such responses."""

import time

from cachebox import LRUCache
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from faviconcrawl.core.limits import MIB
from faviconcrawl.service.rendering import Rendering
from faviconcrawl.service.sources import Resolution, SiteResolver

_HIT_MAX_AGE_SECONDS = 86400
_MISS_MAX_AGE_SECONDS = 3600
_CACHE_TTL_SECONDS = 60  # Also the maximum error of a cached response's `max-age`.
_MAX_CACHE_BYTES = 32 * MIB
_MAX_CACHED_URL_LENGTH = 1024
_ENTRY_OVERHEAD_BYTES = 2048 + _MAX_CACHED_URL_LENGTH


class IconResponse:
    """An ASGI app that answers identical requests until `expires`."""

    def __init__(self, resolution: Resolution, rendering: Rendering, miss_status: int) -> None:
        now = time.time()
        self.png, status = rendering.png, 200 if rendering.is_icon else miss_status
        self.expires = min(resolution.expires, now + _CACHE_TTL_SECONDS)
        age_limit = _HIT_MAX_AGE_SECONDS if rendering.is_icon else _MISS_MAX_AGE_SECONDS
        max_age = int(min(age_limit, resolution.expires - now))
        headers = {
            "cache-control": f"public, max-age={max_age}" if max_age > 0 else "no-cache",
            "etag": f'"{rendering.key}"',
            "x-favicon": "hit" if rendering.is_icon else "miss",
            **build_match_header(resolution),
        }
        if not rendering.is_icon:
            headers["x-favicon-cause"] = _get_miss_reason(resolution)
        self._etag = headers["etag"]
        self._response = Response(self.png, status, headers, "image/png")
        # Preconditions apply only to a successful response (RFC 9110, 13.2.1).
        self._if_unchanged = Response(None, 304, headers) if status == 200 else self._response

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        etags = Headers(scope=scope).get("if-none-match", "")
        response = self._if_unchanged if self._etag in etags or etags == "*" else self._response
        headers = response.raw_headers.copy()  # A middleware may modify them.
        start = {"type": "http.response.start", "status": response.status_code, "headers": headers}
        await send(start)
        await send({"type": "http.response.body", "body": response.body})


class ResponseCache:
    """Keyed by the raw path and query, so that a cache hit skips routing and parsing."""

    def __init__(self, resolver: SiteResolver) -> None:
        self._resolver = resolver
        self._responses = LRUCache[object, IconResponse](
            _MAX_CACHE_BYTES, getsizeof=lambda _, entry: len(entry.png) + _ENTRY_OVERHEAD_BYTES
        )

    def store_response(self, version: str | None, scope: Scope, response: IconResponse) -> None:
        """Cache `response` under the dataset `version` that was read before building it."""
        path, query = scope["path"], scope["query_string"]
        if len(path) + len(query) <= _MAX_CACHED_URL_LENGTH:
            self._responses[version, path, query] = response

    def wrap_app(self, app: ASGIApp) -> ASGIApp:
        async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
            response = None
            if scope.get("method") in ("GET", "HEAD"):
                key = self._resolver.get_version(), scope["path"], scope["query_string"]
                response = self._responses.get(key)
            handler = response if response and response.expires > time.time() else app
            await handler(scope, receive, send)

        return handle_request


def build_match_header(resolution: Resolution) -> dict[str, str]:
    return {"x-favicon-match": resolution.result.match or "fetched"} if resolution.result else {}


def _get_miss_reason(resolution: Resolution) -> str:
    if resolution.result is None:
        return resolution.miss_reason
    icon = resolution.result.icon
    return "unreadable" if icon and icon.source != "letter" else resolution.result.status
