"""The limiter, its circuit breaker and the retry middleware, in simulated time."""

import asyncio
import logging
import time
from contextlib import suppress

import pytest

from faviconcrawl.core.causes import Cause
from faviconcrawl.core.single_flight import SingleFlight
from faviconcrawl.http.errors import FetchError
from faviconcrawl.http.flow import concurrency, throttle
from faviconcrawl.http.flow.retry_after import get_throttle_delay
from faviconcrawl.http.flow.table import LimitTable, create_table_file
from faviconcrawl.http.visit_context import FullQueue, VisitContext
from tests.support.simulation import (
    START_TIME,
    SimulatedProcess,
    get_time,
    make_response,
    run_simulated,
)


def serve_in_order(*results):
    """Return a server that gives these responses or errors, and then 200."""
    remaining = iter(results)

    async def serve(request):
        if isinstance(result := next(remaining, make_response()), Cause):
            raise FetchError(result, request.url, reason="a test")
        return result

    return serve


async def serve_in_one_second(request):
    await asyncio.sleep(1)
    return make_response()


async def time_out_on_https(request):
    if request.parts.scheme == "http":
        return make_response()
    await asyncio.sleep(10)
    raise FetchError(Cause.REQUEST_TIMEOUT, request.url, action="answer", seconds=10)


async def get_cause(fetching):
    with pytest.raises(FetchError) as raised:
        await fetching
    return raised.value.cause


@run_simulated
async def test_a_host_gets_at_most_its_limit_of_requests_at_once():
    process = SimulatedProcess(serve_in_one_second, per_host=3)
    await asyncio.gather(
        *(process.fetch_url() for _ in range(7)), process.fetch_url("https://b.test/")
    )
    assert process.sent_at == [0, 0, 0, 0, 1, 1, 1, 2]


@run_simulated
async def test_two_workers_share_one_limit_and_both_get_permits():
    with create_table_file(2) as file:
        workers = [
            SimulatedProcess(serve_in_one_second, LimitTable(file.fileno(), number), per_host=1)
            for number in (1, 2)
        ]
        await asyncio.gather(*(worker.fetch_url() for worker in workers for _ in range(4)))
    times = sorted(workers[0].sent_at + workers[1].sent_at)
    assert list(map(int, times)) == list(range(8))
    assert workers[1].sent_at[0] < workers[0].sent_at[-1]


@run_simulated
async def test_crawl_delay_separates_a_response_from_the_next_request():
    process = SimulatedProcess(serve_in_one_second)
    await asyncio.gather(*(process.fetch_url(crawl_delay=5) for _ in range(3)))
    assert process.sent_at == [0, 6, 12]


@pytest.mark.parametrize(
    ("results", "sent_at", "reason"),
    [
        ([make_response(500)] * 9, [0, 0.25, 0.75], "http_5xx"),
        ([make_response(429, retry_after=7)], [0, 7], "http_429"),
        ([Cause.CONNECTION_CLOSED], [0, 0.25], "connection_closed"),
        ([Cause.DNS_SERVFAIL] * 6, [0, 0.01, 0.03, 0.07, 0.15, 0.31, 0.63], "dns_servfail"),
    ],
)
@run_simulated
async def test_each_retry_has_a_backoff_a_stat_and_a_debug_line(caplog, results, sent_at, reason):
    caplog.set_level(logging.DEBUG, "faviconcrawl")
    process = SimulatedProcess(serve_in_order(*results))
    await process.fetch_url("https://a.test/icon?token=SECRET")
    retry_count = len(sent_at) - 1
    assert process.sent_at == sent_at
    assert process.stats == {
        "retry/count": retry_count,
        f"retry/reason_count/{reason}": retry_count,
    }
    lines = [line for line in caplog.messages if line.startswith("Retrying https://a.test/icon: ")]
    assert [line.endswith(reason) for line in lines] == [True] * retry_count


@pytest.mark.parametrize(
    "cause", [Cause.DNS_NXDOMAIN, Cause.REQUEST_TIMEOUT, Cause.CONNECTION_FAILED]
)
@run_simulated
async def test_other_failures_are_not_retried(cause):
    process = SimulatedProcess(serve_in_order(cause))
    assert (await get_cause(process.fetch_url()), process.sent_at) == (cause, [0])


@run_simulated
async def test_throttling_halves_the_limit_and_successes_raise_it_again():
    active_counts, active = [], set()

    async def serve(request):
        active.add(task := asyncio.current_task())
        active_counts.append(len(active))
        await asyncio.sleep(1)
        active.remove(task)
        return make_response(429 if get_time() <= START_TIME + 1 else 200)

    process = SimulatedProcess(serve, per_host=8, retry=False)
    await asyncio.gather(*(process.fetch_url() for _ in range(200)))
    assert max(active_counts[:8]) == 8
    assert max(active_counts[8:16]) == 4
    assert max(active_counts[-30:]) == 8


@run_simulated
async def test_a_long_retry_after_opens_the_breaker_until_it_has_passed():
    process = SimulatedProcess(serve_in_order(make_response(429, retry_after=3600)), retry=False)
    await process.fetch_url()
    await asyncio.sleep(3599)
    assert await get_cause(process.fetch_url("http://a.test/other")) is Cause.HTTP_429
    await asyncio.sleep(2)
    assert (await process.fetch_url()).ok
    assert process.sent_at == [0, 3601]


