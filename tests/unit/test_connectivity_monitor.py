"""The connectivity monitor, in simulated time."""

import asyncio

import pytest

from faviconcrawl.core.errors import CrawlError
from faviconcrawl.http.clocks import LoopClock
from faviconcrawl.http.flow.connectivity import ConnectivityMonitor, NetworkEvent, ProbeResult
from faviconcrawl.http.visit_context import FailureKind, VisitContext
from tests.support.simulation import START_TIME, get_time, run_simulated

UP, DOWN = ProbeResult(response_count=2), ProbeResult(response_count=0)


class SimulatedRun:
    """`probe` gives the result of each worker's probes."""

    def __init__(self, probe):
        self.probe_requests, self.statuses, self._probe = [], [], probe
        self.monitor = ConnectivityMonitor(self._run_probes, self.statuses.append, get_time)
        self.task, self._clock = asyncio.create_task(self.monitor.run()), LoopClock(get_time)

    async def record_visits(self, count, failure=None):
        for _ in range(count):
            await asyncio.sleep(0.001)
            visit = VisitContext(self._clock, get_time(), failure_kinds={failure} - {None})
            origin = f"https://site{visit.started_at}.test"
            event = NetworkEvent(visit.started_at, origin, False, failure, get_time(), None, True)
            self.monitor.record_event(event)
        return visit

    async def is_local_failure(self, visit, requeue_count=0):
        while self.monitor.status.checked_until < visit.started_at:
            await asyncio.sleep(0.1)
        return self.monitor.status.is_local_failure(visit, requeue_count)

    async def _run_probes(self, request):
        self.probe_requests.append(request)
        return self._probe()


@run_simulated
async def test_scattered_failures_need_no_probe():
    run = SimulatedRun(lambda: [DOWN])
    for _ in range(20):
        await run.record_visits(10)
        failed = await run.record_visits(1, FailureKind.NO_RESPONSE)
    await run.record_visits(1)
    assert (await run.is_local_failure(failed), run.probe_requests) == (False, [])


@run_simulated
async def test_a_spike_is_the_sites_fault_if_the_probes_succeed():
    run = SimulatedRun(lambda: [UP])
    await run.record_visits(5)
    assert not await run.is_local_failure(await run.record_visits(20, FailureKind.DNS))
    [request] = run.probe_requests
    assert (len(request.targets), len(request.failed_names)) == (3, 3)
    assert run.monitor.status.decrease_count == 0


@run_simulated
async def test_an_outage_pauses_the_run_and_its_failures_do_not_count():
    run = SimulatedRun(lambda: [UP if get_time() > START_TIME + 300 else DOWN])
    await run.record_visits(5)
    failed = await run.record_visits(20, FailureKind.NO_RESPONSE)
    assert await run.is_local_failure(failed)
    assert [status.is_down for status in run.statuses] == [True, False, False]
    assert 300 < run.monitor.status.incident_at - START_TIME < 311
    assert not await run.is_local_failure(failed, requeue_count=20)
    assert not await run.is_local_failure(await run.record_visits(1, FailureKind.NO_RESPONSE))


@run_simulated
async def test_an_outage_of_fifteen_minutes_ends_the_run():
    run = SimulatedRun(lambda: [DOWN])
    await run.record_visits(5)
    await run.record_visits(20, FailureKind.NO_RESPONSE)
    with pytest.raises(CrawlError, match="down for 15 minutes"):
        await run.task


@run_simulated
async def test_one_workers_probe_decides_for_a_worker_that_has_nothing_to_probe():
    run = SimulatedRun(
        lambda: [ProbeResult(), ProbeResult(is_resolver_down=get_time() < START_TIME + 20)]
    )
    assert await run.is_local_failure(await run.record_visits(20, FailureKind.DNS))
    assert run.probe_requests[0].targets == []


@pytest.mark.parametrize(
    ("failure", "result", "is_local"),
    [
        (FailureKind.DNS, ProbeResult(response_count=2, recovered_name_count=2), True),
        (FailureKind.DNS, ProbeResult(response_count=2, recovered_name_count=1, missed_lookup_count=1), True),
        (FailureKind.DNS, ProbeResult(response_count=2, recovered_name_count=1), False),
        (FailureKind.NO_RESPONSE, ProbeResult(response_count=1), True),
        (FailureKind.STALLED_BODY, UP, True),
        (FailureKind.STALLED_BODY, ProbeResult(response_count=2, can_decrease=False), False),
    ],
)  # fmt: skip
@run_simulated
async def test_congestion_decreases_concurrency(failure, result, is_local):
    run = SimulatedRun(lambda: [result])
    await run.record_visits(5)
    assert await run.is_local_failure(await run.record_visits(20, failure)) == is_local
    assert (run.monitor.status.decrease_count, run.monitor.status.is_down) == (is_local, False)


@run_simulated
async def test_the_same_kind_of_failure_gets_four_more_visits_for_two_minutes():
    results = iter([[ProbeResult(response_count=2, recovered_name_count=3)]])
    run = SimulatedRun(lambda: next(results, [UP]))
    await run.is_local_failure(await run.record_visits(20, FailureKind.DNS))
    await asyncio.sleep(100)
    failed = await run.record_visits(1, FailureKind.DNS)
    assert [await run.is_local_failure(failed, count) for count in (3, 4)] == [True, False]
    await asyncio.sleep(20)
    assert not await run.is_local_failure(await run.record_visits(1, FailureKind.DNS))
