"""Sending a visit's requests through Scrapy's downloader, if any component there acts on them."""

import asyncio

from msgspec.structs import replace
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.settings import default_settings

from faviconcrawl.downloader.exceptions import to_fetch_error
from faviconcrawl.downloader.handler import EXCHANGE, Exchange
from faviconcrawl.downloader.receivers import REQUEST_SIGNALS, list_receivers
from faviconcrawl.http import resources
from faviconcrawl.http.messages import FetchRequest, FetchResponse

_CONDITIONAL_HEADERS = ("if-none-match", "if-modified-since")


def needs_scrapy_downloader(crawler: Crawler) -> bool:
    """Otherwise the visits call the transport directly, which gives the same rows and stats."""
    settings = crawler.settings
    return bool(
        settings.getdict("DOWNLOADER_MIDDLEWARES")
        or settings.getdict("DOWNLOAD_SLOTS")
        or settings.getfloat("DOWNLOAD_DELAY")
        or settings.getbool("HTTPCACHE_ENABLED")
        or settings["DOWNLOADER"] != default_settings.DOWNLOADER
        or list_receivers(crawler, REQUEST_SIGNALS)  # AutoThrottle's among them
    )


def get_max_download_delay(crawler: Crawler) -> float:
    """Return how long Scrapy's downloader may hold one request back, jitter included."""
    settings = crawler.settings
    delays = [settings.getfloat("DOWNLOAD_DELAY")]
    delays += [slot.get("delay", 0) for slot in settings.getdict("DOWNLOAD_SLOTS").values()]
    if settings.getbool("AUTOTHROTTLE_ENABLED"):
        delays.append(settings.getfloat("AUTOTHROTTLE_MAX_DELAY"))
    return 2 * max(delays)


async def send_through_scrapy(crawler: Crawler, fetch: FetchRequest) -> FetchResponse:
    url, headers, exchange = fetch.url, fetch.headers, Exchange(fetch)
    if crawler.settings.getbool("HTTPCACHE_ENABLED"):  # It would replay a 304 to any request.
        headers = {name: text for name, text in headers.items() if name not in _CONDITIONAL_HEADERS}
    request = Request(url, headers=headers, meta={EXCHANGE: exchange, "verbatim_url": True})
    if fetch.resource is resources.PROBE or fetch.visit.is_probe:
        request.meta["dont_cache"] = True
    try:
        response = await crawler.engine.download_async(request)
    except asyncio.CancelledError:
        exchange.cancel_transfer()
        raise
    except Exception as error:
        if fetch_error := to_fetch_error(error, url, crawler.settings.getfloat("DOWNLOAD_TIMEOUT")):
            raise fetch_error from None
        raise
    # A middleware may have changed the response, or have answered instead of the network.
    received = {name.lower(): values for name, values in response.headers.items()}
    fetched = exchange.response or FetchResponse(url, response.status, {}, is_reproducible=False)
    return replace(fetched, url=url, status=response.status, headers=received, body=response.body)
