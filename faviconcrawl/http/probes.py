"""Measuring our own connectivity, by asking again some servers that have just responded."""

import asyncio
import math
from collections.abc import Coroutine, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from faviconcrawl.core import urls
from faviconcrawl.http import resources
from faviconcrawl.http.client import HttpClient
from faviconcrawl.http.clocks import SiteTimer
from faviconcrawl.http.dns import Resolver
from faviconcrawl.http.errors import NETWORK_CAUSES, FetchError
from faviconcrawl.http.flow.connectivity import PROBE_COUNT, ProbeRequest, ProbeResult
from faviconcrawl.http.messages import FetchRequest
from faviconcrawl.http.visit_context import VisitContext

type _Tasks = list[asyncio.Task[bool]]
_LOST_QUERY_SECONDS = 0.9  # c-ares resends a query within a second


async def run_probes(client: HttpClient, request: ProbeRequest) -> ProbeResult:
    options, router = client.options, client.transport.router
    result = ProbeResult(can_decrease=client.transport.concurrency.can_decrease)
    hosts = [urls.split_url(f"{origin}/").host for origin, _ in request.targets]
    # Before any site has responded, names that have resolved still test the resolver.
    names = [
        host for host in hosts or router.resolver.resolved_names if not urls.parse_address(host)
    ]
    if len(names) < PROBE_COUNT or router.proxies:
        names = []
    # Rechecks go first. If the controls used the rest of a quota, the resolver would look healthy,
    # and the failed names dead.
    with (
        closing(Resolver(options.dns_servers)) as uncached,
        _start_tasks(map(uncached.probe_name, request.failed_names)) as rechecks,
        _start_tasks(map(uncached.probe_name, names)) as controls,
    ):
        await _wait_for_successes(controls + rechecks, math.inf, _LOST_QUERY_SECONDS)
        result.missed_lookup_count = len(controls) - _count_successes(controls)
        result.recovered_name_count = _count_successes(rechecks)
        await _wait_for_successes(controls, 1, options.timeout)
        result.is_resolver_down = bool(controls) and not _count_successes(controls)
    if request.targets and not result.is_resolver_down:
        with _start_tasks(_probe_origin(client, *target) for target in request.targets) as tasks:
            # Two are enough, so that one target may have gone down meanwhile.
            await _wait_for_successes(tasks, 2, options.timeout)
            result.response_count = _count_successes(tasks)
    return result


async def _probe_origin(client: HttpClient, origin: str, is_local: bool) -> bool:
    """Any response is a success. So is a server too busy to be asked, which is no outage."""
    clock, headers = client.transport.clock, client.default_headers[resources.PROBE]
    timer = SiteTimer(clock, client.options.timeout)
    request = FetchRequest(timer, VisitContext(clock), is_local, resources.PROBE, headers=headers)
    try:
        await client.send(request.with_url(f"{origin}/robots.txt"))
    except FetchError as error:
        return error.cause not in NETWORK_CAUSES
    except Exception:  # A middleware's bug is not an outage. The visits report it.
        return True
    return True


@contextmanager
def _start_tasks(probes: Iterable[Coroutine[Any, Any, bool]]) -> Iterator[_Tasks]:
    tasks = [asyncio.create_task(probe) for probe in probes]
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()


def _count_successes(tasks: _Tasks) -> int:
    return sum(task.done() and task.result() for task in tasks)


async def _wait_for_successes(tasks: _Tasks, count: float, timeout: float) -> None:
    """Wait until `count` tasks have succeeded, all have ended, or `timeout` has passed."""
    with suppress(TimeoutError):
        async for _ in asyncio.as_completed(tasks, timeout=timeout):
            if _count_successes(tasks) >= count:
                return
