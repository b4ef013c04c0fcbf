"""Scrapy components that rely on its conventions."""

import json
import os
from pathlib import Path

from scrapy import signals


class SpiderAwareMiddleware:
    """It sends the spider's `api_key`, and logs its signals to the file that the setting names."""

    @classmethod
    def from_crawler(cls, crawler):
        middleware = cls()
        middleware.crawler, middleware.request_count, middleware.is_open = crawler, 0, False
        crawler.signals.connect(middleware.on_spider_opened, signals.spider_opened)
        crawler.signals.connect(middleware.on_spider_closed, signals.spider_closed)
        return middleware

    def on_spider_opened(self, spider):
        self.is_open = True

    def on_spider_closed(self, spider, reason):
        with Path(self.crawler.settings["SIGNAL_LOG"]).open("a") as file:
            print(json.dumps([spider.name, reason, self.request_count]), file=file)

    def process_request(self, request):
        assert self.is_open
        self.request_count += 1
        request.headers["X-Key"] = self.crawler.spider.format_key()
        request.meta["started"] = True

    def process_response(self, request, response):
        assert request.meta["started"]
        return response


class PostMiddleware:
    def process_request(self, request):
        if request.url.endswith("/icon") and request.method == "GET":
            return request.replace(method="POST", body=b"size=128")
        return None


class ShortTimeoutMiddleware:
    def process_request(self, request):
        request.meta["download_timeout"] = 0.5


class DirectMiddleware:
    def process_request(self, request):
        request.meta["proxy"] = None


class UnloadableMiddleware:
    def __init__(self):
        raise KeyError("API_KEY")


class ReactorMiddleware:
    """Like scrapy-rotating-proxies, it needs Twisted's reactor."""

    async def process_request(self, request):
        from scrapy.utils.defer import maybe_deferred_to_future
        from twisted.internet import reactor, task

        await maybe_deferred_to_future(task.deferLater(reactor, 0))
        request.headers["X-Pid"] = str(os.getpid())


class ResponseCounter:
    """An extension that prints how many responses it was told of."""

    @classmethod
    def from_crawler(cls, crawler):
        extension = cls()
        extension.count = 0
        crawler.signals.connect(extension.on_response, signals.response_received)
        crawler.signals.connect(extension.on_spider_closed, signals.spider_closed)
        return extension

    def on_response(self):
        self.count += 1

    def on_spider_closed(self):
        print(self.count)
