"""Distributing jobs to this process or to worker processes, and collecting what they report."""

import asyncio
import logging
import math
import subprocess
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from scrapy.crawler import Crawler
from scrapy.extensions.throttle import AutoThrottle

from faviconcrawl.core import processes
from faviconcrawl.core.errors import CrawlError, InputError
from faviconcrawl.core.interception import Interceptor, Probe
from faviconcrawl.core.limits import MIB
from faviconcrawl.crawl import messages
from faviconcrawl.crawl.channel import Channel
from faviconcrawl.crawl.messages import Command, Job, Report, VisitOutcome
from faviconcrawl.crawl.tuning import WORKER_ENVIRONMENT
from faviconcrawl.downloader import configuration
from faviconcrawl.downloader.receivers import REQUEST_SIGNALS, list_receivers
from faviconcrawl.http.flow import connectivity
from faviconcrawl.http.flow.table import create_table_file
from faviconcrawl.seeds.seed_list import get_worker_index

# Lazy, so that the main process of a pool loads no parser or image library.
lazy from faviconcrawl.crawl.runner import VisitRunner

logger = logging.getLogger(__name__)

_MODULE = "faviconcrawl.crawl.worker"
# A worker takes about 100 MB and a second to start, which fewer sites than this do not repay.
_MIN_SITES_PER_WORKER = 1000
_MAIN_PROCESS_BYTES, _WORKER_BYTES = 150 * MIB, 300 * MIB  # at their peak
_MAX_UNSTARTED_JOBS = 512  # for each worker
_SHUTDOWN_TIMEOUT_SECONDS = 10.0


