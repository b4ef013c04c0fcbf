"""`--fetch`: visit the sites that are not in the dataset."""

import asyncio
import dataclasses
import threading
import time
from concurrent.futures import Future

from msgspec.structs import replace

from faviconcrawl.api import BackgroundFinder
from faviconcrawl.core.causes import Status
from faviconcrawl.core.options import Options
from faviconcrawl.core.records import CONCLUSIVE_STATUSES, Observation, Rules, VisitResult
from faviconcrawl.core.rows import format_timestamp
from faviconcrawl.core.run_clock import RunClock
from faviconcrawl.lookup.matching import parse_url, split_url
from faviconcrawl.runs.reconcile import RunStatistics, reconcile
from faviconcrawl.service.cache import CachedVisit, DiskCache
from faviconcrawl.storage.icon_store import get_icon_path

MAX_PENDING_VISITS = 1024
_ICON_TTL_SECONDS, _NO_ICON_TTL_SECONDS, _FAILURE_TTL_SECONDS = 7 * 86400, 86400, 600


def extract_seed(url: str) -> str | None:
    """Return the host and port alone. A URL's path, query and password are private."""
    if (target := parse_url(url)) is None:
        return None
    parts = split_url(target.urls[0])
    return parts.host + parts.port


class Fetcher:
    """Runs visits on a separate thread and event loop, so that parsing does not block requests."""

    def __init__(self, options: Options, cache: DiskCache) -> None:
        self._options, self._rules, self._cache = options, Rules.from_options(options), cache
        self._visits: dict[str, Future[CachedVisit]] = {}
        self._lock = threading.Lock()
        # Rows are public, so they must not disclose the addresses of internal hostnames.
        self._background = BackgroundFinder(dataclasses.replace(options, redacts_addresses=True))

    def load_cached(self, seed: str) -> CachedVisit | None:
        """Return the cached visit, even if it has expired. This blocks on disk I/O."""
        return self._cache.load_visit(self._get_cache_key(seed))

    def start_visit(self, seed: str) -> Future[CachedVisit] | None:
        """Return the visit that all callers for `seed` share, or None if too many are pending."""
        with self._lock:
            if seed not in self._visits and len(self._visits) < MAX_PENDING_VISITS:
                self._visits[seed] = self._background.submit_coroutine(self._visit_site(seed))
            return self._visits.get(seed)

    def close(self) -> None:
        self._background.close()
        self._cache.close()

    async def _visit_site(self, seed: str) -> CachedVisit:
        try:
            # Another visit may have ended since the caller read the cache.
            previous = await asyncio.to_thread(self.load_cached, seed)
            if previous and previous.expires > time.time():
                return previous
            result = await self._background.finder.visit_site(seed)
            visit = self._reconcile_visit(seed, result, previous)
            await asyncio.to_thread(self._cache.store_visit, self._get_cache_key(seed), visit)
            return visit
        finally:
            with self._lock:
                del self._visits[seed]

    def _reconcile_visit(
        self, seed: str, result: VisitResult, previous: CachedVisit | None
    ) -> CachedVisit:
        """Treat each visit as a run, so that icons expire by the same rules as in a dataset."""
        row = replace(result.row, seed=seed).with_paths("best", get_icon_path)
        observation = Observation(row, replace(result.state, pages={}, manifests={}, icons={}))
        previous_record = previous.record if previous else None
        previous_at = previous_record and previous_record.row.checked_at
        clock = RunClock.from_start_times(format_timestamp(), [previous_at] if previous_at else [])
        record = reconcile(observation, previous_record, self._rules, RunStatistics(clock))
        available = (previous.files if previous else {}) | result.files
        files = {icon.sha256: available[icon.sha256] for icon in record.row.list_selected_icons()}
        ttl = _FAILURE_TTL_SECONDS
        if row.status in CONCLUSIVE_STATUSES:
            # A row with a detail had a failure, which may hide a better icon.
            is_final = row.status is Status.OK and not record.row.detail
            ttl = _ICON_TTL_SECONDS if is_final else _NO_ICON_TTL_SECONDS
        return CachedVisit(record, files, time.time() + ttl)

    def _get_cache_key(self, seed: str) -> str:
        """Include the settings, so that a result from a looser address guard is not reused."""
        return f"{self._options.settings_digest} {seed}"
