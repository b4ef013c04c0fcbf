"""Fetching pages and manifests, conditionally if the previous visit cached them."""

from email.message import Message
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from faviconcrawl.core import urls
from faviconcrawl.core.visits import CacheEntry, Candidate, Page, VisitState
from faviconcrawl.discovery import failures
from faviconcrawl.discovery.sign_in import find_sign_in
from faviconcrawl.http import resources
from faviconcrawl.http.errors import FetchError
from faviconcrawl.http.session import Session, get_validators
from faviconcrawl.parsers.manifest import read_manifest
from faviconcrawl.parsers.page import read_page

_MAX_REFRESHES = 3


class FetchedPage(Struct, frozen=True):
    """The result of a page request. After a `failure`, `declared` is empty."""

    redirect_chain: tuple[str, ...]  # every requested URL
    url: str  # the last of those that belongs to the site
    status: int | None = None
    title: str | None = None
    declared: Page = Page()
    failure: FetchError | None = None
    # The body was truncated, or the refresh target failed. `declared` remains valid.
    partial_failure: FetchError | None = None
    body: bytes = b""  # retained only for plugins
    charset: str | None = None

    @property
    def error(self) -> FetchError | None:
        return self.failure or self.partial_failure


class DocumentFetcher:
    """Collects cache entries for the next visit, and the failures of secondary documents."""

    def __init__(self, session: Session, previous: VisitState, *, keeps_bodies: bool) -> None:
        self._session, self._previous, self._keeps_bodies = session, previous, keeps_bodies
        self.pages: dict[str, CacheEntry[Page]] = {}
        self.manifests: dict[str, CacheEntry[list[Candidate]]] = {}
        self.failures: dict[str, FetchError] = {}

    async def fetch_page(self, url: str) -> FetchedPage:
        """Fetch `url` and follow its refreshes. For a feed, fetch the site that it links to."""
        page = await self._follow_refreshes(url)
        feed, chain = page.declared, page.redirect_chain
        if not feed.feed_site or feed.feed_site in chain:
            return page
        page = await self._follow_refreshes(feed.feed_site)
        declared = replace(page.declared, feed_icons=feed.feed_icons, feed_site=feed.feed_site)
        return replace(page, redirect_chain=chain + page.redirect_chain, declared=declared)

    async def fetch_declarations(self, url: str) -> Page:
        """Return what a secondary page declares, which is nothing if the request fails."""
        page = await self.fetch_page(url)
        if page.error:
            self.failures[url] = page.error
        return page.declared

    async def fetch_manifest(self, url: str | None) -> list[Candidate]:
        """Return the manifest's candidates, or none if there is no `url` or the request fails."""
        if not url:
            return []
        if url.startswith("data:"):
            return read_manifest(urls.decode_data_url(url) or b"", self._session.page_url or url)
        cached = self._previous.manifests.get(url)
        try:
            response = await self._session.fetch_url(url, resources.MANIFEST, cached)
        except FetchError as error:
            self.failures[url] = error.copy()
            return []
        if cached and response.status == 304:
            self.manifests[url] = cached
            return cached.value
        is_complete = response.ok and not response.truncated_by
        icons = read_manifest(response.body, response.url) if is_complete else []
        if not icons and (failure := failures.find_failure(url, response) or response.truncated_by):
            self.failures[url] = failure
        elif response.ok and (validators := get_validators(response)):
            self.manifests[url] = CacheEntry(validators, icons)
        return icons

    async def _follow_refreshes(self, url: str) -> FetchedPage:
        page = await self._fetch_single_page(url)
        if sign_in := find_sign_in(page.redirect_chain):
            return FetchedPage(page.redirect_chain, sign_in.site_url, failure=sign_in.failure)
        for _ in range(_MAX_REFRESHES):
            next_url, chain = page.declared.refresh, page.redirect_chain
            if not next_url or next_url in chain or not urls.is_http_url(next_url):
                break
            if sign_in := find_sign_in((*chain, next_url)):
                return replace(page, partial_failure=sign_in.failure)
            next_page = await self._fetch_single_page(next_url)
            chain += next_page.redirect_chain
            sign_in = find_sign_in(chain)
            if failure := sign_in.failure if sign_in else next_page.failure:
                return replace(page, partial_failure=failure)
            if next_page.status in failures.NOT_FOUND:
                break
            page = replace(next_page, redirect_chain=chain)
        return page

    async def _fetch_single_page(self, url: str) -> FetchedPage:
        # A 304 has no body for a plugin to read.
        cached = None if self._keeps_bodies else self._previous.pages.get(url)
        try:
            response = await self._session.fetch_url(url, resources.PAGE, cached)
        except FetchError as error:
            final_url = error.url if urls.is_http_url(error.url) else url
            chain = tuple(dict.fromkeys((url, *error.redirects, final_url)))
            return FetchedPage(chain, final_url, failure=error.copy())
        chain = failures.get_redirect_chain(url, response)
        if cached and response.status == 304:
            self.pages[url] = cached
            return FetchedPage(chain, response.url, 200, cached.value.title, cached.value)

        charset = _parse_charset(response.header("content-type"))
        declared = read_page(response.body, response.url, charset, response.header("refresh"))
        page = FetchedPage(chain, response.url, response.status, declared.title)
        if challenge := failures.find_challenge(response, declared.refresh):
            return replace(page, failure=challenge)
        if response.status == 401:
            note = "It needs a login (FAVICON_CREDENTIALS)."
            if self._session.is_login_rejected(response.url):
                note = "It rejected the credentials."
            return replace(page, failure=FetchError.from_status(401, response.url, note))
        if not response.ok:
            return replace(page, failure=failures.find_http_error(response))
        if response.status == 200 and (validators := get_validators(response)):
            self.pages[url] = CacheEntry(validators, declared)
        body = response.body if self._keeps_bodies else b""
        truncation = response.truncated_by
        return replace(
            page, declared=declared, partial_failure=truncation, body=body, charset=charset
        )


@lru_cache(maxsize=64)
def _parse_charset(content_type: str | None) -> str | None:
    message = Message()
    message["content-type"] = content_type or ""
    return message.get_content_charset()
