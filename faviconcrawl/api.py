"""The library: the crawl's visit, without Scrapy and without files."""

import asyncio
import threading
from collections import deque
from collections.abc import Coroutine, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, suppress
from typing import Any, Self

import uvloop

from faviconcrawl.core.errors import InputError
from faviconcrawl.core.options import Options
from faviconcrawl.core.records import VisitResult
from faviconcrawl.core.sanitize import sanitize_seed, sanitize_seed_keeping_login
from faviconcrawl.core.tracebacks import ExceptionLog
from faviconcrawl.core.visits import Candidate
from faviconcrawl.discovery.site import Site
from faviconcrawl.discovery.visitor import Visitor
from faviconcrawl.http.client import HttpClient
from faviconcrawl.http.transport import Transport
from faviconcrawl.lookup.results import FoundIcon, Result, build_visit_result

__all__ = ["Candidate", "Finder", "FoundIcon", "Result", "Site", "find", "find_async", "find_many"]

# A server calls the library with its visitors' URLs, and shares its open files with it.
DEFAULTS: dict[str, Any] = {"local_seeds": False, "concurrency": 128}
_CRAWL_ONLY = {"png_sizes", "workers", "stale_days", "max_age", "time_limit", "resume_within"}
_CRAWL_ONLY |= {"allow_outage", "allow_shrink", "max_loss", "history_days", "forget", "keep_runs"}
_PENDING_RESULTS_PER_VISIT = 16  # so that a silent site does not stall the others


def find(url: str, **options: Any) -> Result:
    """Return the best icon of a site. A site's failure is a `status`; only a bad option raises."""
    [result] = iter_results(_parse_options(options), [url])
    return result


async def find_async(url: str, **options: Any) -> Result:
    """Like `find`, on the running event loop."""
    async with Finder(**options) as finder:
        return await finder.find(url)


def find_many(urls: Iterable[str], **options: Any) -> Iterator[Result]:
    """Yield a result for each URL, in order. `urls` is read as the results are taken."""
    if isinstance(urls, str):
        raise TypeError("find_many takes several URLs; find takes one.")
    return iter_results(_parse_options(options), urls, counts_waits=False)


class Finder:
    """For a program that finds many sites over time: `async with Finder() as finder`.

    Its visits share DNS answers, robots.txt and the limits for each server.
    """

    def __init__(self, **options: Any) -> None:
        self._options = _parse_options(options)
        self._visitor: Visitor | None = None
        self._exception_log = ExceptionLog()
        self._counts_waits = True

    @classmethod
    def from_options(cls, options: Options, *, counts_waits: bool) -> Self:
        finder = cls()
        finder._options, finder._counts_waits = options, counts_waits
        return finder

    async def __aenter__(self) -> Self:
        self._transport = Transport(self._options)
        try:
            self._visitor = Visitor(HttpClient(self._transport))
        except BaseException:
            self._transport.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._visitor = None
        self._transport.close()

    async def find(self, url: str) -> Result:
        """Once it is one of `concurrency` running visits, it returns within `site_timeout`."""
        seed = url.strip().encode(errors="replace").decode()
        return build_visit_result(sanitize_seed(seed), await self.visit_site(seed))

    async def visit_site(self, seed: str) -> VisitResult:
        if (visitor := self._visitor) is None:
            raise RuntimeError("Use a Finder inside `async with`.")
        concurrency = self._transport.concurrency
        visit = await concurrency.start_visit()
        visit.counts_waits = self._counts_waits
        try:
            result = await visitor.visit_site(sanitize_seed_keeping_login(seed), visit)
        finally:
            concurrency.finish_visit(visit)
        self._exception_log.log_new(result.exceptions, sanitize_seed(seed))
        return result


class BackgroundFinder:
    """A Finder on a thread of its own, which leaves the caller's event loop and signals alone."""

    def __init__(self, options: Options, *, counts_waits: bool = True) -> None:
        self.finder = Finder.from_options(options, counts_waits=counts_waits)
        started: Future[None] = Future()
        main = self._run_loop(started)
        threading.Thread(target=uvloop.run, args=[main], name="faviconcrawl", daemon=True).start()
        started.result()

    def submit_coroutine[T](self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def close(self) -> None:
        with suppress(RuntimeError):  # It is closed already.
            self._loop.call_soon_threadsafe(self._is_closing.set)

    async def _run_loop(self, started: Future[None]) -> None:
        self._loop, self._is_closing = asyncio.get_running_loop(), asyncio.Event()
        try:
            await self.finder.__aenter__()
        except Exception as error:
            started.set_exception(error)
            return
        started.set_result(None)
        await self._is_closing.wait()
        # A visit that outlived the finder would fail, and be taken for the site's failure.
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self.finder.__aexit__()


def iter_results(
    options: Options, seeds: Iterable[str], *, counts_waits: bool = True
) -> Iterator[Result]:
    pending: deque[Future[Result]] = deque()
    max_pending = _PENDING_RESULTS_PER_VISIT * options.concurrency
    with closing(BackgroundFinder(options, counts_waits=counts_waits)) as background:
        for seed in seeds:
            pending.append(background.submit_coroutine(background.finder.find(seed)))
            while pending and (pending[0].done() or len(pending) > max_pending):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _parse_options(values: dict[str, Any]) -> Options:
    if unsupported := sorted(_CRAWL_ONLY & values.keys()):
        raise InputError(f"{unsupported[0]} is an option of the crawl, not of the library.")
    return Options.parse(DEFAULTS | values)
