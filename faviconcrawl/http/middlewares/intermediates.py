"""Fetching an intermediate certificate that a server omits, as browsers do."""

from collections import Counter
from collections.abc import Hashable
from functools import partial
from typing import Any

from cachebox import TTLCache
from msgspec.structs import replace

from faviconcrawl.core import urls
from faviconcrawl.core.single_flight import SingleFlight
from faviconcrawl.http import resources
from faviconcrawl.http.errors import FetchError
from faviconcrawl.http.messages import FetchRequest, FetchResponse, Send
from faviconcrawl.http.middlewares.redirects import RedirectMiddleware
from faviconcrawl.http.middlewares.retry import record_retry

# Few visits need it, and it is slow to load.
lazy from faviconcrawl.http import certificates

_MAX_CHAIN_LENGTH = 3


class IssuerCache:
    """Chains as PEM, by the URL that a certificate gives for its issuer; "" if untrusted."""

    def __init__(self, ca_files: tuple[str, ...]) -> None:
        self.ca_files = ca_files
        self.chains: TTLCache[Hashable, str] = TTLCache(256, 3600)
        self.fetches: SingleFlight[str | FetchError] = SingleFlight()


class IntermediatesMiddleware:
    """It is above the limiter, so the failed request holds no permit while the issuer loads."""

    def __init__(self, send: Send, cache: IssuerCache, stats: Counter[str]) -> None:
        self._send, self._cache, self._stats = send, cache, stats
        self._chains: dict[str, str] = {}  # by origin

    async def send(self, request: FetchRequest) -> FetchResponse:
        origin = request.parts.origin
        if origin not in self._chains:
            try:
                return await self._send(request)
            except FetchError as error:
                if not (error.issuer_url and (chain := await self._get_chain(error, request))):
                    raise
                self._chains[origin] = chain
                record_retry(self._stats, request.url, "intermediates")
        response = await self._send(replace(request, intermediates=self._chains[origin]))
        return replace(response, is_reproducible=False)

    async def _get_chain(self, error: FetchError, request: FetchRequest) -> str:
        key = error.issuer_url, request.is_local
        if key in self._cache.chains:
            return self._cache.chains[key]
        fetch_chain = partial(self._fetch_chain, error.issuer_url, request)
        result = await self._cache.fetches.run(key, fetch_chain, request.visit.wait_blocked)
        if isinstance(result, str):
            self._cache.chains[key] = result
            return result
        if result.is_retryable:
            error.http_status = 503  # which makes the certificate error retryable too
            error.note = f"Its issuer's certificate could not be fetched: {result.detail}"
        return ""

    async def _fetch_chain(self, url: str | None, request: FetchRequest) -> str | FetchError:
        chain: list[Any] = []
        headers = {"user-agent": request.headers["user-agent"], "accept": "*/*"}
        base = FetchRequest(request.timer, request.visit, request.is_local, resources.CERTIFICATE)
        while url and len(chain) < _MAX_CHAIN_LENGTH:
            try:
                issuer_request = base.with_url(urls.resolve_url(url, url) or "", headers=headers)
                response = await RedirectMiddleware(self._send, 3).send(issuer_request)
            except FetchError as error:
                return error.copy()
            if not (certificate := certificates.parse_certificate(response.body)):
                break
            chain.append(certificate)
            if pem := certificates.verify_chain(chain, self._cache.ca_files):
                return pem
            url = certificates.get_issuer_url(certificate)
        return ""
