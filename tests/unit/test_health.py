"""Which runs are healthy, degraded or refused, on simulated visits."""

import json
import os
import random
import time

import pytest

from faviconcrawl.core.errors import OutageError
from faviconcrawl.core.options import Options
from faviconcrawl.runs.merging import merge_parts
from tests.support.commands import read_jsonl
from tests.support.runs import PORTAL, PORTAL_VISIT, Clock, sha, simulate_run

DOWN, FILTER_PAGE = {"status": "dns_error"}, {"title": "Blocked by policy"}


class SimulatedRuns:
    """Runs on one directory, a day apart, either directly or as two shards and a merge."""

    def __init__(self, directory, clock, is_sharded):
        self.output, self.clock = directory / "out", clock
        self.parts = [directory / f"part{number}" for number in (1, 2)] if is_sharded else []

    def run_crawl(self, sites, *, days=1, only=None, interceptor=None, **options):
        """Return the run's health."""
        self.clock.advance_days(days)
        arguments = {"only": only, "interceptor": interceptor}
        try:
            for number, part in enumerate(self.parts, 1):
                shard_options = options | {"allow_outage": True, "allow_shrink": True}
                simulate_run(part, sites, shard=f"{number}/2", **arguments, **shard_options)
            if self.parts:
                merge_parts(list(map(str, self.parts)), str(self.output), Options.parse(options))
            else:
                simulate_run(self.output, sites, **arguments, **options)
        except OutageError as error:
            self.message = str(error)
            return "refused"
        self.summary = json.loads((self.output / "summary.json").read_text())
        self.message = " ".join(self.summary["warnings"])
        assert (self.summary["health"] == "healthy") == (not self.message)
        return self.summary["health"]

    @property
    def rows(self):
        return read_jsonl(self.output / "report.jsonl")

    @property
    def icons(self):
        return [
            row["icon"] and (self.output / row["icon"]["path"]).read_text() for row in self.rows
        ]


