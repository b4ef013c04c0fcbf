"""Resolve a URL to a row: from the dataset, or else from the fetcher."""

import asyncio
import math
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from faviconcrawl.core.causes import Status
from faviconcrawl.lookup.dataset import Dataset
from faviconcrawl.lookup.results import Result
from faviconcrawl.service.fetcher import Fetcher, extract_seed

VISIT_TIMEOUT_SECONDS = 10.0
_VERSION_CHECK_INTERVAL_SECONDS = 1.0


class Resolution(NamedTuple):
    result: Result | None
    miss_reason: str = ""  # Set if `result` is None.
    expires: float = math.inf  # A new run invalidates it earlier.


class SiteResolver:
    def __init__(self, dataset: Dataset | None, fetcher: Fetcher | None) -> None:
        self._dataset, self._fetcher = dataset, fetcher
        # A separate pool, so that reads never queue behind rendering.
        self._executor = ThreadPoolExecutor(2, "faviconcrawl-read")
        self._version: str | None = None
        self._next_check_at = 0.0

    def get_version(self) -> str | None:
        """Return the dataset's version, cached for _VERSION_CHECK_INTERVAL_SECONDS."""
        if self._dataset and (now := time.monotonic()) > self._next_check_at:
            self._version = self._dataset.version
            self._next_check_at = now + _VERSION_CHECK_INTERVAL_SECONDS
        return self._version

    async def resolve_url(self, url: str) -> Resolution:
        loop, dataset = asyncio.get_running_loop(), self._dataset
        if dataset and (result := await loop.run_in_executor(self._executor, dataset.lookup, url)):
            # That `example.com` has no icon implies nothing about `app.example.com`.
            is_conclusive = result.match != "parent" or result.has_image
            if is_conclusive or not self._fetcher:
                return Resolution(result)
        seed = extract_seed(url)
        if not (seed and self._fetcher):
            return Resolution(None, "unknown" if seed else Status.INVALID_SEED)
        cached = await loop.run_in_executor(self._executor, self._fetcher.load_cached, seed)
        if cached and cached.expires > time.time():
            return Resolution(cached.to_result(), expires=cached.expires)
        visit = self._fetcher.start_visit(seed)
        if cached and cached.to_result().has_image:  # Serve the stale icon while revalidating.
            return Resolution(cached.to_result(), expires=cached.expires)
        if visit is None:
            return Resolution(None, "busy", expires=0)
        # The visit continues after a timeout, and its result is cached for the next request.
        done, _ = await asyncio.wait([asyncio.wrap_future(visit)], timeout=VISIT_TIMEOUT_SECONDS)
        if not done or visit.cancelled():
            return Resolution(None, "pending", expires=0)
        return Resolution(visit.result().to_result(), expires=visit.result().expires)

    def close(self) -> None:
        self._executor.shutdown()
        for source in (self._fetcher, self._dataset):
            if source:
                source.close()
