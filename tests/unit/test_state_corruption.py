"""After any corruption of state/, the next simulated run keeps every icon."""

import os
import random
import shutil
import sqlite3

import pytest

from faviconcrawl.runs.finishing import RunFinisher
from tests.support.commands import read_jsonl
from tests.support.corruption import CORRUPTIONS, DATABASE, POINTER, flip_bit, make_file_rewriter
from tests.support.runs import sha, simulate_run

SITES = {f"d{n}.test": {"content": f"icon {n}"} for n in range(12)}
FAILING_SITES = dict.fromkeys(SITES, {"status": "dns_error"})  # noqa: RUF024


@pytest.mark.parametrize("pattern", [DATABASE, POINTER])
@pytest.mark.parametrize("is_unfinished", [False, True])
def test_flipped_bit_in_state_loses_no_icon(tmp_path, monkeypatch, pattern, is_unfinished):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # fsync would dominate the run time.
    rng, intact = random.Random(1), tmp_path / "whole"
    simulate_run(intact, SITES)
    published = set(intact.glob(DATABASE))
    if is_unfinished:
        simulate_run(intact, FAILING_SITES, stop_after=8)
    [file] = set(intact.glob(pattern)) - (published if is_unfinished else set())
    data = file.read_bytes()
    # Skip the version fields: a higher version means a newer release, not corruption.
    start = data.index(b'"published"') if pattern == POINTER else 0
    for offset in rng.sample(
        [offset for offset in range(start, len(data)) if data[offset] not in b"\0 "], 12
    ):
        output = shutil.copytree(intact, tmp_path / str(offset))
        (output / "state" / file.name).write_bytes(flip_bit(data, offset))
        simulate_run(output, FAILING_SITES)
        rows = read_jsonl(output / "report.jsonl")
        assert [(row["seed"], row["status"], row["icon"]["sha256"]) for row in rows] == [
            (seed, "dns_error", sha(site["content"])) for seed, site in SITES.items()
        ]


@pytest.mark.parametrize("is_first_run", [True, False])
def test_reports_of_a_discarded_run_are_the_next_runs_baseline(tmp_path, monkeypatch, is_first_run):
    if not is_first_run:
        simulate_run(tmp_path, FAILING_SITES)
    with monkeypatch.context() as crash:
        crash.setattr(RunFinisher, "finish_run", lambda run: None)
        simulate_run(tmp_path, SITES)
    simulate_run(tmp_path, FAILING_SITES | {"new.test": {}})
    rows = read_jsonl(tmp_path / "report.jsonl")
    assert [row["change"] for row in rows] == ["stale"] * 12 + ["new"]
    assert all((tmp_path / row["icon"]["path"]).exists() for row in rows[:12])


def test_corrupt_report_line_loses_only_its_row(tmp_path):
    simulate_run(tmp_path, SITES)
    shutil.rmtree(tmp_path / "state")
    (tmp_path / "summary.json").unlink()
    make_file_rewriter("report.jsonl", lambda data: data[:-50])(tmp_path)
    simulate_run(tmp_path, FAILING_SITES)
    changes = [row["change"] for row in read_jsonl(tmp_path / "report.jsonl")]
    assert changes == ["stale"] * 11 + ["new"]


def test_icon_files_are_synced_before_the_report_is_published(tmp_path, monkeypatch):
    synced = set()

    def record_sync(descriptor):
        if not (tmp_path / "report.jsonl").exists():
            synced.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", record_sync)
    simulate_run(tmp_path, SITES)
    inodes = {path.stat().st_ino for path in tmp_path.glob("icons/**/*")}
    assert len(inodes) > len(SITES)
    assert inodes <= synced


def test_remote_directory_recovers_from_corruption(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    output = tmp_path / "out"
    simulate_run(output.as_uri(), SITES)
    for name in ("bit flipped", "pointer deleted", "state deleted"):
        shutil.rmtree(tmp_path / "cache")
        CORRUPTIONS[name](output)
        simulate_run(output.as_uri(), FAILING_SITES, keep_runs=1)
        assert {row["change"] for row in read_jsonl(output / "report.jsonl")} == {"stale"}
        assert len(list(output.glob(DATABASE))) == 1


def test_run_succeeds_with_a_sqlite_limit_of_999_variables(tmp_path, monkeypatch):
    def connect_with_limit(*arguments, connect=sqlite3.connect, **options):
        database = connect(*arguments, **options)
        database.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        return database

    monkeypatch.setattr(sqlite3, "connect", connect_with_limit)
    simulate_run(tmp_path, {f"d{n}.test": {} for n in range(1100)})
    assert len(read_jsonl(tmp_path / "report.jsonl")) == 1100
