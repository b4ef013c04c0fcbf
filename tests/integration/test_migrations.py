"""Directories of format 2 with stale icons, and each migration step.

tests/data/release-0.2.0-stale.tar.xz has that release's output for six sites, on Python 3.11, with
FAVICON_PNG_SIZES=16. `finished` and `shard` have three runs. Site 1 showed no icon in the last two.
In the last, site 0 changed its icon and site 2 answered 403. Site 4 never had an icon.
`unfinished` was killed in a fourth run, after site 3 had changed its icon and before site 5 answered.
"""

import sqlite3
import tarfile
import time
from contextlib import closing

import pytest

import faviconcrawl
from faviconcrawl.core.options import Options
from faviconcrawl.runs.merging import merge_parts
from faviconcrawl.storage import migrations
from faviconcrawl.storage.database import RunDatabase
from faviconcrawl.storage.directory import OutputDirectory
from faviconcrawl.storage.state import DATABASE_FORMAT
from tests.support.commands import ROOT, read_jsonl, snapshot
from tests.support.runs import Clock, simulate_run

SEEDS = [f"http://old{index}.test:18473/" for index in range(6)]


def extract_release(name, directory):
    with tarfile.open(ROOT / f"tests/data/release-{name}.tar.xz") as archive:
        archive.extractall(directory)
    return directory


@pytest.fixture
def released(tmp_path):
    return extract_release("0.2.0-stale", tmp_path)


def drop_cause(rows):
    return [{name: value for name, value in row.items() if name != "cause"} for row in rows]


@pytest.mark.parametrize(("release", "database_format"), [("0.1.0", 1), ("0.2.0-stale", 2)])
def test_each_step_keeps_every_site_and_leaves_its_source_unchanged(
    tmp_path, release, database_format
):
    assert len(migrations.MIGRATIONS) == DATABASE_FORMAT - 1
    directory = OutputDirectory(str(extract_release(release, tmp_path) / "finished"))
    run, before = directory.state.published, snapshot(directory.root)
    assert run.database_format == database_format
    path = migrations.migrate_database(directory.root / run.path, run, tmp_path, origins_only=False)
    assert snapshot(directory.root) == before
    with closing(RunDatabase(path)) as database:
        database.check_integrity()
        rows = [stored.payload.to_record().row for stored in database.iter_sites("1")]
    expected = read_jsonl(directory.root / "report.jsonl")
    assert [(row.seed, row.change, row.icon and row.icon.path) for row in rows] == [
        (row["seed"], row["change"], row["icon"] and row["icon"]["path"]) for row in expected
    ]


def test_a_partial_run_republishes_every_field_and_adds_a_cause(released):
    output = released / "finished"
    expected, history = read_jsonl(output / "report.jsonl"), (output / "history.jsonl").read_bytes()
    assert faviconcrawl.Dataset(output).lookup(SEEDS[2]).cause == "unknown"
    assert (
        simulate_run(output, dict.fromkeys(SEEDS), only="new", png_sizes="16", history_days=36500)
        == []
    )
    rows = read_jsonl(output / "report.jsonl")
    expected[0] |= {"change": "same", "previous_icon": None}
    assert drop_cause(rows) == expected
    assert [row["cause"] for row in rows] == [None, "unknown", "unknown", None, "unknown", None]
    assert (output / "history.jsonl").read_bytes() == history


def test_a_stale_icons_count_of_misses_continues(released, monkeypatch):
    output = released / "finished"
    monkeypatch.setattr(time, "time", Clock(time.time() + 4 * 86400))
    simulate_run(output, {seed: {} for seed in SEEDS})
    changes = [row["change"] for row in read_jsonl(output / "report.jsonl")]
    assert changes == ["stale", "lost", "stale", "stale", "same", "stale"]


def test_an_unfinished_run_is_resumed(released, web, dataset):
    dataset.output = released / "unfinished"
    settings = {"FAVICON_CA_FILE": "", "FAVICON_PNG_SIZES": 16, "FAVICON_RESUME_WITHIN": "36500d"}
    rows = dataset.list(*SEEDS).crawl(**settings)
    assert set(web.names.queries) == {"old5.test"}
    assert [(row["status"], row["change"]) for row in rows] == [
        ("ok", "same"),
        ("no_icon", "stale"),
        ("blocked", "stale"),
        ("ok", "changed"),
        ("no_icon", "same"),
        ("dns_error", "stale"),
    ]
    assert rows[2]["detail"].count("The last good icon is kept.") == 1
    assert all(dataset.read_file(row["icon"]["png"]["16"]) for row in rows if row["icon"])


def test_a_shard_is_merged_as_it_was_published(released):
    merge_parts([f"{released}/shard"], f"{released}/merged", Options(history_days=36500))
    rows = read_jsonl(released / "merged/report.jsonl")
    assert drop_cause(rows) == read_jsonl(released / "shard/report.jsonl")
    icons = filter(None, (row[name] for row in rows for name in ("icon", "previous_icon")))
    paths = [path for icon in icons for path in (icon["path"], icon["png"]["16"])]
    assert [(released / "merged" / path).exists() for path in paths] == [True] * 12


def test_a_damaged_database_of_format_2_is_rebuilt_from_its_report(released):
    output = released / "finished"
    expected = [
        row["icon"] and row["icon"]["sha256"] for row in read_jsonl(output / "report.jsonl")
    ]
    with closing(sqlite3.connect(next(output.glob("state/run-*")))) as database, database:
        database.execute("DELETE FROM rows")
    simulate_run(output, {seed: {"status": "dns_error"} for seed in SEEDS})
    assert [
        row["icon"] and row["icon"]["sha256"] for row in read_jsonl(output / "report.jsonl")
    ] == expected
