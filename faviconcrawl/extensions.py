"""The extensions that open a run, commit its progress, publish it and close it."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from typing import Any, Protocol, Self, cast
from weakref import WeakKeyDictionary

import msgspec
from scrapy import Spider, signals
from scrapy.crawler import Crawler
from scrapy.extensions import closespider
from scrapy.extensions.feedexport import FeedExporter

from faviconcrawl.core.errors import CrawlError, DeliveryError, InputError, get_first_error
from faviconcrawl.core.proxies import EnvironmentProxies
from faviconcrawl.core.rows import Row
from faviconcrawl.crawl.feed_files import FeedFiles, check_feeds
from faviconcrawl.crawl.frontier import Frontier
from faviconcrawl.crawl.interception import InterceptionMonitor, list_probes
from faviconcrawl.crawl.item_queue import ItemQueue
from faviconcrawl.crawl.local_failures import LocalFailureMonitor
from faviconcrawl.crawl.progress import Progress
from faviconcrawl.crawl.workers import WorkerManager
from faviconcrawl.discovery.preflight import check_configuration
from faviconcrawl.downloader import configuration
from faviconcrawl.downloader.receivers import list_receivers
from faviconcrawl.downloader.unsupported import reject_unsupported_settings
from faviconcrawl.items import SiteItem
from faviconcrawl.reports.summary import format_summary
from faviconcrawl.runs.finishing import RunFinisher
from faviconcrawl.runs.pending import PendingSites
from faviconcrawl.runs.run import Run
from faviconcrawl.seeds.seed_list import SeedList
from faviconcrawl.storage.file_store import convert_storage_errors
from faviconcrawl.storage.published_rows import iter_published_rows

logger = logging.getLogger(__name__)

# Our own command sets this, because it prints the summary or the error itself.
PRINTS_OUTCOME = "FAVICONCRAWL_PRINTS_OUTCOME"
_COMMIT_INTERVAL_SECONDS = 0.25


class _FaviconsSpider(Protocol):
    seeds: object
    output: str | os.PathLike[str]
    summary: dict[str, Any] | None
    error: CrawlError | None

    def open_seed_list(self) -> SeedList: ...


class RunExtension:
    """Whatever can be refused is refused on creation, before Scrapy opens any feed."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self._spider = crawler, cast("_FaviconsSpider", crawler.spider)
        settings, self._location = crawler.settings, os.fspath(self._spider.output)
        if not self._location:
            raise InputError("-a output is empty.")
        reject_unsupported_settings(settings, [self._location, self._spider.seeds])
        configuration.hide_per_ip_limit(settings)
        check_configuration(configuration.read_options(settings))
        check_feeds(settings)
        seed_list = self._spider.open_seed_list()
        configuration.resolve_local_seeds(settings, seed_list)
        self._options = options = configuration.read_options(settings)

        self._run = run = Run(self._location, options, seed_list)
        self._finisher = RunFinisher(run)
        with convert_storage_errors(self._location):
            self._pending = PendingSites(run, options)
            self._entry_count = run.database.count_entries()
            self._done_count = run.database.count_sites()
            self._found_count = run.database.count_sites("icon NOT NULL")
            self._resumed_count = run.database.count_sites("is_visited")
            sample_seeds = self._pending.list_sample_seeds()
        if run.is_resumed:
            logger.info("Resuming the unfinished run: %d sites are done.", self._done_count)
        if not settings["FEED_TEMPDIR"]:  # A container may have no other writable directory.
            settings.set("FEED_TEMPDIR", str(run.directory.scratch), configuration.FORCED)

        self.frontier = Frontier(
            self._pending.iter_entries(),
            run.database.load_payload,
            seed_list.passwords,
            crawler.stats,
        )
        self.workers = WorkerManager(crawler, self._location, self._entry_count - self._done_count)
        self._interception = InterceptionMonitor(
            list_probes(sample_seeds, EnvironmentProxies(options)),
            self.workers.probe_interception,
            run.add_interceptor,
        )
        self.items = ItemQueue(crawler)
        self.feed_files = FeedFiles(run.directory, run.info.name)
        self.has_row_consumers = self._has_item_receivers = False
        self._local_failures = LocalFailureMonitor(options)
        self._task: asyncio.Task[None] | None = None
        self._feeds_stored = asyncio.Event()
        crawler.signals.connect(self._on_spider_closed, signals.spider_closed)
        crawler.signals.connect(self._on_feeds_stored, signals.feed_exporter_closed)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        # `crawler.get_extension` works only once all extensions exist.
        extension = _extensions[crawler] = cls(crawler)
        return extension

    def start_crawl(self, crawl: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run `crawl` in a task that ends with the caller's. Any error in it aborts the run."""
        settings = self._crawler.settings
        find_receivers = partial(list_receivers, self._crawler, [signals.item_scraped])
        self.has_row_consumers = bool(
            settings.getdict("ITEM_PIPELINES") or find_receivers((ItemQueue, CloseSpider))
        )
        self._has_item_receivers = bool(
            self.has_row_consumers
            or find_receivers((ItemQueue,))
            or any(map(settings.getpriority, ("ITEM_PROCESSOR", "LOG_FORMATTER")))
        )

        async def run_guarded() -> None:
            try:
                with convert_storage_errors(self._location):
                    await crawl()
            except* CrawlError as errors:
                self.abort_run(get_first_error(errors))
            except* Exception as errors:
                logger.exception("The run failed.")
                self.abort_run(CrawlError(f"The run failed: {errors.exceptions[0]!r}."))

        task = self._task = asyncio.create_task(run_guarded())
        # Scrapy stops a spider by cancelling the task that reads its `start()`.
        cast("asyncio.Task[Any]", asyncio.current_task()).add_done_callback(lambda _: task.cancel())

    @asynccontextmanager
    async def open_visits(self) -> AsyncIterator[asyncio.TaskGroup]:
        """Yield a group for the visits. Afterwards every site has an observation or a record."""
        async with asyncio.TaskGroup() as services:
            tasks = [services.create_task(self._commit_periodically())]
            tasks += [services.create_task(service) for service in await self.workers.start()]
            tasks.append(services.create_task(self._interception.run()))
            try:
                if self.has_row_consumers:  # They get rows before the run ends.
                    await self._interception.has_first_result.wait()
                with suppress(TimeoutError):
                    async with (
                        asyncio.timeout(self._options.time_limit or None) as time_limit,
                        asyncio.TaskGroup() as visits,
                    ):
                        with convert_storage_errors(self._location):
                            yield visits
                with convert_storage_errors(self._location):
                    await self._interception.probe_network()
                await self.workers.stop()
            finally:
                self.workers.cancel_visits()
                for task in tasks:
                    task.cancel()
        for item in self.frontier.drain_first_items():
            self.put_item(item)
            await self.items.wait_for_capacity()
        await self.items.join()
        if time_limit.expired() and self._spider.error is None:
            logger.info("FAVICON_TIME_LIMIT is reached; the remaining sites are carried over.")
            for _ in self._pending.carry_over_rest():
                await asyncio.sleep(0)

    def put_item(self, item: SiteItem) -> None:
        """If no component receives items, Scrapy's engine is bypassed, with the same stats."""
        if self._has_item_receivers:
            self.items.put_item(item)
        else:
            self.record_item(item)
            self._crawler.stats.inc_value("item_scraped_count")

    def record_item(self, item: SiteItem) -> Row | None:
        """Store the observation. Return its row if that is needed and cannot change any more."""
        if self._spider.error:
            raise self._spider.error
        self._local_failures.record_item(item)
        started_count = self._resumed_count + self.frontier.started_count
        self._local_failures.check_majority(started_count, is_final=False)
        observed = item.observation.row
        self._done_count += 1
        self._found_count += observed.icon is not None
        self._crawler.stats.inc_value(f"favicons/status/{observed.status}")
        if observed.cause:
            self._crawler.stats.inc_value(f"favicons/cause/{observed.cause}")
        with convert_storage_errors(self._location):
            preview = self.has_row_consumers
            return self._run.add_observation(item.entry, item.observation, preview=preview)

    async def publish_run(self) -> None:
        """Derive the rows, give Scrapy those that it has not had, and make the reports visible."""
        if self._spider.error:
            return
        run, stats = self._run, self._crawler.stats
        self._local_failures.check_majority(run.database.count_sites("is_visited"), is_final=True)
        self._finisher.finalize_rows(self._local_failures.list_warnings())
        if limits := self._crawler.get_extension(CloseSpider):
            limits.disable_limits(cast("Spider", self._spider))
        if self.has_row_consumers:
            for row, _ in iter_published_rows(run.database, only_unreported=not run.is_published):
                self.items.put_item(msgspec.to_builtins(row))
                await self.items.wait_for_capacity()
            await self.items.join()
        names = {"requests": "downloader/request_count", "bytes": "downloader/response_bytes"}
        summary = self._finisher.publish_reports(
            {key: stats.get_value(name, 0) for key, name in names.items()}
        )
        if not self._crawler.get_extension(FeedExporter):
            self._finish_run()
        self._spider.summary = summary
        self.items.close()

    def abort_run(self, error: CrawlError) -> None:
        """Close the spider without publishing. The first error is the one that is reported."""
        if self._spider.error is None:
            self._spider.error = error
            closing_spider = self._crawler.engine.close_spider_async(reason="failed", error=True)
            self._closing_task = asyncio.create_task(closing_spider)

    async def _commit_periodically(self) -> None:
        settings = self._crawler.settings
        interval, is_quiet = (
            settings.getfloat("LOGSTATS_INTERVAL"),
            not settings.getbool("LOG_ENABLED"),
        )
        progress = Progress(
            self._entry_count, self._done_count, interval=interval, is_quiet=is_quiet
        )
        with closing(progress), convert_storage_errors(self._location):
            while True:
                await asyncio.sleep(_COMMIT_INTERVAL_SECONDS)
                self._run.database.commit()
                is_paused = self._crawler.stats.get_value("favicons/paused", 0) > 0
                progress.update_counts(self._done_count, self._found_count, is_paused=is_paused)

    async def _on_spider_closed(self, reason: str) -> None:
        """The run is finished only after its feeds are stored, so that a crash costs no feed."""
        spider = self._spider
        is_limited = reason.startswith("closespider_") and spider.error is None
        self.feed_files.set_outcome(is_published=spider.summary is not None, is_limited=is_limited)
        try:
            if self._task:
                self._task.cancel()
                await asyncio.wait([self._task])
            if self._crawler.get_extension(FeedExporter):
                await self._feeds_stored.wait()
                if spider.summary:
                    self._finish_run()
            if spider.summary is None:
                by_limit = "" if reason in ("shutdown", "cancelled") else f" by {reason.upper()}"
                raise CrawlError(f"The run was interrupted{by_limit}.")
        except CrawlError as error:
            spider.error = spider.error or error
        finally:
            await self.workers.close(reason)
            self.frontier.close()
            self._run.close()
            del _extensions[self._crawler]
        if self._crawler.settings.getbool(PRINTS_OUTCOME):
            return
        if spider.error:
            logger.error(spider.error.format_line())
        elif spider.summary:
            logger.info(format_summary(spider.summary, self._location))

    def _on_feeds_stored(self) -> None:
        self._feeds_stored.set()

    def _finish_run(self) -> None:
        with convert_storage_errors(self._location):
            self._finisher.finish_run()
            self.feed_files.remove_markers()
        stats = self._crawler.stats.get_stats()
        if any(name.startswith("feedexport/failed_count") for name in stats):
            raise DeliveryError("The report is published, but a feed could not be stored.")


class WorkersExtension:
    """It is created last, because whether workers can be used depends on the other extensions."""

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        get_run_extension(crawler).workers.spawn_processes()
        return cls()


class CloseSpider(closespider.CloseSpider):
    """A complete run yields its earlier rows again. If they counted, it could never publish."""

    _is_disabled = False

    def disable_limits(self, spider: Spider) -> None:
        self._is_disabled = True
        self.spider_closed(spider)  # which stops the timers

    def item_scraped(self, item: Any, spider: Spider) -> None:
        if not self._is_disabled:
            super().item_scraped(item, spider)


_extensions: WeakKeyDictionary[Crawler, RunExtension] = WeakKeyDictionary()


def get_run_extension(crawler: Crawler) -> RunExtension:
    if crawler not in _extensions:
        raise InputError(f"The spider needs the extension {__name__}.RunExtension.")
    return _extensions[crawler]
