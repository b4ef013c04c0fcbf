"""A worker process: a Scrapy crawler of its own, which visits the sites that it is sent."""

import asyncio
import os
import pickle
from collections.abc import AsyncIterator
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, ClassVar, Self

from msgspec import msgpack
from scrapy import Spider, signals
from scrapy.crawler import AsyncCrawlerProcess, Crawler
from scrapy.exceptions import CloseSpider
from scrapy.settings import BaseSettings, Settings

from faviconcrawl.core.processes import connect_to_parent
from faviconcrawl.crawl.channel import Channel
from faviconcrawl.crawl.messages import Command, Shutdown, StatsUpdate, WorkerFailure, WorkerSetup
from faviconcrawl.crawl.runner import VisitRunner
from faviconcrawl.crawl.tuning import choose_event_loop, tune_process
from faviconcrawl.downloader.configuration import FORCED
from faviconcrawl.http.flow.table import LimitTable

_STATS_INTERVAL_SECONDS = 1.0
_LOCAL_STATS = ("log_count/INFO", "log_count/DEBUG")  # The main process counts its own.
_EXTENSIONS = (
    "scrapy.extensions.corestats.CoreStats",
    "scrapy.extensions.logcount.LogCount",
    "scrapy.extensions.throttle.AutoThrottle",
)


class WorkerSpider(Spider):
    """It is mixed into the user's spider class, so that middlewares see its attributes.

    That class's `__init__`, `from_crawler` and `closed` run only in the main process.
    """

    _setup: ClassVar[WorkerSetup]
    _connection: ClassVar[Connection]
    _attributes: ClassVar[dict[str, Any]]
    _reported_stats: dict[str, int]
    _shutdown: Shutdown | None = None

    @classmethod
    def update_settings(cls, settings: BaseSettings) -> None:
        """The main process has applied `custom_settings`."""

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Self:
        spider = cls.__new__(cls)
        vars(spider).update(cls._attributes, crawler=crawler, settings=crawler.settings)
        spider._reported_stats = {}
        crawler.signals.connect(spider._on_spider_closed, signals.spider_closed)
        crawler.signals.connect(spider._on_engine_stopped, signals.engine_stopped)
        return spider

    async def start(self) -> AsyncIterator[Any]:
        setup = self._setup
        channel = self._channel = await Channel.from_connection(self._connection, Command)
        table = LimitTable(setup.table_descriptor, setup.worker_number)
        runner = VisitRunner(self.crawler, setup.location, channel.send_message, table)
        reporting = asyncio.create_task(self._report_stats_periodically())
        try:
            while self._shutdown is None:
                for command in await channel.receive_messages():
                    if isinstance(command, Shutdown):
                        self._shutdown = command
                    else:
                        runner.handle_command(command)
        except EOFError:
            os._exit(1)  # at once: with the main process gone, another run may take the directory
        finally:
            reporting.cancel()
            await runner.close()
        raise CloseSpider(self._shutdown.reason)
        yield  # Scrapy needs a generator, though the observations leave through the channel.

    async def _report_stats_periodically(self) -> None:
        while True:
            await asyncio.sleep(_STATS_INTERVAL_SECONDS)
            self._report_stats(is_final=False)

    def _on_spider_closed(self, reason: str) -> None:
        if self._shutdown is None:  # A middleware has closed the spider.
            message = f"The run was interrupted by {reason.upper()}."
            self._channel.send_message(WorkerFailure(message))

    def _on_engine_stopped(self) -> None:
        self._report_stats(is_final=True)
        self._channel.flush_messages()

    def _report_stats(self, *, is_final: bool) -> None:
        stats: dict[str, int] = {
            name: value
            for name, value in self.crawler.stats.get_stats().items()
            if type(value) is int and name not in _LOCAL_STATS
        }
        reported = self._reported_stats
        increments = {name: value - reported.get(name, 0) for name, value in stats.items()}
        self._reported_stats = stats
        self._channel.send_message(StatsUpdate(increments, is_final))


def _load_settings(setup: WorkerSetup) -> Settings:
    settings: Settings = pickle.loads(setup.settings)
    overrides = {
        "EXTENSIONS_BASE": dict.fromkeys(_EXTENSIONS, 0),
        "ITEM_PIPELINES_BASE": {},
        "CONCURRENT_REQUESTS": setup.concurrency,
        "LOG_FILE_APPEND": True,
        "STATS_DUMP": False,
    }
    settings.setdict(overrides, FORCED)
    choose_event_loop(settings)
    return settings


def main(connection: Connection) -> None:
    [setup] = msgpack.decode(connection.recv_bytes(), type=list[WorkerSetup])
    process = AsyncCrawlerProcess(_load_settings(setup))
    user_class, attributes = pickle.loads(setup.spider)
    bases = (WorkerSpider, user_class) if user_class else (WorkerSpider,)
    namespace = {"_setup": setup, "_connection": connection, "_attributes": attributes}
    tune_process()
    crawling = process.crawl(type(bases[-1].__name__, bases, namespace))
    process.start(install_signal_handlers=False)
    if not connection.closed and (error := crawling.exception()):  # A middleware could not load.
        message = f"The crawl cannot start: {type(error).__name__}: {error}"
        connection.send_bytes(msgpack.encode([WorkerFailure(message, is_input_error=True)]))


if __name__ == "__main__":
    with suppress(EOFError):  # The run was refused before it began.
        main(connect_to_parent())
