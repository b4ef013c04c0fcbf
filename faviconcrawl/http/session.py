"""The chain of middlewares that each request of one visit passes."""

from collections.abc import Mapping
from typing import Any

from faviconcrawl.core import urls
from faviconcrawl.core.visits import CacheEntry, Validators
from faviconcrawl.http.client import HttpClient
from faviconcrawl.http.clocks import SiteTimer
from faviconcrawl.http.credentials import Credential
from faviconcrawl.http.messages import FetchRequest, FetchResponse
from faviconcrawl.http.middlewares.auth import AuthMiddleware
from faviconcrawl.http.middlewares.budget import BudgetMiddleware
from faviconcrawl.http.middlewares.cache import CacheMiddleware
from faviconcrawl.http.middlewares.cookies import CookiesMiddleware
from faviconcrawl.http.middlewares.headers import HeadersMiddleware
from faviconcrawl.http.middlewares.intermediates import IntermediatesMiddleware
from faviconcrawl.http.middlewares.network_events import NetworkEventsMiddleware
from faviconcrawl.http.middlewares.redirects import RedirectMiddleware
from faviconcrawl.http.middlewares.retry import RetryMiddleware
from faviconcrawl.http.middlewares.robots import RobotsMiddleware
from faviconcrawl.http.resources import ResourceType
from faviconcrawl.http.robots_txt import RobotsCache
from faviconcrawl.http.visit_context import VisitContext


class Session:
    """It has its own time budget, request limit and cookies."""

    def __init__(
        self,
        client: HttpClient,
        visit: VisitContext,
        credentials: Mapping[str, Credential],
        *,
        is_local: bool,
    ) -> None:
        options, transport = client.options, client.transport
        if visit.is_probe:  # It accepts any certificate, and may be redirected to any origin.
            credentials = {}
        self._client, self._visit, self._credentials = client, visit, credentials
        self.is_local, self.hedge_timer = is_local, transport.hedge_timer
        self.timer = SiteTimer(visit.clock, options.site_timeout, counts_waits=visit.counts_waits)
        self._base_request = FetchRequest(self.timer, visit, is_local)

        # From the network upward: a request passes these from the last to the first.
        self.budget = budget = BudgetMiddleware(client.send, options, self.timer)
        send = IntermediatesMiddleware(budget.send, client.issuer_cache, transport.stats).send
        if options.cookies:
            send = CookiesMiddleware(send).send
        if not visit.is_probe:  # It would share responses whose certificate was not checked.
            send = CacheMiddleware(send, client.response_cache).send
        if credentials:
            send = AuthMiddleware(send, credentials).send
        if not visit.is_probe:  # A probe is expected to fail.
            send = RetryMiddleware(send, options, transport.throttle, transport.stats).send
            if client.on_network_event:
                send = NetworkEventsMiddleware(send, client.on_network_event).send
        self._headers = HeadersMiddleware(send, client.default_headers, budget.is_host_public)
        robots_cache = RobotsCache(options, visit.clock) if visit.is_probe else client.robots_cache
        self._robots = RobotsMiddleware(
            self._headers.send, robots_cache, transport.throttle, budget
        )
        self._send = RedirectMiddleware(self._robots.send, options.max_redirects).send
        self.page_url: str | None = None

    @classmethod
    def from_target(
        cls, client: HttpClient, visit: VisitContext, target: urls.SeedTarget
    ) -> Session:
        is_local = client.options.local_seeds is True and urls.is_local(target.host)
        return cls(client, visit, client.get_credentials(target), is_local=is_local)

    async def fetch_url(
        self,
        url: str,
        resource: ResourceType,
        cached: CacheEntry[Any] | None = None,
        *,
        retry: bool = True,
        robots: bool = True,
    ) -> FetchResponse:
        """Follow redirects to a response of any status. Raises FetchError."""
        request = self._base_request.with_url(
            url,
            resource=resource,
            validators=cached.validators if cached else None,
            obeys_robots=robots and self._client.options.obey_robots,
            may_retry=retry,
        )
        return await self._send(request)

    def set_page_url(self, url: str) -> None:
        """Set the page from which icons and manifests are requested, for their Referer."""
        self.page_url = url
        if self._client.options.referer:
            self._headers.page_url = url

    def create_sibling(self, *, is_local: bool) -> Session:
        """Return a new session for the same visit, without the seed's own login."""
        return Session(self._client, self._visit, self._client.credentials, is_local=is_local)

    def get_crawl_delay(self, url: str) -> float:
        """Return the Crawl-delay of the origin of `url`, or 0 if its robots.txt is not read yet."""
        return self._robots.get_crawl_delay(urls.split_url(url).origin)

    def is_login_rejected(self, url: str) -> bool:
        credential = self._credentials.get(urls.split_url(url).origin)
        return credential is not None and credential.is_accepted is False

    def close(self) -> None:
        self._visit.connections.clear()


def get_validators(response: FetchResponse) -> Validators | None:
    etag, modified = (
        text if text and text.isascii() and text.isprintable() and len(text) < 256 else None
        for text in (response.header("etag"), response.header("last-modified"))
    )
    is_usable = (etag or modified) and not response.truncated_by
    return Validators(response.url, etag, modified) if is_usable else None
