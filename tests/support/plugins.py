"""User-defined strategies, pipelines, middlewares and extensions, enabled through settings."""

import asyncio
import json
from pathlib import Path

from scrapy.exceptions import DropItem
from scrapy.http import Response


def find_brand_image(site):
    yield from site.page.css("img.brand::attr(src)").getall()


class CopyPipeline:
    """Appends each row to the file that the setting COPY_TO names."""

    @classmethod
    def from_crawler(cls, crawler):
        pipeline = cls()
        pipeline.path = Path(crawler.settings["COPY_TO"])
        return pipeline

    def process_item(self, item):
        with self.path.open("a") as file:
            print(json.dumps(item), file=file)
        return item | {"extra": "added"}


class DropPipeline:
    def process_item(self, item):
        if item["status"] == "ok":
            raise DropItem("filtered")
        raise RuntimeError("pipeline bug")


class CloseSpiderMiddleware:
    """A middleware that responds after staggered delays and closes the spider at request 2000."""

    @classmethod
    def from_crawler(cls, crawler):
        middleware = cls()
        middleware.crawler, middleware.requests = crawler, 0
        return middleware

    async def process_request(self, request):
        self.requests += 1
        if self.requests == 2000:
            self.closing = asyncio.create_task(self.crawler.engine.close_spider_async())
        for _ in range(self.requests % 23):
            await asyncio.sleep(0)
        return Response(request.url, status=404)


class PausedStatExtension:
    """An extension that sets the `favicons/paused` stat, as a connectivity outage does."""

    @classmethod
    def from_crawler(cls, crawler):
        crawler.stats.inc_value("favicons/paused")
        return cls()


class SlowPipeline:
    """A pipeline that delays each item by 50 ms and records its peak item count as a stat."""

    held = 0

    @classmethod
    def from_crawler(cls, crawler):
        pipeline = cls()
        pipeline.stats = crawler.stats
        return pipeline

    async def process_item(self, item):
        self.held += 1
        self.stats.max_value("max_active_items", self.held)
        await asyncio.sleep(0.05)
        self.held -= 1
        return item


class HeaderMiddleware:
    def process_request(self, request):
        request.headers["X-Stamp"] = "yes"

    def process_response(self, request, response):
        return response.replace(body=response.body.replace(b"/wrong.png", b"/icon.png"))


class FailingMiddleware:
    """Raises KeyError for each host that starts with the setting FAILING_PREFIX."""

    @classmethod
    def from_crawler(cls, crawler):
        middleware = cls()
        middleware.prefix = crawler.settings["FAILING_PREFIX"]
        return middleware

    def process_request(self, request):
        host = request.url.split("/")[2]
        if host.startswith(self.prefix):
            raise KeyError(host)


class ProxyMiddleware:
    """Sets the proxy and its credentials as Scrapy's HttpProxyMiddleware does."""

    @classmethod
    def from_crawler(cls, crawler):
        middleware = cls()
        middleware.settings = crawler.settings
        return middleware

    def process_request(self, request):
        request.meta["proxy"] = self.settings["PROXY_URL"]
        request.headers["Proxy-Authorization"] = self.settings["PROXY_AUTHORIZATION"]


def raise_key_error(site):
    raise KeyError(site.host)


def raise_value_error(site):
    raise ValueError(site.host)
