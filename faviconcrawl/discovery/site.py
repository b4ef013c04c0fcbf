"""The argument of a strategy or a fallback."""

from functools import cached_property

lazy from parsel import Selector

from faviconcrawl.core import urls
from faviconcrawl.core.causes import Cause
from faviconcrawl.core.options import Options
from faviconcrawl.discovery.documents import DocumentFetcher, FetchedPage
from faviconcrawl.http import resources
from faviconcrawl.http.errors import FetchError
from faviconcrawl.http.messages import FetchResponse
from faviconcrawl.http.session import Session
from faviconcrawl.parsers.page import build_selector


class Site:
    """A site whose page has been requested.

    `url` is the page's final URL. `declared` is empty if the page failed. Requests made through
    this object share the site's timeout, request limit, robots.txt and address guard.
    """

    def __init__(
        self, page: FetchedPage, session: Session, documents: DocumentFetcher, options: Options
    ) -> None:
        self._session = session
        self.fetched_page, self.documents, self.options = page, documents, options
        self.url, self.title, self.declared = page.url, page.title, page.declared
        self.host = urls.split_url(page.url).host

    @property
    def is_public(self) -> bool:
        """Whether the host name may be disclosed to a third party."""
        return self._session.budget.is_host_public.get(self.host, False)

    @cached_property
    def page(self) -> Selector:
        return build_selector(self.fetched_page.body, self.url, self.fetched_page.charset)

    async def fetch(self, url: str) -> FetchResponse:
        """Return a response of any status, with `url`, `status`, `ok`, `body` and `header()`."""
        if (absolute_url := urls.resolve_url(self.url, url)) is None:
            raise FetchError(Cause.INVALID_URL, url, reason="is not valid")
        return await self._session.fetch_url(absolute_url, resources.OTHER)
