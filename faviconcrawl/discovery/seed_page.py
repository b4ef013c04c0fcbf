"""Fetching a seed's page: https, then http, then `www.`."""

from faviconcrawl.core import urls
from faviconcrawl.core.causes import Cause, Status
from faviconcrawl.discovery.documents import DocumentFetcher, FetchedPage
from faviconcrawl.discovery.failures import NOT_FOUND
from faviconcrawl.discovery.hedging import HedgedRequests
from faviconcrawl.http.errors import LIMIT_CAUSES
from faviconcrawl.http.session import Session

_CAUSE_PRECEDENCE = list(Cause)
# The server refused the request, and another scheme or host name would circumvent the refusal.
_REFUSAL_STATUSES = (Status.ROBOTS, Status.BLOCKED, Status.HTTP_ERROR)
_ADDRESS_STATUSES = (Status.DNS_ERROR, Status.ADDRESS_REFUSED)  # independent of the scheme
# An unconfigured apex domain returns these. Those from 520 upward are Cloudflare's.
_UNCONFIGURED_HTTP_STATUSES = (*NOT_FOUND, 421, *range(520, 527), 530)


async def fetch_seed_page(
    target: urls.SeedTarget, documents: DocumentFetcher, session: Session
) -> tuple[FetchedPage, list[FetchedPage]]:
    """Return the first page that loads, or else the most informative failure, and the others."""
    queue, failed_pages = list(target.urls), list[FetchedPage]()
    unconfigured_page = None

    def list_next_urls() -> list[str]:
        return [] if urls.split_url(url).origin in session.budget.responding_origins else queue

    async with HedgedRequests(documents.fetch_page, session) as requests:
        while queue:
            url = queue.pop(0)
            page = await requests.fetch_result(url, list_next_urls if queue else None)
            if page.failure is None and page.status not in NOT_FOUND:
                return page, failed_pages
            host = urls.split_url(url).host
            other_host_urls = [other for other in queue if urls.split_url(other).host != host]
            is_same_host = urls.split_url(page.url).host == host
            if other_host_urls and is_same_host and _is_unconfigured_apex(page, host):
                unconfigured_page, queue = page, other_host_urls
            elif _is_conclusive(page, session):
                if unconfigured_page is None:
                    return page, failed_pages
                queue = []
            elif is_same_host and page.failure and page.failure.cause.status in _ADDRESS_STATUSES:
                queue = other_host_urls
            failed_pages.append(page)

    def get_sort_key(page: FetchedPage) -> tuple[bool, int]:
        assert page.failure
        return not is_origin_responding(page, session), _CAUSE_PRECEDENCE.index(page.failure.cause)

    page = unconfigured_page or min(failed_pages, key=get_sort_key)
    return page, [other for other in failed_pages if other is not page]


def is_origin_responding(page: FetchedPage, session: Session) -> bool:
    """Return whether the origin of the final URL responds, even if the page itself failed."""
    origins = session.budget.responding_origins
    return page.status is not None or urls.split_url(page.url).origin in origins


def _is_conclusive(page: FetchedPage, session: Session) -> bool:
    if page.status or page.declared.feed_site or page.failure is None:
        return True
    cause = page.failure.cause
    is_refusal = cause.status in _REFUSAL_STATUSES and cause not in LIMIT_CAUSES
    return is_refusal and is_origin_responding(page, session)


def _is_unconfigured_apex(page: FetchedPage, host: str) -> bool:
    """Exclude subdomains, whose `www.` is usually a platform's page for unknown host names."""
    status = page.status or (page.failure and page.failure.http_status)
    return status in _UNCONFIGURED_HTTP_STATUSES and urls.get_registrable_domain(host) == host
