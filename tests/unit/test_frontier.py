"""The frontier and its delayed queue, in simulated time."""

import asyncio
import logging
from collections import Counter
from contextlib import closing
from types import SimpleNamespace

import pytest

from faviconcrawl.core.causes import Status
from faviconcrawl.core.records import Observation
from faviconcrawl.core.rows import Row
from faviconcrawl.core.visits import VisitState
from faviconcrawl.crawl.frontier import Frontier
from faviconcrawl.crawl.messages import DeferReason, VisitOutcome
from faviconcrawl.http.visit_context import FullQueue
from tests.support.simulation import START_TIME, get_time, run_simulated


def make_outcome(job, status="ok", detail=None, **fields):
    observation = Observation(Row(status=Status(status), detail=detail), VisitState())
    return VisitOutcome(job.site, observation, **fields)


async def crawl_seeds(seeds, visit_site, concurrency=1000):
    """Return each seed's row, and the stats."""
    rows, stats, permits = {}, Counter(), asyncio.Semaphore(concurrency)
    collector = SimpleNamespace(inc_value=lambda name: stats.update([name]))
    entries = [(position, seed, None, seed) for position, seed in enumerate(seeds)]

    async def run_job(job):
        if item := frontier.complete_job(await visit_site(job)):
            assert rows.setdefault(job.seed, item.observation.row) is item.observation.row
        permits.release()

    with closing(Frontier(entries, lambda _: None, {}, collector, get_time)) as frontier:
        async with asyncio.TaskGroup() as tasks:
            async for job in frontier:
                await permits.acquire()
                tasks.create_task(run_job(job))
    assert rows.keys() == set(seeds)
    return rows, stats


@pytest.mark.parametrize(("other_count", "expected_time"), [(100, 32), (0, 2)])
@run_simulated
async def test_a_second_visit_waits_thirty_seconds_unless_the_list_has_ended(
    caplog, other_count, expected_time
):
    caplog.set_level(logging.DEBUG, "faviconcrawl")
    times = []

    async def visit_site(job):
        if job.site == "flaky.test":
            times.append(get_time() - START_TIME)
        await asyncio.sleep(1)
        if job.site != "flaky.test" or job.is_second_visit:
            return make_outcome(job)
        return make_outcome(
            job, "timeout", defer_reason=DeferReason.TRANSIENT_FAILURE, retry_at=START_TIME + 2
        )

    seeds = ["flaky.test", *(f"site{index}.test" for index in range(other_count))]
    rows, stats = await crawl_seeds(seeds, visit_site, concurrency=1)
    assert (rows["flaky.test"].status, stats) == ("ok", {"favicons/deferred/transient_failure": 1})
    assert times[0] == 0
    assert expected_time <= times[1] <= expected_time + 2
    assert "Deferring flaky.test: transient_failure" in caplog.text


@pytest.mark.parametrize(
    ("first_status", "second_fields", "expected"),
    [
        ("ok", {"may_improve": True}, "first"),
        ("ok", {}, "second"),
        ("timeout", {"may_improve": True}, "second"),
        ("timeout", {"was_cancelled": True}, "first"),
    ],
)
@run_simulated
async def test_the_better_of_two_visits_is_kept(first_status, second_fields, expected):
    async def visit_site(job):
        if job.is_second_visit:
            return make_outcome(job, detail="second", **second_fields)
        return make_outcome(job, first_status, "first", defer_reason=DeferReason.TRANSIENT_FAILURE)

    rows, _ = await crawl_seeds(["a.test"], visit_site)
    assert rows["a.test"].detail == expected


@run_simulated
async def test_a_local_failure_is_repeated_at_once_and_counted():
    async def visit_site(job):
        is_failure = job.requeue_count < 3
        return (
            VisitOutcome(job.site, defer_reason=DeferReason.LOCAL_FAILURE)
            if is_failure
            else make_outcome(job)
        )

    _, stats = await crawl_seeds(["a.test"], visit_site)
    assert (stats, get_time()) == ({"favicons/deferred/local_failure": 3}, START_TIME)


@run_simulated
async def test_sites_return_to_a_full_queue_only_as_it_has_capacity():
    active, active_counts, finished = set(), [], []

    async def visit_site(job):
        if job.site.startswith("busy.test/"):
            if job.admitted_key != "busy.test":
                return VisitOutcome(
                    job.site, None, [], DeferReason.QUEUE_FULL, FullQueue("busy.test", 10)
                )
            active.add(job.site)
            active_counts.append(len(active))
            await asyncio.sleep(1)
            active.remove(job.site)
        finished.append(job.site)
        return make_outcome(job)

    seeds = [*(f"busy.test/{index}" for index in range(500)), "other.test"]
    _, stats = await crawl_seeds(seeds, visit_site, concurrency=50)
    assert (max(active_counts), finished[0], get_time() - START_TIME) == (
        10,
        "other.test",
        pytest.approx(50),
    )
    assert stats == {"favicons/deferred/queue_full": 500}
