"""Running visits in this process, be it the main one or a worker."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from functools import partial, reduce
from operator import or_
from typing import Any

from msgspec.structs import replace
from scrapy.crawler import Crawler

from faviconcrawl.core import limits
from faviconcrawl.core.causes import Status
from faviconcrawl.core.errors import CrawlError, InputError
from faviconcrawl.core.records import Observation, Record, RenditionOptions, Rules, VisitResult
from faviconcrawl.core.version import __version__
from faviconcrawl.crawl.messages import (
    Command,
    DeferReason,
    InterceptionProbe,
    InterceptionResult,
    Job,
    Report,
    VisitOutcome,
    VisitStarted,
    WorkerFailure,
)
from faviconcrawl.discovery.visitor import Visitor
from faviconcrawl.downloader import sender
from faviconcrawl.downloader.handler import get_transport
from faviconcrawl.http.client import HttpClient
from faviconcrawl.http.flow.connectivity import ConnectivityStatus, ProbeRequest
from faviconcrawl.http.flow.table import LimitTable
from faviconcrawl.http.probes import run_probes
from faviconcrawl.http.visit_context import VisitContext
from faviconcrawl.runs.derivation import load_intact_record
from faviconcrawl.runs.observations import store_observation
from faviconcrawl.runs.renditions import add_renditions
from faviconcrawl.storage.file_store import convert_storage_errors, open_store
from faviconcrawl.storage.icon_store import IconStore

logger = logging.getLogger(__name__)


class VisitRunner:
    """It takes commands through `handle_command`, and answers through `report`."""

    def __init__(
        self,
        crawler: Crawler,
        location: str,
        report: Callable[[Report], None],
        table: LimitTable | None = None,
    ) -> None:
        self._crawler, self._location, self._report = crawler, location, report
        self._transport = transport = get_transport(crawler, table)
        self._options = options = transport.options
        self._uses_scrapy = sender.needs_scrapy_downloader(crawler)
        downloader = partial(sender.send_through_scrapy, crawler) if self._uses_scrapy else None
        self._client = HttpClient(transport, downloader)
        self._client.on_network_event = report
        max_delay = sender.get_max_download_delay(crawler)
        transport.concurrency.idle_timeout += options.per_host * max_delay
        transport.clock.tick_callbacks.append(self.flush_stats)

        self._visitor = Visitor(self._client, keep_unselected=False)
        self._icons = IconStore(open_store(location))
        self._renditions = Rules.from_options(options).renditions
        self._connectivity, self._connectivity_changed = ConnectivityStatus(), asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()

    def handle_command(self, command: Command) -> None:
        if isinstance(command, Job):
            self._start_task(self._run_job(command))
        elif isinstance(command, ProbeRequest):
            self._start_task(self._run_probes(command))
        elif isinstance(command, InterceptionProbe):
            self._start_task(self._probe_interception(command))
        elif isinstance(command, ConnectivityStatus):
            self._apply_connectivity(command)

    def cancel_visits(self) -> list[asyncio.Task[None]]:
        """They have no observation yet, so a resumed run repeats them."""
        for task in self._tasks:
            task.cancel()
        return list(self._tasks)

    def flush_stats(self) -> None:
        """It is periodic, because five calls to Scrapy's collector for each request add up."""
        counts = self._transport.stats
        if not self._uses_scrapy and "downloader/response_count" in counts:
            counts["response_received_count"] = counts["downloader/response_count"]
        while counts:
            self._crawler.stats.inc_value(*counts.popitem())

    async def close(self) -> None:
        await asyncio.gather(*self.cancel_visits(), return_exceptions=True)
        self.flush_stats()
        self._icons.close()

    def _start_task(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._on_task_done)

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if isinstance(error := None if task.cancelled() else task.exception(), CrawlError):
            self._report(WorkerFailure(str(error), isinstance(error, InputError)))
        elif error:
            logger.error("A visit could not be completed.", exc_info=error)
            self._report(WorkerFailure(f"The run failed: {error!r}."))

    async def _run_probes(self, request: ProbeRequest) -> None:
        self._report(await run_probes(self._client, request))

    async def _probe_interception(self, command: InterceptionProbe) -> None:
        results = await asyncio.gather(*map(self._visitor.run_probe, command.probes))
        self._report(InterceptionResult(command.probes[0].seed, reduce(or_, results)))

    def _apply_connectivity(self, status: ConnectivityStatus) -> None:
        concurrency, old_status = self._transport.concurrency, self._connectivity
        if status.decrease_count > old_status.decrease_count:
            concurrency.decrease_limit()
        if old_status.is_down and not status.is_down:  # Those failures were not the servers'.
            self._transport.throttle.outage_ended_at = status.incident_at
            self._client.robots_cache.clear_failures()
        concurrency.set_paused(status.is_down)
        self._connectivity_changed.set()
        self._connectivity, self._connectivity_changed = status, asyncio.Event()

    async def _run_job(self, job: Job) -> None:
        concurrency = self._transport.concurrency
        # A site that has waited already goes before those that are new.
        visit = await concurrency.start_visit(-job.requeue_count - bool(job.admitted_key))
        try:
            self._report(VisitStarted())
            visit.is_deferrable = True
            visit.is_repeat = job.is_second_visit or job.requeue_count > 0
            if job.admitted_key:
                visit.admitted_keys.add(job.admitted_key)
            if job.is_last_chance:  # A host that is still silent must not cost a second timeout.
                hedge_delay = self._transport.hedge_timer.get_delay()
                visit.first_response_timeout = max(self._options.timeout / 4, hedge_delay)
            with convert_storage_errors(self._location):
                outcome = await self._visit_site(job, visit)
            self._report(outcome)
        finally:
            concurrency.finish_visit(visit)

    async def _visit_site(self, job: Job, visit: VisitContext) -> VisitOutcome:
        previous = load_intact_record(job.previous, self._icons)
        previous_visit = previous.to_previous_visit() if previous else None
        result = await self._visitor.visit_site(job.seed, visit, previous_visit)
        if visit.full_queue:
            return VisitOutcome(job.site, None, [], DeferReason.QUEUE_FULL, visit.full_queue)
        # The visit keeps its permit meanwhile, or an outage would race through the whole list.
        while visit.failed_at > self._connectivity.checked_until:
            await self._connectivity_changed.wait()
        if self._connectivity.is_local_failure(visit, job.requeue_count):
            return VisitOutcome(job.site, defer_reason=DeferReason.LOCAL_FAILURE)

        retry_at = None
        if not job.is_second_visit:
            retry_at = self._schedule_second_visit(visit, result, previous)
        return VisitOutcome(
            job.site,
            await self._store_observation(result, previous),
            result.exceptions,
            None if retry_at is None else DeferReason.TRANSIENT_FAILURE,
            retry_at=retry_at or 0.0,
            has_response=visit.has_response,
            may_improve=result.may_improve,
            was_cancelled=visit.is_cancelled,
        )

    async def _store_observation(self, result: VisitResult, previous: Record | None) -> Observation:
        observation = store_observation(result, self._icons, self._options)
        if observation.row.icon is None or self._renditions == RenditionOptions():
            return observation
        # Another release may have drawn the icon differently.
        redraw = previous is not None and previous.state.release != __version__
        row = await asyncio.to_thread(
            add_renditions, observation.row, self._icons, self._renditions, redraw=redraw
        )
        return replace(observation, row=row)

    def _schedule_second_visit(
        self, visit: VisitContext, result: VisitResult, previous: Record | None
    ) -> float | None:
        """Return the earliest time for a second visit, or None if none is worthwhile."""
        if not (result.may_improve and self._options.max_retries):
            return None
        if previous and _is_known_failure(result, previous):
            return None
        max_wait = limits.MAX_SERVER_WAIT_SECONDS
        ready_at = max(visit.started_at + self._options.timeout / 5, visit.retry_at)
        is_soon = ready_at < visit.clock.get_time() + max_wait
        return ready_at if is_soon and visit.retry_after_seconds < max_wait else None


def _is_known_failure(result: VisitResult, previous: Record) -> bool:
    if previous.row.checked_at is None or result.row.status is not previous.row.status:
        return False
    has_new_failures = not set(result.state.failed_urls) <= set(previous.state.failed_urls)
    return result.row.status is not Status.OK or not has_new_failures
