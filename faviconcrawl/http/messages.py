"""Requests and responses."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from faviconcrawl.core import limits, urls
from faviconcrawl.core.causes import Cause
from faviconcrawl.core.visits import Validators
from faviconcrawl.http import resources
from faviconcrawl.http.clocks import SiteTimer
from faviconcrawl.http.errors import FetchError
from faviconcrawl.http.visit_context import VisitContext

type Headers = dict[bytes, list[bytes]]  # by lower-case name


class FetchRequest(Struct, frozen=True):
    """`with_url` sets `url` and `parts`."""

    timer: SiteTimer
    visit: VisitContext
    is_local: bool = False  # whether the seed may reach private addresses
    resource: resources.ResourceType = resources.OTHER
    url: str = ""
    parts: urls.UrlParts = urls.UrlParts("", "", "", "")
    headers: dict[str, str] = {}
    validators: Validators | None = None
    obeys_robots: bool = False
    may_retry: bool = False
    is_retry: bool = False
    has_credentials: bool = False
    crawl_delay: float = 0.0
    intermediates: str = ""  # as PEM, for a server that omits them
    # Only a Scrapy middleware sets these. `proxy` overrides the environment's; "" is no proxy.
    proxy: str | None = None
    method: str = "GET"
    body: bytes = b""
    timeout: float | None = None  # overrides DOWNLOAD_TIMEOUT

    def with_url(self, url: str, **changes: Any) -> FetchRequest:
        """Raises FetchError if `url` may not be requested."""
        url, parts = _prepare_url(url)
        return replace(self, url=url, parts=parts, **changes)


class FetchResponse(Struct, frozen=True):
    url: str
    status: int
    headers: Headers
    body: bytes = b""
    truncated_by: FetchError | None = None  # set if the body is incomplete
    redirects: tuple[str, ...] = ()  # the URLs that led to this one
    fragment: str = ""  # of the last redirect's Location, which is never sent
    wire_bytes: int = 0
    latency: float = 0.0
    address: str | None = None  # the server's, unless a proxy or a cache answered
    is_public: bool | None = None
    is_reproducible: bool = True  # false if it took fetched intermediates, or came from a cache

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def header(self, name: str) -> str | None:
        return get_header(self.headers, name.lower().encode())


def _prepare_url(url: str) -> tuple[str, urls.UrlParts]:
    if not urls.is_http_url(url):
        raise FetchError(Cause.INVALID_URL, url, reason="is not http or https")
    if len(url) > limits.MAX_URL_CHARACTERS:
        reason = f"is longer than the limit of {limits.MAX_URL_CHARACTERS} characters"
        raise FetchError(Cause.INVALID_URL, url, reason=reason)
    parts = urls.split_url(url)
    if parts.host.endswith(".") and len(parts.host) > 1:
        # Certificates and virtual hosts are named without the root's dot.
        url = url.replace(parts.host, parts.host[:-1], 1)
        parts = urls.split_url(url)
    return url, parts


def get_header(headers: Headers, name: bytes) -> str | None:
    values = headers.get(name)
    return values[0].decode(errors="replace").strip() if values else None


type Send = Callable[[FetchRequest], Awaitable[FetchResponse]]
