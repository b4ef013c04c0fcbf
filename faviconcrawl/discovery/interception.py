"""Visiting a name that cannot exist, to learn what an interceptor looks like."""

import asyncio
from collections.abc import Awaitable, Callable

from faviconcrawl.core import urls
from faviconcrawl.core.causes import Cause
from faviconcrawl.core.interception import PROXY_ADDRESS, Interceptor, Probe, describe_page
from faviconcrawl.discovery import outcomes
from faviconcrawl.discovery.search import IconSearch
from faviconcrawl.http.transport import Transport
from faviconcrawl.http.visit_context import VisitContext

# A probe accepts any certificate, to see the page. A visit gets these from the same server.
_CERTIFICATE_CAUSES = (Cause.CERTIFICATE_WRONG_HOST, Cause.CERTIFICATE_UNTRUSTED)


async def run_probe(
    probe: Probe,
    search_site: Callable[[urls.SeedTarget, VisitContext], Awaitable[IconSearch]],
    transport: Transport,
) -> Interceptor:
    """A probe needs no permit, because the visits that it checks may hold them all."""
    target, router = urls.parse_seed(probe.seed), transport.router
    visit = VisitContext(transport.clock, transport.clock.get_time(), is_probe=True)
    visit.ignores_proxy_variables = probe.is_direct

    def cancel_if_unanswered() -> None:
        """A resolver or a proxy that ignores such names must not delay the end of the run."""
        if not (visit.has_response or visit.addresses - {PROXY_ADDRESS}):
            timeout.reschedule(0)

    timeout, loop = asyncio.timeout(None), asyncio.get_running_loop()
    timer = loop.call_later(transport.options.timeout / 4, cancel_if_unanswered)
    try:
        async with timeout:
            if probe.is_direct and not router.has_middleware_proxy:
                await router.resolver.resolve_host(target.host, target.urls[0])
            return _describe_interceptor(target, await search_site(target, visit), visit)
    except Exception:  # If it is not the expected failure, then the visits report it.
        return Interceptor()
    finally:
        timer.cancel()
        transport.concurrency.body_budget.release_bytes(visit)


def _describe_interceptor(
    target: urls.SeedTarget, search: IconSearch, visit: VisitContext
) -> Interceptor:
    page = search.page
    icons = [download.icon for download in search.downloads.values() if download.icon]
    has_page = page.status is not None and page.status < 400
    if not (visit.addresses - {PROXY_ADDRESS} or icons or has_page):
        return Interceptor()  # A proxy rightly reports that the name does not exist.
    description = describe_page(
        target.host, page.status, page.title, outcomes.find_cause(search)[0]
    )
    own_urls = filter(urls.is_http_url, [page.url, *(icon.url or "" for icon in icons)])
    hosts = {urls.split_url(url).host for url in own_urls} - {target.host}
    interceptor = Interceptor(
        frozenset(visit.addresses),
        frozenset([description, *map(str, _CERTIFICATE_CAUSES)]),
        frozenset(icon.sha256 for icon in icons),
        frozenset(host.removeprefix("www.") for host in hosts),
    )
    return interceptor or Interceptor()  # Without an address, a Scrapy middleware has answered.
