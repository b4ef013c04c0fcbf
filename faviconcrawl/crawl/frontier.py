"""The frontier: which site is visited next, and whether a visit's result is final."""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import suppress

from msgspec.structs import replace
from scrapy.statscollectors import StatsCollector

from faviconcrawl.core import urls
from faviconcrawl.core.causes import Status
from faviconcrawl.crawl.delayed_queue import DelayedQueue, QueuedSite
from faviconcrawl.crawl.messages import DeferReason, Job, VisitOutcome
from faviconcrawl.http.flow.concurrency import MAX_BLOCKED_VISITS
from faviconcrawl.http.flow.throttle import MIN_QUEUE_LENGTH
from faviconcrawl.items import SiteItem
from faviconcrawl.seeds.seed_list import Entry
from faviconcrawl.storage.database import Payload

logger = logging.getLogger(__name__)

_SECOND_VISIT_DELAY_SECONDS = 30.0  # while there is other work
_POLL_SECONDS = 0.05
_NO_KEY = ""


class Frontier:
    """It yields a job for each of `entries`, and again for each site that is deferred.

    A None among `entries` lets other tasks run. Pass each job's outcome to `complete_job`.
    """

    def __init__(
        self,
        entries: Iterable[Entry | None],
        load_previous: Callable[[str], Payload | None],
        passwords: Mapping[str, str],
        stats: StatsCollector,
        get_time: Callable[[], float] = time.monotonic,
    ) -> None:
        self._entries: Iterator[Entry | None] | None = iter(entries)
        self._load_previous, self._passwords = load_previous, passwords
        self._stats, self._get_time = stats, get_time
        self._queue = DelayedQueue()
        self._active: dict[str, QueuedSite] = {}  # by site
        self._capacities: dict[str, int] = {}  # of the keys for which sites wait
        self._admitted_counts: Counter[str] = Counter()  # of active sites, by those keys
        self._has_changed = asyncio.Event()
        self.started_count = 0  # of distinct sites

    async def __aiter__(self) -> AsyncIterator[Job]:
        while self._entries or self._active or self._queue.counts:
            if site := self._pop_deferred_site() or self._read_next_site():
                yield self._start_job(site)
            elif self._entries:
                await asyncio.sleep(0)
            elif self._active or self._queue.counts:
                self._has_changed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS if self._queue.counts else None):
                        await self._has_changed.wait()

    def complete_job(self, outcome: VisitOutcome) -> SiteItem | None:
        """Return the site's item, or None if the site is deferred."""
        site = self._active.pop(outcome.site)
        self._has_changed.set()
        if site.key:
            self._admitted_counts[site.key] -= 1
            if not self._admitted_counts[site.key]:
                del self._admitted_counts[site.key]
        site = replace(site, reason=outcome.defer_reason, key=_NO_KEY)
        if full_queue := outcome.full_queue:
            self._capacities[full_queue.key] = full_queue.capacity
            self._defer_site(replace(site, key=full_queue.key), self._get_time())
            return None
        if outcome.observation is None:
            self._defer_site(replace(site, requeue_count=site.requeue_count + 1), -math.inf)
            return None
        item = SiteItem(site.entry, outcome.observation, outcome.exceptions)
        if first := site.first_item:
            was_ok = first.observation.row.status is Status.OK
            return first if outcome.was_cancelled or (outcome.may_improve and was_ok) else item
        if outcome.defer_reason is None:
            return item
        site = replace(site, requeue_count=0, first_item=item, was_silent=not outcome.has_response)
        self._defer_site(site, outcome.retry_at)
        return None

    def drain_first_items(self) -> Iterator[SiteItem]:
        """At the time limit, yield the first result of each site that awaits its second visit."""
        yield from (site.first_item for site in self._active.values() if site.first_item)
        for key in list(self._queue.counts):
            while site := self._queue.pop_site(key, math.inf):
                if site.first_item:
                    yield site.first_item

    def close(self) -> None:
        self._queue.close()

    def _defer_site(self, site: QueuedSite, ready_at: float) -> None:
        logger.debug("Deferring %s: %s %s", site.entry[3], site.reason, site.key)
        self._stats.inc_value(f"favicons/deferred/{site.reason}")
        self._queue.push_site(site, ready_at)

    def _read_next_site(self) -> QueuedSite | None:
        for entry in self._entries or ():
            if entry is None:
                return None
            self.started_count += 1
            if not self._capacities or (host := _parse_host(entry[1])) not in self._capacities:
                return QueuedSite(entry)
            self._defer_site(QueuedSite(entry, DeferReason.QUEUE_FULL, host), self._get_time())
        self._entries = None
        return None

    def _pop_deferred_site(self) -> QueuedSite | None:
        counts, now = self._queue.counts, self._get_time()
        # Together the keys must leave most of the room for blocked visits to other sites.
        share = max(MIN_QUEUE_LENGTH, MAX_BLOCKED_VISITS // 2 // max(1, len(self._capacities)))
        for key, capacity in self._capacities.items():
            if self._admitted_counts[key] < min(capacity, share):
                site = self._queue.pop_site(key, now)
                if key not in counts:
                    del self._capacities[key]
                return site
        if not counts:
            return None
        is_last_work = self._entries is None and not self._capacities
        return self._queue.pop_site(
            _NO_KEY, now if is_last_work else now - _SECOND_VISIT_DELAY_SECONDS
        )

    def _start_job(self, site: QueuedSite) -> Job:
        _, seed, _, site_key = site.entry
        self._active[site_key] = site
        if site.key:
            self._admitted_counts[site.key] += 1
        return Job(
            site_key,
            self._passwords.get(site_key, seed),
            self._load_previous(site_key),
            site.requeue_count,
            site.key or None,
            is_second_visit=site.first_item is not None,
            is_last_chance=site.was_silent and self._entries is None,
        )


def _parse_host(seed: str) -> str:
    try:
        return urls.parse_seed(seed).host
    except ValueError:
        return _NO_KEY
