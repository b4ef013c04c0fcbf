"""Fetching an icon or a manifest once, however many sites declare it."""

from collections.abc import Hashable

from cachebox import TTLCache

from faviconcrawl.core import limits
from faviconcrawl.core.single_flight import SingleFlight
from faviconcrawl.http.errors import FetchError
from faviconcrawl.http.messages import FetchRequest, FetchResponse, Send

_CACHE_BYTES = 6 * limits.MIB
_ENTRY_BYTES = 4096
_TTL_SECONDS = 600


class ResponseCache:
    """Shared by all the visits of a process."""

    def __init__(self) -> None:
        self.responses: TTLCache[Hashable, FetchResponse] = TTLCache(
            _CACHE_BYTES, _TTL_SECONDS, getsizeof=lambda _, item: _ENTRY_BYTES + len(item.body)
        )
        self.fetches: SingleFlight[None] = SingleFlight()


class CacheMiddleware:
    """A request with credentials bypasses it, and local and public seeds have separate entries."""

    def __init__(self, send: Send, cache: ResponseCache) -> None:
        self._send, self._responses, self._fetches = send, cache.responses, cache.fetches

    async def send(self, request: FetchRequest) -> FetchResponse:
        resource, headers = request.resource, request.headers
        if not resource.is_subresource or request.has_credentials:
            return await self._send(request)
        conditions = headers.get("if-none-match"), headers.get("if-modified-since")
        key = request.url, resource.name, request.is_local, conditions
        if response := self._responses.get(key):
            return response
        own_result: FetchResponse | FetchError | None = None

        async def fetch_response() -> None:
            nonlocal own_result
            try:
                own_result = await self._send(request)
            except FetchError as error:  # not raised, or the waiting visits would fail one by one
                own_result = error.copy()
            else:
                if _is_shareable(own_result):
                    self._responses[key] = own_result

        await self._fetches.run(key, fetch_response, request.visit.wait_blocked)
        if isinstance(own_result, FetchError):
            raise own_result.copy()
        return own_result or self._responses.get(key) or await self._send(request)


def _is_shareable(response: FetchResponse) -> bool:
    """Return whether a visit with other cookies and another Referer would get the same."""
    headers = response.headers
    vary = b",".join(headers.get(b"vary", ())).lower()
    if response.truncated_by or b"cookie" in vary or b"referer" in vary or b"*" in vary:
        return False
    if response.status == 200:  # A page instead of an icon may be a challenge for this visit alone.
        return b"html" not in b"".join(headers.get(b"content-type", ()))
    return response.status in (301, 304, 308, 404, 410) and b"set-cookie" not in headers