@run_simulated
async def test_two_minutes_of_throttling_open_the_breaker():
    process = SimulatedProcess(serve_in_order(*[make_response(503)] * 9999), retry=False)
    with pytest.raises(FetchError, match="suspended for 60 s"):
        for _ in range(9999):
            await process.fetch_url()
    assert 120 <= process.sent_at[-1] < 121


@run_simulated
async def test_six_visits_that_time_out_open_the_breaker_for_that_origin_only():
    process = SimulatedProcess(time_out_on_https)
    causes = [await get_cause(process.fetch_url()) for _ in range(7)]
    assert causes == [Cause.REQUEST_TIMEOUT] * 6 + [Cause.HOST_UNRESPONSIVE]
    assert (await process.fetch_url("http://a.test/")).ok
    await asyncio.sleep(19)
    assert await get_cause(process.fetch_url()) is Cause.HOST_UNRESPONSIVE
    await asyncio.sleep(2)
    assert await get_cause(process.fetch_url()) is Cause.REQUEST_TIMEOUT


@run_simulated
async def test_the_timeouts_of_one_visit_do_not_open_the_breaker():
    process = SimulatedProcess(time_out_on_https)
    visit = VisitContext(process.clock)
    causes = {await get_cause(process.fetch_url(visit=visit)) for _ in range(12)}
    assert causes == {Cause.REQUEST_TIMEOUT}


@run_simulated
async def test_the_end_of_our_outage_closes_a_breaker_that_timeouts_opened():
    process = SimulatedProcess(time_out_on_https)
    for _ in range(6):
        await get_cause(process.fetch_url())
    process.throttle.outage_ended_at = get_time()
    assert await get_cause(process.fetch_url()) is Cause.REQUEST_TIMEOUT


@run_simulated
async def test_a_visit_is_deferred_when_the_queue_is_full():
    process = SimulatedProcess(serve_in_one_second, per_host=1)

    async def visit_site():
        visit = await process.concurrency.start_visit()
        visit.is_deferrable, visit.task = True, asyncio.current_task()
        with suppress(asyncio.CancelledError):
            await process.fetch_url(visit=visit, crawl_delay=5)
        process.concurrency.finish_visit(visit)
        return visit.full_queue

    # One request is in flight, and four fit in a queue that is worth 20 s.
    assert (
        await asyncio.gather(*(visit_site() for _ in range(7)))
        == [None] * 5 + [FullQueue("a.test", 4)] * 2
    )


@run_simulated
async def test_a_visit_that_cannot_be_deferred_times_out_in_the_queue():
    process = SimulatedProcess(serve_in_one_second, per_host=1)
    fetches = (process.fetch_url() for _ in range(throttle.MAX_QUEUE_LENGTH))
    *_, last = await asyncio.gather(*fetches, return_exceptions=True)
    assert (last.cause, get_time() - START_TIME) == (Cause.QUEUE_TIMEOUT, pytest.approx(300, abs=1))


async def count_started_visits(controller):
    tasks = [asyncio.create_task(controller.start_visit()) for _ in range(400)]
    await asyncio.sleep(0.01)
    visits = [task.result() for task in tasks if task.done()]
    for task in tasks:
        task.cancel()
    await asyncio.sleep(0)
    for visit in visits:
        controller.finish_visit(visit)
    return len(visits)


@run_simulated
async def test_congestion_quarters_the_limit_of_a_process_and_an_outage_pauses_it(monkeypatch):
    monkeypatch.setattr(concurrency, "_fit_to_file_limit", lambda count: count)
    controller, counts = SimulatedProcess().concurrency, []
    for _ in range(5):
        counts.append(await count_started_visits(controller))
        controller.decrease_limit()
    assert (counts, controller.can_decrease) == ([320, 80, 20, 8, 8], False)
    controller.set_paused(True)
    assert await count_started_visits(controller) == 0
    controller.set_paused(False)
    assert await count_started_visits(controller) == 8


@run_simulated
async def test_a_blocked_visit_releases_its_permit():
    controller = SimulatedProcess(concurrency=1).concurrency
    blocked = asyncio.create_task((await controller.start_visit()).wait_blocked(asyncio.sleep(60)))
    await controller.start_visit()
    assert (get_time(), blocked.done()) == (START_TIME, False)


@run_simulated
async def test_the_watchdog_cancels_a_visit_that_is_idle_for_four_site_timeouts():
    visit = await SimulatedProcess(site_timeout=30).concurrency.start_visit()
    visit.task = asyncio.create_task(asyncio.sleep(3600))
    await asyncio.wait([visit.task])
    assert (visit.is_cancelled, round(get_time() - START_TIME)) == (True, 120)


@run_simulated
async def test_single_flight_passes_the_work_on_when_its_first_caller_is_cancelled():
    flight, starts = SingleFlight(), []

    async def work():
        starts.append(get_time() - START_TIME)
        await asyncio.sleep(10)
        return "result"

    first, *others = (asyncio.create_task(flight.run("key", work)) for _ in range(4))
    await asyncio.sleep(3)
    first.cancel()
    assert (await asyncio.gather(*others), starts) == (["result"] * 3, [0, 3])


@pytest.mark.parametrize("date", ["Sun Nov  6 08:49:37 1994", "Sun, 06 Nov 1994 08:49:37 GMT", "Sunday, 06-Nov-94 08:49:37 GMT"])  # fmt: skip
def test_every_retry_after_date_is_utc(monkeypatch, date):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EST5")
        patch.setattr(time, "time", lambda: 784111777 - 30)
        time.tzset()
        delay = get_throttle_delay(make_response(503, retry_after=date))
    time.tzset()
    assert delay == 30
