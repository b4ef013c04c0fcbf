"""Rows are derived from observations at publish, in the same way for every kind of run."""

import os
import random
import sqlite3
import time
from contextlib import closing

import pytest

import faviconcrawl
from faviconcrawl.core import processes
from faviconcrawl.core.options import Options
from faviconcrawl.reports import writer
from faviconcrawl.runs import derivation
from faviconcrawl.runs.finishing import RunFinisher
from faviconcrawl.runs.merging import merge_parts
from tests.support.commands import read_jsonl, strip_timestamps
from tests.support.images import png
from tests.support.runs import Clock, simulate_run
from tests.support.web import Response


@pytest.mark.parametrize("seed", range(2))
def test_the_sql_shortcuts_and_a_merge_give_what_reconcile_gives(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(time, "time", clock := Clock(time.time()))
    rng, changes = random.Random(seed), set()
    for run_index in range(10):
        clock.advance_days(rng.choice([1, 2, 20]))
        sites = {}
        for index in range(60):
            own_icon = {"content": f"icon {index}"}
            visits = [{}, {"status": "dns_error"}, {"content": f"{index} {run_index}"}, own_icon | {"failed": ["/x"], "detail": "x"}]  # fmt: skip
            if rng.random() < 0.95:
                sites[f"d{index}.test"] = (
                    rng.choice(visits) if rng.random() < index / 70 else own_icon
                )
        if run_index % 4 == 3:
            sites |= dict.fromkeys(rng.sample(sorted(sites), 40), {"content": "portal"})  # noqa: RUF024
        simulate_run(tmp_path / "fast", sites, allow_outage=True)
        with monkeypatch.context() as patch:
            patch.setattr(derivation, "SHORTCUTS", ())
            simulate_run(tmp_path / "plain", sites, allow_outage=True)
        for number in (1, 2):
            simulate_run(tmp_path / f"part{number}", sites, shard=f"{number}/2", allow_outage=True)
        parts = [f"{tmp_path}/part{number}" for number in (1, 2)]
        merge_parts(parts, f"{tmp_path}/merged", Options(allow_outage=True))
        for name in ("report.jsonl", "changes.jsonl", "history.jsonl"):
            expected = read_jsonl(tmp_path / "plain" / name)
            assert read_jsonl(tmp_path / "fast" / name) == expected
            assert read_jsonl(tmp_path / "merged" / name) == expected
        changes |= {row["change"] for row in read_jsonl(tmp_path / "plain/changes.jsonl")}
    assert changes >= {"new", "changed", "stale", "removed"}


def test_a_first_merge_publishes_what_its_shard_published(tmp_path):
    sites = {f"d{index}.test": {"content": f"{index}"} for index in range(5)}
    simulate_run(tmp_path / "part", sites, shard="1/1")
    del sites["d4.test"]
    sites |= {"d0.test": {"content": "other"}, "d1.test": {}, "new.test": {"content": "new"}}
    simulate_run(tmp_path / "part", sites, shard="1/1")
    merge_parts([f"{tmp_path}/part"], f"{tmp_path}/merged", Options())
    for name in ("report.jsonl", "changes.jsonl"):
        rows = read_jsonl(tmp_path / "merged" / name)
        assert strip_timestamps(rows) == strip_timestamps(read_jsonl(tmp_path / "part" / name))
        assert all((tmp_path / "merged" / row["icon"]["path"]).exists() for row in rows)
    assert [row["change"] for row in rows] == ["changed", "stale", "new", "removed"]


def test_a_merge_keeps_a_stale_icon_that_only_the_shard_has_seen(tmp_path):
    part, merged, sites = tmp_path / "part", tmp_path / "merged", {"a.test": {"content": "a"}}
    simulate_run(part, sites, shard="1/1")
    merge_parts([str(part)], str(merged), Options())
    for visit in ({"content": "b"}, {"status": "dns_error"}):
        simulate_run(part, sites | {"b.test": visit}, shard="1/1")
    merge_parts([str(part)], str(merged), Options())
    row = read_jsonl(merged / "report.jsonl")[1]
    assert (row["change"], (merged / row["icon"]["path"]).read_text()) == ("stale", "b")


def test_every_row_of_a_partial_run_has_that_runs_renditions(web, dataset):
    sites = [web.site({"/favicon.ico": png(64 + index)}) for index in range(3)]
    dataset.list(*sites[:2]).crawl(FAVICON_PNG_SIZES=16, FAVICON_DATA_URI=True)
    sites[1].routes["*"] = sites[1].routes["/favicon.ico"] = Response(status=403)
    only = f"only=new,{sites[1].url}"
    rows = dataset.list(*sites).crawl("-a", only, FAVICON_PNG_SIZES=32, FAVICON_THEMES="dark")
    assert [row["change"] for row in rows] == ["same", "stale", "new"]
    for icon in (row["icon"] for row in rows):
        assert (list(icon["png"]), list(icon["png_dark"]), icon["data_uri"]) == (
            ["32"],
            ["32"],
            None,
        )
        stored = dataset.read_file(icon["png"]["32"])
        assert stored.startswith(b"\x89PNG")


def test_the_version_changes_with_each_publish_of_the_same_rows(tmp_path):
    sites, versions, reports = {"a.test": {"content": "a"}}, set(), set()
    simulate_run(tmp_path, sites)
    with faviconcrawl.Dataset(tmp_path) as dataset:
        for _ in range(3):
            simulate_run(tmp_path, sites, only="new")
            versions.add(dataset.version)
            reports.add((tmp_path / "report.jsonl").read_bytes())
    assert (len(versions), len(reports)) == (3, 1)


def test_a_child_process_writes_the_same_secondary_reports(tmp_path, monkeypatch):
    sites = {f"d{index}.test": {"content": f"{index}"} for index in range(300)}
    simulate_run(tmp_path, sites)
    simulate_run(tmp_path, sites | {"d7.test": {"content": "other"}})

    def republish_reports():
        simulate_run(tmp_path, sites, only="new")
        with closing(sqlite3.connect(tmp_path / "lookup.sqlite")) as index:
            dump = [line for line in index.iterdump() if not line.startswith('INSERT INTO "run"')]
        return (tmp_path / "report.csv").read_bytes(), dump

    expected = republish_reports()
    monkeypatch.setattr(writer, "MIN_ROWS_FOR_CHILD", 1)
    monkeypatch.setattr(writer, "count_cores", lambda: 2)
    assert republish_reports() == expected

    def start_failing_child(module, start_child=processes.start_child):
        (tmp_path / "state/tmp/report.csv").mkdir()
        return start_child(module)

    monkeypatch.setattr(processes, "start_child", start_failing_child)
    with pytest.raises(OSError, match="Is a directory"):
        republish_reports()
    assert (tmp_path / "report.csv").read_bytes() == expected[0]


def test_a_merge_that_missed_a_visit_gets_the_shards_current_renditions(web, dataset, tmp_path):
    sites, merged = (
        [web.site({"/favicon.ico": png(64 + index)}) for index in range(2)],
        tmp_path / "merged",
    )
    dataset.list(sites[0]).crawl("-a", "shard=1/1", FAVICON_PNG_SIZES=16)
    merge_parts([str(dataset.output)], str(merged), Options())
    for size in (16, 32):
        dataset.list(*sites).crawl("-a", "shard=1/1", "-a", "only=new", FAVICON_PNG_SIZES=size)
    merge_parts([str(dataset.output)], str(merged), Options())
    icons = [row["icon"] for row in read_jsonl(merged / "report.jsonl")]
    assert [(list(icon["png"]), (merged / icon["png"]["32"]).exists()) for icon in icons] == [
        (["32"], True)
    ] * 2


def test_visible_reports_count_although_their_runs_database_is_lost(tmp_path, monkeypatch):
    simulate_run(tmp_path, {"a.test": {}})
    [published] = tmp_path.glob("state/run-*")
    with monkeypatch.context() as crash:
        crash.setattr(RunFinisher, "finish_run", lambda run: None)
        simulate_run(tmp_path, {"a.test": {"content": "icon"}})
    for file in set(tmp_path.glob("state/run-*")) - {published}:
        file.write_bytes(b"torn" * 9000)
    simulate_run(tmp_path, {"a.test": {"status": "dns_error"}})
    [row] = read_jsonl(tmp_path / "report.jsonl")
    assert (row["change"], (tmp_path / row["icon"]["path"]).read_text()) == ("stale", "icon")
