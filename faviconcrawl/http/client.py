"""The HTTP client: the transport and the caches that all the visits of one process share."""

from collections.abc import Callable
from functools import partial

from cachebox import LRUCache

from faviconcrawl.core import urls
from faviconcrawl.http import bodies, credentials, resources
from faviconcrawl.http.credentials import Credential
from faviconcrawl.http.flow.connectivity import NetworkEvent
from faviconcrawl.http.messages import Send
from faviconcrawl.http.middlewares.cache import ResponseCache
from faviconcrawl.http.middlewares.intermediates import IssuerCache
from faviconcrawl.http.resources import ResourceType
from faviconcrawl.http.robots_txt import RobotsCache
from faviconcrawl.http.transport import Transport


class HttpClient:
    """`downloader` takes a request to the transport through Scrapy, which then keeps the delay."""

    def __init__(self, transport: Transport, downloader: Send | None = None) -> None:
        self.transport = transport
        self.options = options = transport.options
        delay = 0.0 if downloader else options.delay
        self.send: Send = partial(
            transport.throttle.limit_host, downloader or transport.send, delay
        )
        self.on_network_event: Callable[[NetworkEvent], None] | None = None
        self.robots_cache = RobotsCache(options, transport.clock)
        self.response_cache = ResponseCache()
        self.issuer_cache = IssuerCache(transport.ca_files)
        self.default_headers = {item: self._build_headers(item) for item in resources.ALL}
        self.credentials = credentials.load_credentials(options.credentials)
        self._seed_logins: LRUCache[tuple[str, tuple[str, str]], Credential] = LRUCache(1024)

    def get_credentials(self, target: urls.SeedTarget) -> dict[str, Credential]:
        """A seed's own login applies to its first origin alone, so it never falls back to http."""
        if target.login is None:
            return self.credentials
        origin = urls.split_url(target.urls[0]).origin
        listed = self.credentials[origin].headers if origin in self.credentials else {}
        login = Credential(listed | credentials.build_basic_auth(*target.login))
        login = self._seed_logins.setdefault((origin, target.login), login)
        return self.credentials | {origin: login}

    def _build_headers(self, resource: ResourceType) -> dict[str, str]:
        headers = {"user-agent": self.options.user_agent, "accept": resource.accept}
        headers.update(self.options.headers)
        headers["accept-encoding"] = bodies.ACCEPT_ENCODING
        if resource is not resources.PAGE:  # The user's Accept is for pages.
            headers["accept"] = resource.accept
        return headers
