"""Obeying robots.txt, as RFC 9309 specifies."""

from functools import partial

from msgspec.structs import replace

from faviconcrawl.core import limits
from faviconcrawl.core.causes import Cause
from faviconcrawl.core.urls import UrlParts, split_url
from faviconcrawl.http import resources
from faviconcrawl.http.errors import FetchError
from faviconcrawl.http.flow.throttle import ServerThrottle
from faviconcrawl.http.messages import FetchRequest, FetchResponse, Send
from faviconcrawl.http.middlewares.budget import BudgetMiddleware
from faviconcrawl.http.middlewares.redirects import RedirectMiddleware
from faviconcrawl.http.robots_txt import RobotsCache, RobotsEntry, RobotsRules
from faviconcrawl.parsers import challenges

_PATH = "/robots.txt"
_MAX_REDIRECTS = 5  # RFC 9309, section 2.3.1.2


class RobotsMiddleware:
    def __init__(
        self, send: Send, cache: RobotsCache, throttle: ServerThrottle, budget: BudgetMiddleware
    ) -> None:
        self._send, self._cache, self._throttle, self._budget = send, cache, throttle, budget
        self._entries: dict[str, RobotsEntry] = {}  # A visit keeps the rules that it first got.

    async def send(self, request: FetchRequest) -> FetchResponse:
        if not request.obeys_robots:
            return await self._send(request)
        url = request.url
        entry = self._entries.get(request.parts.origin) or await self._load_entry(request)
        if entry.failure:
            raise entry.failure.copy(url)
        if not self._cache.is_allowed(entry.rules, url):
            raise FetchError(Cause.ROBOTS_DISALLOWED, url)
        if delay := entry.rules.crawl_delay:
            if delay > (limit := limits.MAX_SERVER_WAIT_SECONDS):
                raise FetchError(Cause.CRAWL_DELAY_TOO_LONG, url, seconds=delay, limit=limit)
            request = replace(request, crawl_delay=delay)
        return await self._send(request)

    def get_crawl_delay(self, origin: str) -> float:
        return self._entries[origin].rules.crawl_delay if origin in self._entries else 0.0

    async def _load_entry(self, request: FetchRequest) -> RobotsEntry:
        key, visit = (request.parts.origin, request.is_local), request.visit
        entry = self._cache.get_entry(key, visit) or await self._cache.fetches.run(
            key, partial(self._fetch_entry, request), visit.wait_blocked
        )
        self._entries[request.parts.origin] = entry
        self._budget.record_server(request.parts, entry.has_response, entry.is_public)
        return entry

    async def _fetch_entry(self, request: FetchRequest) -> RobotsEntry:
        """An unavailable file allows everything, and an unreachable one nothing."""
        origin, had_full_timeout = request.parts.origin, self._budget.has_full_timeout()
        parts = request.parts
        robots_request = request.with_url(origin + _PATH, resource=resources.ROBOTS, may_retry=True)
        try:
            # Below this middleware, so that reading one robots.txt never waits for another.
            response = await RedirectMiddleware(self._send, _MAX_REDIRECTS).send(robots_request)
            rules = self._cache.parse_rules(_get_rules_text(response))
        except FetchError as error:
            is_out_of_time = request.timer.get_remaining() <= 0 and not had_full_timeout
            if self._budget.is_exhausted or is_out_of_time:
                raise  # This visit's budget says nothing about the origin.
            failure = error.copy(origin) if error.is_transient else None
            return self._store_entry(parts, request, RobotsRules(), failure)
        if response.redirects and (final_parts := split_url(response.url)).path == _PATH:
            self._store_entry(final_parts, request, rules, None)
        return self._store_entry(parts, request, rules, None)

    def _store_entry(
        self, parts: UrlParts, request: FetchRequest, rules: RobotsRules, failure: FetchError | None
    ) -> RobotsEntry:
        has_response = parts.origin in self._budget.responding_origins
        is_public = self._budget.is_host_public.get(parts.host)
        entry = RobotsEntry(rules, failure, has_response, is_public, request.visit.clock.get_time())
        self._cache.put_entry((parts.origin, request.is_local), entry)
        if 0 < rules.crawl_delay <= limits.MAX_SERVER_WAIT_SECONDS:
            self._throttle.pause_host(parts.host, rules.crawl_delay)
        return entry


def _get_rules_text(response: FetchResponse) -> bytes:
    status, truncation = response.status, response.truncated_by
    if status >= 500 or status == 429:
        note = "Without robots.txt, nothing may be fetched."
        if vendor := challenges.find_vendor_by_response(response.headers, b""):
            raise FetchError(Cause.CHALLENGE, response.url, note=note, vendor=vendor, status=status)
        raise FetchError.from_status(status, response.url, note)
    if not response.ok:
        return b""
    if truncation and truncation.is_transient:  # The missing part may disallow us.
        raise truncation
    return response.body.rpartition(b"\n")[0] if truncation else response.body
