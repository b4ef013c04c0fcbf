"""The download handler: it gives a request that has passed Scrapy's downloader to the transport."""

import asyncio
import math
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from msgspec.structs import replace
from scrapy import Request, signals
from scrapy.core.downloader.handlers.base import BaseDownloadHandler
from scrapy.crawler import Crawler
from scrapy.exceptions import DownloadCancelledError
from scrapy.http import HtmlResponse, Response

from faviconcrawl.core import urls
from faviconcrawl.core.proxies import normalize_proxy_url
from faviconcrawl.downloader.configuration import read_options
from faviconcrawl.downloader.exceptions import to_scrapy_exception
from faviconcrawl.http import resources
from faviconcrawl.http.clocks import SiteTimer
from faviconcrawl.http.errors import FetchError
from faviconcrawl.http.flow.table import LimitTable
from faviconcrawl.http.messages import FetchRequest, FetchResponse
from faviconcrawl.http.visit_context import VisitContext

# Lazy, because the main process of a pool usually sends no request.
lazy from faviconcrawl.http.transport import Transport

EXCHANGE = "favicon_exchange"

_transports: WeakKeyDictionary[Crawler, Transport] = WeakKeyDictionary()


def get_transport(crawler: Crawler, table: LimitTable | None = None) -> Transport:
    """Return the crawler's transport, which is created on first use."""
    if crawler not in _transports:
        _transports[crawler] = Transport(read_options(crawler.settings), table)
        # Not with the handlers, which Scrapy closes while cancelled visits are still ending.
        crawler.signals.connect(_close_transport, signals.engine_stopped)
    return _transports[crawler]


def _close_transport(sender: Crawler) -> None:
    _transports.pop(sender).close()


@dataclass(slots=True)
class Exchange:
    """It travels in a request's meta, with what Scrapy's request and response cannot hold."""

    request: FetchRequest
    response: FetchResponse | None = None
    task: asyncio.Task[object] | None = None
    is_cancelled: bool = False

    def cancel_transfer(self) -> None:
        """Scrapy itself would leave the transfer running."""
        self.is_cancelled = True
        if self.task:
            self.task.cancel()

    def __deepcopy__(self, _: object) -> Exchange:
        return self  # A middleware may copy the meta of a request that it repeats.


class DownloadHandler(BaseDownloadHandler):
    lazy = True

    async def download_request(self, request: Request) -> Response:
        transport = get_transport(self.crawler)
        if exchange := request.meta.get(EXCHANGE):
            return await _download_exchange(transport, exchange, request)
        # A user's component made this request, so it is guarded as a public seed's would be.
        timer, visit = SiteTimer(transport.clock, math.inf), VisitContext(transport.clock)
        exchange = Exchange(FetchRequest(timer, visit))
        try:
            return await _download_exchange(transport, exchange, request)
        finally:
            transport.concurrency.body_budget.release_bytes(visit)


async def _download_exchange(
    transport: Transport, exchange: Exchange, request: Request
) -> Response:
    if exchange.is_cancelled:
        raise DownloadCancelledError
    exchange.task, exchange.response = asyncio.current_task(), None
    try:
        fetch = _apply_request(exchange.request, request)
        fetched = await transport.send(fetch)
    except FetchError as error:
        raise to_scrapy_exception(error) from error
    finally:
        exchange.task = None
    exchange.response = replace(fetched, is_reproducible=fetch.proxy is None)
    request.meta["download_latency"] = fetched.latency
    if fetched.truncated_by and fetched.truncated_by.is_transient:
        request.meta["dont_cache"] = True  # The cache would replay it as complete.
    response_class = HtmlResponse if fetch.resource is resources.PAGE else Response
    return response_class(
        request.url,
        status=fetched.status,
        headers=fetched.headers,
        body=fetched.body,
        request=request,
    )


def _apply_request(fetch: FetchRequest, request: Request) -> FetchRequest:
    """Return the visit's request, with the changes that downloader middlewares made to it."""
    if request.url != fetch.url:
        fetch = fetch.with_url(urls.resolve_url(request.url, request.url) or "")
    proxy = None
    if "proxy" in request.meta:  # None bypasses the environment's proxy, as in Scrapy.
        proxy = request.meta["proxy"]
        proxy = normalize_proxy_url(str(proxy), 'meta["proxy"]') if proxy else ""
    headers = {
        name.decode().lower(): b", ".join(values).decode(errors="replace")
        for name, values in request.headers.items()
        if values
    }
    method, body, timeout = request.method, request.body, request.meta.get("download_timeout")
    return replace(fetch, headers=headers, proxy=proxy, method=method, body=body, timeout=timeout)
