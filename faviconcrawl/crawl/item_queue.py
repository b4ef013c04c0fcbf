"""The queue from many concurrent visits to the one stream of items that the spider yields."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from scrapy import signals
from scrapy.crawler import Crawler


class ItemQueue:
    """At most CONCURRENT_ITEMS items are in the pipelines at once.

    Scrapy itself takes the items of `start()` as fast as they come, however slow a pipeline is.
    """

    def __init__(self, crawler: Crawler) -> None:
        self._capacity = max(1, crawler.settings.getint("CONCURRENT_ITEMS"))
        self._queue: asyncio.Queue[Any] = asyncio.Queue()
        self._permits = asyncio.Semaphore(self._capacity)
        self._has_shrunk = asyncio.Event()
        for signal in (signals.item_scraped, signals.item_dropped, signals.item_error):
            crawler.signals.connect(self._on_item_done, signal)

    async def __aiter__(self) -> AsyncIterator[Any]:
        while (item := await self._queue.get()) is not None:
            self._has_shrunk.set()
            await self._permits.acquire()
            yield item

    def put_item(self, item: Any) -> None:
        self._queue.put_nowait(item)

    async def wait_for_capacity(self) -> None:
        while self._queue.qsize() >= self._capacity:
            self._has_shrunk.clear()
            await self._has_shrunk.wait()

    async def join(self) -> None:
        """Wait until every item so far has left the pipelines."""
        await self._queue.join()

    def close(self) -> None:
        self._queue.put_nowait(None)

    def _on_item_done(self) -> None:
        self._queue.task_done()
        self._permits.release()
