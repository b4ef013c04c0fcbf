"""Directories written by release 0.1.0.

tests/data/release-0.1.0.tar.xz has its output for six sites, with FAVICON_PNG_SIZES=16. On the
second run site 0 changed its icon and site 1 was down: that is `finished`, and `shard1` with
`shard2`. `unfinished` was killed in a third run, in which site 2 showed no icon, site 3 had
changed its own, and site 5 had not responded yet.
"""

import json
import random
import sqlite3
import tarfile
from contextlib import closing

import pytest

from faviconcrawl.core.options import Options
from faviconcrawl.runs.merging import merge_parts as merge
from tests.support.commands import ROOT, read_jsonl, run, snapshot
from tests.support.images import png
from tests.support.published import decode_icon
from tests.support.runs import simulate_run

PORT = 18471  # It is part of the seeds.
OUTDATED_PNG = png(16, color="black")
RELEASED_SETTINGS = {
    "FAVICON_CA_FILE": "",
    "FAVICON_PNG_SIZES": 16,
    "FAVICON_RESUME_WITHIN": "36500d",
}


@pytest.fixture
def released(tmp_path):
    with tarfile.open(ROOT / "tests/data/release-0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def sites(web):
    """The archive's six sites, without icons."""
    address = f"127.0.{random.SystemRandom().randint(1, 250)}.9"
    try:
        first = web.site({}, "old0.test", tls=False, port=PORT, address=address)
    except OSError:
        pytest.skip("loopback has only one address here")
    web._shared_ports[address, False] = PORT
    return [first, *(web.site({}, f"old{n}.test", tls=False, address=address) for n in range(1, 6))]


def is_superset(actual, expected):
    """Return whether `actual` has every key and value of `expected`, recursively."""
    if isinstance(expected, dict):
        return all(is_superset(actual[key], value) for key, value in expected.items())
    return actual == expected


def test_finished_directory_is_migrated_and_keeps_its_icons(released, sites, dataset):
    dataset.output = released / "finished"
    before = dataset.rows
    process = run("faviconcrawl", "export", dataset.output, "--png", released / "png")
    assert (process.returncode, len(list((released / "png").glob("*.png")))) == (0, 6), (
        process.stderr
    )
    sites[4].routes["/favicon.ico"] = dataset.read_file(before[4]["icon"]["path"])
    sites[5].routes["/favicon.ico"] = png(99)
    pngs = [dataset.output / row["icon"]["png"]["16"] for row in before[:5]]
    for file in pngs:
        file.write_bytes(OUTDATED_PNG)
    rows = dataset.crawl(**RELEASED_SETTINGS)
    assert [row["change"] for row in rows] == ["stale"] * 4 + ["same", "changed"]
    assert OUTDATED_PNG not in [file.read_bytes() for file in pngs]
    for row in before[:5]:  # The color and phash are recomputed for fetched and stale icons.
        current = decode_icon(dataset.read_file(row["icon"]["path"]))
        row["icon"] |= {
            "color": current.color,
            "phash": current.phash,
            "legible_on": current.legible_on,
        }
    assert rows[4]["icon"]["phash"] == before[4]["icon"]["phash"]
    assert all(is_superset(rows[n]["icon"], before[n]["icon"]) for n in range(4))
    assert rows[5]["previous_icon"]["sha256"] == before[5]["icon"]["sha256"]
    assert (dataset.summary["row_format"], dataset.summary["previous"]["icons"]) == (3, 6)
    assert ("WARNING" in dataset.log, len(list(dataset.output.glob("state/run-*")))) == (False, 2)


def test_an_unfinished_run_keeps_its_rows(released, sites, dataset):
    dataset.output = released / "unfinished"
    rows = dataset.crawl(**RELEASED_SETTINGS)
    assert [bool(site.requests) for site in sites] == [False] * 5 + [True], dataset.log
    assert [row["change"] for row in rows] == ["same", "stale", "stale", "changed", "same", "stale"]
    assert all(dataset.read_file(row["icon"]["png"]["16"]) for row in rows)


@pytest.mark.parametrize("output", ["new", "finished"])
def test_released_shards_are_merged_without_being_modified(released, output):
    before, rows = snapshot(released / "shard1"), read_jsonl(released / "finished/report.jsonl")
    process = run(
        "faviconcrawl",
        "merge",
        released / "shard1",
        released / "shard2",
        "--output",
        released / output,
    )
    assert process.returncode == 0, process.stderr
    merged = read_jsonl(released / output / "report.jsonl")
    for row in rows:
        del row["checked_at"], row["icon"]["fetched_at"]
    rows[0]["change"] = "changed" if output == "new" else "same"
    assert [is_superset(*pair) for pair in zip(merged, rows, strict=True)] == [True] * 6
    assert all((released / output / row["icon"]["path"]).exists() for row in merged)
    assert json.loads((released / output / "summary.json").read_text())["row_format"] == 3
    assert snapshot(released / "shard1") == before


def test_merge_replaces_outdated_pngs_with_rerendered_ones(released):
    paths = [row["icon"]["png"]["16"] for row in read_jsonl(released / "finished/report.jsonl")]
    expected = [(released / "finished" / path).read_bytes() for path in paths]
    for path in paths:
        (released / "finished" / path).write_bytes(OUTDATED_PNG)
    merge(
        [str(released / "shard1"), str(released / "shard2")], str(released / "finished"), Options()
    )
    assert [(released / "finished" / path).read_bytes() for path in paths] == expected


def test_seeds_whose_site_key_changed_keep_their_icons(released):
    """Release 0.1.0 ignored the case of a bare host's query and did not ignore its fragment."""
    seeds = ["a.test?id=A", "a.test?id=a", "b.test?id=1#x", "b.test?id=1#y"]
    [database_path] = (released / "finished").glob("state/run-*.sqlite")
    with closing(sqlite3.connect(database_path)) as database, database:
        entries = database.execute("SELECT position, site FROM entries LIMIT 4").fetchall()
        entries[1] = (entries[1][0], entries[0][1])
        for seed, (position, site) in zip(seeds, entries, strict=True):
            update = "UPDATE entries SET seed = ?, site = ? WHERE position = ?"
            database.execute(update, (seed, site, position))
    seeds = [seed.partition("#")[0] for seed in seeds[:3]]
    simulate_run(released / "finished", {seed: {"status": "dns_error"} for seed in seeds})
    rows = read_jsonl(released / "finished/report.jsonl")
    assert [(row["seed"], row["change"]) for row in rows] == [(seed, "stale") for seed in seeds]