class WorkerManager:
    """The connectivity monitor runs here, so that its verdict holds for every worker."""

    def __init__(self, crawler: Crawler, location: str, site_count: int) -> None:
        self._crawler, self._location, self._site_count = crawler, location, site_count
        self._options = configuration.read_options(crawler.settings)
        self._processes: list[tuple[subprocess.Popen[bytes], Connection]] = []
        self._channels: list[Channel] = []
        self._readers: list[asyncio.Task[None]] = []
        self._local_runner: VisitRunner | None = None
        # By worker. The runner in this process is worker 0.
        self._senders: list[Callable[[Command], None]] = []
        self._job_permits: list[asyncio.Semaphore] = []

        self._outcomes: dict[str, asyncio.Future[VisitOutcome]] = {}  # by site
        self._latest_index = 0  # of the worker that last completed a visit
        self._interceptors: dict[str, asyncio.Future[Interceptor]] = {}  # by a probe's first seed
        self._probe_results: asyncio.Queue[connectivity.ProbeResult] = asyncio.Queue()
        self._failures: asyncio.Queue[CrawlError] = asyncio.Queue()
        self._monitor = connectivity.ConnectivityMonitor(
            self._run_probes, self._broadcast_status, time.monotonic
        )

    def spawn_processes(self) -> None:
        """Start the workers, if there are to be any, so that they load while Scrapy starts."""
        settings, count = self._crawler.settings, self._count_workers()
        self._has_middlewares = bool(settings.getdict("DOWNLOADER_MIDDLEWARES"))
        if count <= 1:
            return
        try:
            self._check_workers_usable()
            self._pickled_settings = configuration.pickle_settings(settings)
            self._add_spider_directory_to_path()
            self._table = create_table_file(count)
            descriptors = [self._table.fileno()]
            for _ in range(count):
                child = processes.start_child(_MODULE, env=WORKER_ENVIRONMENT, pass_fds=descriptors)
                self._processes.append(child)
        except (InputError, OSError) as error:
            reason = str(error)
            if isinstance(error, OSError):
                reason = f"Workers cannot be started: {error.strerror}."
            logger.warning("Using one process. %s", reason)
            self._kill_processes()
            return
        # Only the workers' instances see requests, so only they should get the spider's signals.
        settings.set("DOWNLOADER_MIDDLEWARES", {}, configuration.FORCED)

    async def start(self) -> list[Coroutine[Any, Any, None]]:
        """Return the coroutines that must run while there are visits. They raise CrawlError."""
        for index, (process, connection) in enumerate(self._processes):
            channel = await Channel.from_connection(connection, Report)
            channel.send_message(
                messages.WorkerSetup(
                    self._pickled_settings,
                    self._pickle_spider(),
                    self._location,
                    len(range(index, self._options.concurrency, len(self._processes))),
                    index + 1,
                    self._table.fileno(),
                )
            )
            channel.flush_messages()
            self._channels.append(channel)
            self._senders.append(channel.send_message)
            self._readers.append(asyncio.create_task(self._read_reports(index, process, channel)))
        if not self._processes:
            report = partial(self._handle_report, 0)
            self._local_runner = VisitRunner(self._crawler, self._location, report)
            self._senders.append(self._local_runner.handle_command)
        self._job_permits = [asyncio.Semaphore(_MAX_UNSTARTED_JOBS) for _ in self._senders]
        return [self._monitor.run(), self._raise_first_failure()]

    async def wait_for_capacity(self, job: Job) -> None:
        await self._job_permits[self._get_index(job)].acquire()

    async def visit_site(self, job: Job) -> VisitOutcome:
        outcome: asyncio.Future[VisitOutcome] = asyncio.get_running_loop().create_future()
        self._outcomes[job.site] = outcome
        self._senders[self._get_index(job)](job)
        return await outcome

    async def probe_interception(self, probes: list[Probe]) -> Interceptor:
        """A worker that has completed a visit knows whether a middleware sets a proxy."""
        result: asyncio.Future[Interceptor] = asyncio.get_running_loop().create_future()
        self._interceptors[probes[0].seed] = result
        self._senders[self._latest_index](messages.InterceptionProbe(probes))
        return await result

    def cancel_visits(self) -> None:
        """Scrapy waits for the downloads in progress before it closes the spider."""
        if self._local_runner:
            self._local_runner.cancel_visits()

    async def stop(self, reason: str = "finished") -> None:
        """Close the workers' spiders, and wait for their last stats."""
        if self._local_runner:
            await self._local_runner.close()
        for channel in self._channels:
            channel.send_message(messages.Shutdown(reason))
            channel.flush_messages()
        if self._readers:
            await asyncio.wait(
                self._readers, timeout=None if reason == "finished" else _SHUTDOWN_TIMEOUT_SECONDS
            )

    async def close(self, reason: str) -> None:
        await self.stop(reason)
        for channel in self._channels:
            channel.close()
        for process, _ in self._processes if self._channels and self._has_middlewares else ():
            with suppress(subprocess.TimeoutExpired):  # A middleware may have files to flush.
                await asyncio.to_thread(process.wait, _SHUTDOWN_TIMEOUT_SECONDS)
        self._kill_processes()

    def _count_workers(self) -> int:
        count = self._options.workers
        if count is None:
            spare_bytes = processes.read_memory_limit() - _MAIN_PROCESS_BYTES
            needed_count = math.ceil(self._site_count / _MIN_SITES_PER_WORKER)
            count = int(min(processes.count_cores(), needed_count, spare_bytes / _WORKER_BYTES))
        return min(count, self._options.concurrency)

    def _check_workers_usable(self) -> None:
        """Raise InputError if a component would behave differently with workers."""
        for name in ("MEMUSAGE_LIMIT_MB", "MEMUSAGE_WARNING_MB"):
            if self._crawler.settings.getint(name):
                raise InputError(f"{name} measures only the process that it is in.")
        if receivers := list_receivers(self._crawler, REQUEST_SIGNALS, (AutoThrottle,)):
            name = getattr(receivers[0], "__qualname__", "A signal handler")
            raise InputError(f"{name} receives only the request signals of its own process.")
        self._pickle_spider()

    def _pickle_spider(self) -> bytes:
        """Downloader middlewares may read the spider. Without any, its name is enough."""
        spider = self._crawler.spider
        assert spider
        if not self._has_middlewares:
            return configuration.pickle_for_workers((None, {"name": spider.name}), "The spider")
        attributes = {
            name: value
            for name, value in vars(spider).items()
            if name not in ("crawler", "settings") and (name != "seeds" or isinstance(value, str))
        }
        return configuration.pickle_for_workers((type(spider), attributes), "The spider")

    def _add_spider_directory_to_path(self) -> None:
        """`scrapy runspider` loads a file that is not on the import path, which workers inherit."""
        module = sys.modules.get(type(self._crawler.spider).__module__)
        if module and module.__file__ and not module.__package__:
            sys.path.append(str(Path(module.__file__).parent))

    def _get_index(self, job: Job) -> int:
        return get_worker_index(job.site, len(self._senders)) if self._processes else 0

    def _kill_processes(self) -> None:
        """Killing is safe: a worker holds nothing that a row depends on."""
        for process, _ in self._processes:
            process.kill()
            process.wait()
        if self._processes:
            self._table.close()
        self._processes = []

    async def _read_reports(
        self, index: int, process: subprocess.Popen[bytes], channel: Channel
    ) -> None:
        try:
            while True:
                for report in await channel.receive_messages():
                    self._handle_report(index, report)
                    if isinstance(report, messages.StatsUpdate) and report.is_final:
                        return
        except EOFError:
            self._failures.put_nowait(CrawlError(f"Worker process {process.pid} died."))

    def _handle_report(self, index: int, report: Report) -> None:
        if isinstance(report, messages.VisitStarted):
            self._job_permits[index].release()
        elif isinstance(report, connectivity.NetworkEvent):
            self._monitor.record_event(report)
        elif isinstance(report, VisitOutcome):
            self._latest_index = index
            if not (outcome := self._outcomes.pop(report.site)).done():
                outcome.set_result(report)
        elif isinstance(report, messages.InterceptionResult):
            if not (result := self._interceptors.pop(report.seed)).done():
                result.set_result(report.interceptor)
        elif isinstance(report, connectivity.ProbeResult):
            self._probe_results.put_nowait(report)
        elif isinstance(report, messages.StatsUpdate):
            for name, increment in report.increments.items():
                self._crawler.stats.inc_value(name, increment)
        else:
            error_type = InputError if report.is_input_error else CrawlError
            self._failures.put_nowait(error_type(report.message))

    async def _raise_first_failure(self) -> None:
        raise await self._failures.get()

    async def _run_probes(
        self, request: connectivity.ProbeRequest
    ) -> list[connectivity.ProbeResult]:
        """Without targets, each worker tests the names that it has resolved, if it has any."""
        senders = self._senders[:1] if request.targets else self._senders
        for send in senders:
            send(request)
        return [await self._probe_results.get() for _ in senders]

    def _broadcast_status(self, status: connectivity.ConnectivityStatus) -> None:
        self._crawler.stats.set_value("favicons/paused", int(status.is_down))
        self._crawler.stats.set_value("favicons/concurrency_decreases", status.decrease_count)
        for send in self._senders:
            send(status)
