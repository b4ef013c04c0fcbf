"""Following redirects, with every hop checked as a request of its own."""

from urllib.parse import quote

from msgspec.structs import replace

from faviconcrawl.core import urls
from faviconcrawl.core.causes import Cause
from faviconcrawl.http.errors import FetchError
from faviconcrawl.http.messages import FetchRequest, FetchResponse, Send
from faviconcrawl.parsers import challenges

_REDIRECTS = (301, 302, 303, 307, 308)
_ASCII = bytes(range(128))


class RedirectMiddleware:
    """It remembers which URLs failed, so that one visit pays for each failure once."""

    def __init__(self, send: Send, max_redirects: int) -> None:
        self._send, self._max_redirects = send, max_redirects
        self._failed: dict[str, FetchError] = {}

    async def send(self, request: FetchRequest) -> FetchResponse:
        hops: tuple[str, ...] = ()
        fragment = ""
        while True:
            url = request.url
            try:
                if url in self._failed:
                    raise self._failed[url].copy(url)
                response = await self._send(request)
            except FetchError as error:
                self._failed[url] = error.copy(url)
                error.redirects = hops
                raise
            location = response.headers.get(b"location") if response.status in _REDIRECTS else None
            target = urls.resolve_url(url, _decode_location(location[0])) or "" if location else ""
            if not location or _is_challenge_redirect(response, target):
                return replace(response, redirects=hops, fragment=fragment) if hops else response
            hops += (url,)
            fragment = _decode_location(location[0]).partition("#")[2]
            if len(hops) > self._max_redirects:
                loop_error = FetchError(Cause.TOO_MANY_REDIRECTS, url, limit=self._max_redirects)
                loop_error.redirects = hops[:-1]
                raise loop_error
            request = request.with_url(target)


def _is_challenge_redirect(response: FetchResponse, target: str) -> bool:
    """A challenge's URL is never followed, so the visit gets the redirect itself."""
    find_vendor = challenges.find_vendor_by_url
    is_challenge_url = find_vendor(target) and not find_vendor(response.url)
    return bool(is_challenge_url) or challenges.has_challenge_header(response.headers)


def _decode_location(raw: bytes) -> str:
    """Decode UTF-8, for international hosts, and percent-encode any other bytes."""
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return quote(raw, _ASCII)
