"""Render PNGs in a thread pool, so that a slow icon does not block other requests."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

from faviconcrawl.lookup import results
from faviconcrawl.lookup.dataset import Dataset
from faviconcrawl.lookup.results import Result
from faviconcrawl.service.endpoints import IconRequest

RENDER_TIMEOUT_SECONDS = 10.0
_THREAD_COUNT = 8


class Rendering(NamedTuple):
    png: bytes
    key: str  # Identifies the content of `png`.
    is_icon: bool  # False for a letter.
    has_timed_out: bool = False


class Renderer:
    def __init__(self, dataset: Dataset | None) -> None:
        self._read_file = dataset.store.read_file if dataset else lambda _: None
        self._executor = ThreadPoolExecutor(_THREAD_COUNT, "faviconcrawl-render")
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def render_png(self, result: Result | None, request: IconRequest) -> Rendering:
        url, size, theme = request
        has_timed_out = False
        if result and result.icon and result.has_image:
            render_icon = partial(results.render_result, result, size, theme, self._read_file)
            try:
                # Without a timeout, a burst of requests for a slow icon would queue hours of work.
                async with asyncio.timeout(RENDER_TIMEOUT_SECONDS):
                    if png := await self._run_in_thread(result.icon.sha256, render_icon):
                        return Rendering(png, result.png_key(size, theme), is_icon=True)
            except TimeoutError:
                has_timed_out = True
        name = (result.url or result.seed) if result else url
        key = results.compute_letter_key(name, size)
        letter = await self._run_in_thread(key, partial(results.render_letter, name, size))
        return Rendering(letter, key, is_icon=False, has_timed_out=has_timed_out)

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)

    async def _run_in_thread[T](self, lock_key: str, render: Callable[[], T]) -> T:
        """Serialise calls by `lock_key`, so that a slow icon occupies only one thread."""
        async with self._locks.setdefault(lock_key, asyncio.Lock()):
            return await asyncio.get_running_loop().run_in_executor(self._executor, render)
