"""History expiry and partial runs, on simulated visits."""

import time

import pytest

from faviconcrawl.core.errors import InputError
from faviconcrawl.core.options import Options
from faviconcrawl.runs.merging import merge_parts as merge
from tests.support.commands import read_jsonl
from tests.support.runs import Clock, sha, simulate_run


def test_history_and_its_files_expire_after_history_days(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "time", clock := Clock(time.time()))

    def run_after_days(days, content):
        clock.advance_days(days)
        simulate_run(tmp_path, {"a.test": {"content": content}}, history_days=10, keep_runs=1)
        history = [event["icon"]["sha256"] for event in read_jsonl(tmp_path / "history.jsonl")]
        return history, sorted(file.read_text() for file in tmp_path.glob("icons/*/*"))

    run_after_days(0, "a"), run_after_days(1, "b"), run_after_days(1, "c")
    for _ in range(4):
        assert run_after_days(2, "c") == ([sha("b"), sha("c")], ["a", "b", "c"])
    assert run_after_days(1.5, "c") == ([sha("c")], ["b", "c"])
    assert run_after_days(1, "c") == ([], ["c"])


@pytest.mark.parametrize(("idle_hours", "visit_count"), [(0.2, 1), (20.1, 3)])
def test_resume_counts_from_the_last_activity(tmp_path, monkeypatch, idle_hours, visit_count):
    monkeypatch.setattr(time, "time", clock := Clock(time.time()))

    class SlowSites(dict):
        def __getitem__(self, seed):
            clock.advance_days(10 / 24)
            return {"content": seed}

    sites = {f"d{n}.test": {"content": f"{n}"} for n in range(3)}
    simulate_run(tmp_path, SlowSites(sites), stop_after=2)
    clock.advance_days(idle_hours / 24)
    assert len(simulate_run(tmp_path, sites)) == visit_count


def test_run_that_is_stopped_regularly_finishes_although_sites_fail(tmp_path):
    sites = {f"d{n}.test": {"status": "dns_error"} for n in range(6)}
    attempts = [simulate_run(tmp_path, sites, stop_after=2) for _ in range(9)]
    assert attempts[0] == attempts[3] != attempts[4]
    assert len(read_jsonl(tmp_path / "report.jsonl")) == 6


def test_time_limit_orders_sites_by_run_and_not_by_clock(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "time", clock := Clock(time.time() + 365 * 86400))
    simulate_run(tmp_path, sites := {"a.test": {}, "b.test": {}})
    clock.advance_days(-365)
    simulate_run(tmp_path, sites, only="a.test")
    # `simulate_run` visits the pending sites in reverse.
    assert simulate_run(tmp_path, sites, time_limit=60) == ["a.test", "b.test"]


def test_partial_run_in_shards_visits_only_the_selected_sites(tmp_path):
    sites, parts = (
        {f"d{n}.test": {"content": f"{n}"} for n in range(8)},
        [f"{tmp_path}/{n}" for n in (1, 2)],
    )

    def run_shards(only):
        visited = [
            seed
            for n, part in enumerate(parts, 1)
            for seed in simulate_run(part, sites, shard=f"{n}/2", only=only)
        ]
        merge(parts, str(tmp_path / "out"), Options())
        return sorted(visited), [row["change"] for row in read_jsonl(tmp_path / "out/report.jsonl")]

    run_shards(None)
    sites |= {"d0.test": {"content": "other"}, "d1.test": {}, "new.test": {"content": "new"}}
    assert run_shards("d0.test, d1.test") == (
        ["d0.test", "d1.test"],
        ["changed", "stale", *["same"] * 6, "new"],
    )
    assert run_shards("new") == (["new.test"], ["same", "stale", *["same"] * 6, "new"])
    assert run_shards("failed")[0] == ["d1.test"]
    with pytest.raises(InputError, match="not in the list"):
        run_shards("typo.test")