@pytest.fixture(params=["crawl", "merge"])
def runs(request, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # fsync would dominate the run time.
    monkeypatch.setattr(os, "sync", lambda: None)
    monkeypatch.setattr(time, "time", clock := Clock(time.time()))
    return SimulatedRuns(tmp_path, clock, request.param == "merge")


def build_sites(count, **visit):
    return {f"d{index}.test": {"content": f"{index}"} | visit for index in range(count)}


def replace_first_visits(sites, count, visit):
    return sites | dict.fromkeys(list(sites)[:count], visit)


def test_ordinary_churn_of_a_large_list_gives_no_warning(runs):
    rng, sites = random.Random(1), build_sites(1000)
    sites |= {f"dead{index}.test": DOWN for index in range(140)}
    for night in range(12):
        for seed in rng.sample(sorted(sites), 20):
            del sites[seed]
        sites |= {
            f"new{night}-{index}.test": {"content": f"{night} {index}"} for index in range(20)
        }
        sites |= {seed: {"content": f"{seed} {night}"} for seed in rng.sample(sorted(sites), 30)}
        sites |= dict.fromkeys(rng.sample(sorted(sites), 10), DOWN)
        sites |= dict.fromkeys(rng.sample(sorted(sites), 3), {"content": "parked"})  # noqa: RUF024
        failing = {seed: rng.choice([DOWN, {}]) for seed in rng.sample(sorted(sites), 50)}
        assert runs.run_crawl(sites | failing) == "healthy", runs.message
        assert runs.run_crawl(sites | failing, days=0.1, only="failed") == "healthy", runs.message


@pytest.mark.parametrize("count", [1, 5, 19, 20])
@pytest.mark.parametrize("failure", [DOWN, FILTER_PAGE])
def test_total_failure_alerts_in_every_run_of_any_list(runs, count, failure):
    sites, failing = build_sites(count), replace_first_visits(build_sites(count), count, failure)
    assert runs.run_crawl(failing) == "degraded"
    assert runs.run_crawl(sites) == "healthy"
    expected = "refused" if count >= 20 else "degraded"
    assert [runs.run_crawl(failing) for _ in range(6)] == [expected] * 6


def test_total_failure_is_refused_again_after_one_was_allowed(runs):
    runs.run_crawl(sites := build_sites(30))
    assert runs.run_crawl(replace_first_visits(sites, 30, DOWN), allow_outage=True) == "degraded"
    assert runs.run_crawl(replace_first_visits(sites, 30, DOWN)) == "refused"
    assert "30 dns_servfail" in runs.message


def test_growing_outage_is_compared_with_the_last_healthy_run(runs):
    runs.run_crawl(sites := build_sites(100))
    assert runs.run_crawl(replace_first_visits(sites, 50, DOWN)) == "degraded"
    assert runs.summary["hosts"] == {
        "visited": 100,
        "failed": 50,
        "baseline": 100,
        "missing": 50,
        "changed": 0,
        "cause": {"dns_servfail": 50},
    }
    assert runs.run_crawl(replace_first_visits(sites, 50, DOWN), only="failed") == "degraded"
    assert runs.run_crawl(replace_first_visits(sites, 75, DOWN)) == "refused"
    assert "Only 25 of the 100 hosts" in runs.message
    assert runs.run_crawl(sites) == "healthy"


def test_outage_that_grows_by_a_few_per_cent_each_night_alerts(runs):
    results = [
        runs.run_crawl(replace_first_visits(build_sites(100), 6 * n, DOWN)) for n in range(8)
    ]
    assert results == ["healthy"] * 5 + ["degraded"] * 3


def test_filter_page_alerts_in_every_run_until_the_loss_is_confirmed(runs):
    runs.run_crawl(sites := build_sites(100))
    results = []
    for _ in range(5):
        health = runs.run_crawl(replace_first_visits(sites, 45, FILTER_PAGE))
        results.append((health, runs.rows[0]["change"], "one page everywhere" in runs.message))
    alerts = [("degraded", "stale", True)] * 3 + [("degraded", "lost", True)]
    assert results == [*alerts, ("healthy", "same", False)]


def test_many_hosts_that_fall_back_to_a_worse_icon_alert_before_it_replaces_theirs(runs):
    runs.run_crawl(sites := build_sites(100))
    for seed in list(sites)[:15]:
        sites[seed] = {"content": seed, "url": "/favicon.ico", "source": "favicon_ico", "side": 16}
    results = [(runs.run_crawl(sites), runs.rows[0]["change"]) for _ in range(5)]
    assert results == [("degraded", "stale")] * 3 + [("degraded", "changed"), ("healthy", "same")]


def test_lasting_loss_of_most_hosts_is_published_and_then_moves_the_baseline(runs):
    runs.run_crawl(sites := build_sites(40))
    failing = replace_first_visits(sites, 30, DOWN)
    assert [runs.run_crawl(failing) for _ in range(4)] == ["refused"] * 3 + ["degraded"]
    assert [runs.run_crawl(failing, days=8) for _ in range(5)] == ["degraded"] * 4 + ["healthy"]


def test_dead_host_with_most_of_the_seeds_counts_once(runs):
    seeds = [f"big.test/{index}" for index in range(30)]
    runs.run_crawl(build_sites(25) | {seed: {"content": seed} for seed in seeds})
    assert runs.run_crawl(build_sites(25) | dict.fromkeys(seeds, DOWN)) == "healthy"
    assert runs.summary["change"] == {"stale": 30, "same": 25}


def test_many_changed_icons_are_published_with_a_warning(runs):
    runs.run_crawl(sites := build_sites(30))
    assert runs.run_crawl({seed: {"content": f"junk {seed}"} for seed in sites}) == "degraded"
    assert "30 of 30 hosts changed their icon" in runs.message
    assert runs.summary["change"] == {"changed": 30}


def test_partial_run_in_which_every_visit_fails_alerts(runs):
    runs.run_crawl(sites := build_sites(200))
    assert runs.run_crawl(sites | {"new.test": DOWN}, only="new") == "degraded"
    assert runs.run_crawl(sites | {"new.test": DOWN}, only="failed") == "healthy"


def test_undetected_portal_of_a_first_run_does_not_outrank_the_sites_own_icons(runs):
    runs.run_crawl(dict.fromkeys(build_sites(5), PORTAL_VISIT))
    guesses = [(PORTAL_VISIT["url"], "common_path", "HTTP 404")]
    runs.run_crawl(
        build_sites(5, url="/favicon.ico", source="favicon_ico", side=16, others=guesses)
    )
    assert runs.icons == list("01234")


def test_shared_icon_whose_server_fails_is_kept(runs):
    runs.run_crawl(dict.fromkeys(build_sites(5), {"content": "shared"}))  # noqa: RUF024
    failures = [("/i.png", "icon", "HTTP 404")]
    runs.run_crawl(
        build_sites(5, url="/favicon.ico", source="favicon_ico", side=16, others=failures)
    )
    assert runs.icons == ["shared"] * 5


def test_icon_that_an_undetected_portal_replaced_returns_at_once(runs):
    shared = {"content": "own", "url": "/favicon.ico", "source": "favicon_ico", "side": 16}
    for visit in (shared, PORTAL_VISIT, shared):
        runs.run_crawl(dict.fromkeys(build_sites(5), visit))
    assert runs.icons == ["own"] * 5


def test_icon_that_proves_to_be_an_interceptors_is_dropped_at_once(runs):
    sites = build_sites(40) | {f"dead{index}.test": PORTAL_VISIT for index in range(60)}
    runs.run_crawl(sites)
    assert runs.run_crawl(sites, interceptor=PORTAL) == "degraded"
    assert runs.icons[40:] == [None] * 60
    assert runs.summary["cause"] == {"intercepted": 60}


def test_restored_list_gets_its_icons_back_while_the_sites_are_down(runs):
    runs.run_crawl(sites := build_sites(200), history_days=0, keep_runs=1)
    shorter = dict(list(sites.items())[:101])
    assert runs.run_crawl(shorter, history_days=0, keep_runs=1) == "degraded"
    assert "lacks 99 of 200 seeds" in runs.message
    assert runs.summary["change"] == {"same": 101, "removed": 99}
    for _ in range(3):
        assert runs.run_crawl(shorter, days=7, history_days=0, keep_runs=1) == "healthy"
        assert (runs.summary["change"], runs.summary["carried_over"]) == ({"same": 101}, 0)
    runs.run_crawl(sites | dict.fromkeys(list(sites)[150:], DOWN))
    assert runs.icons == [f"{index}" for index in range(200)]
    assert runs.summary["change"] == {"same": 101, "stale": 50, "new": 49}
    assert len(read_jsonl(runs.output / "history.jsonl")) == 99


@pytest.mark.parametrize("options", [{}, {"forget": "d2.test"}, {"stale_days": 0}])
def test_unlisted_site_expires_with_its_file(runs, options):
    runs.run_crawl(build_sites(3))
    for days in [1, 1] if options else [8, 8, 8, 8, 8, 8]:
        runs.run_crawl(build_sites(2), days=days, history_days=0, keep_runs=1, **options)
    runs.run_crawl(build_sites(2), history_days=0, keep_runs=1)
    assert not list(runs.output.glob(f"icons/*/{sha('2')}*"))
    runs.run_crawl(build_sites(2) | {"d2.test": DOWN})
    assert runs.icons == ["0", "1", None]


@pytest.mark.parametrize("offset_days", [365, 40, 9, -40, -365])
def test_one_run_with_a_wrong_clock_expires_nothing_early_or_late(runs, offset_days):
    sites = build_sites(30)
    runs.run_crawl(sites | {"unlisted.test": {"content": "unlisted"}})
    sites |= {"d0.test": {"content": "changed"}, "d1.test": {}, "d2.test": DOWN}
    runs.run_crawl(sites), runs.run_crawl(sites)
    sites |= {"d3.test": {"content": "changed too"}, "d4.test": {}}
    runs.run_crawl(sites, days=1 + offset_days)
    assert runs.summary["change"] == {"same": 26, "stale": 3, "changed": 1}

    days_by_event = {}
    for day in range(4, 36):
        runs.run_crawl(sites, days=1 - offset_days if day == 4 else 1)
        seeds = {line["seed"] for line in read_jsonl(runs.output / "history.jsonl")}
        for seed in {"d0.test", "d3.test"} - seeds:
            days_by_event.setdefault(f"{seed} expired", day)
        for row in runs.rows:
            if row["change"] == "lost":
                days_by_event[f"{row['seed']} lost"] = day
    expected = {"d1.test lost": 4, "d4.test lost": 6, "d2.test lost": 31, "d0.test expired": 31, "d3.test expired": 33}  # fmt: skip
    assert days_by_event.keys() == expected.keys()
    assert all(abs(days_by_event[event] - day) <= 1 for event, day in expected.items()), (
        days_by_event
    )
