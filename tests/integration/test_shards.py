"""Shards, and merging their outputs."""

import json
import shutil
import time

import pytest

from faviconcrawl.core.errors import CrawlError, OutageError
from faviconcrawl.core.options import Options
from faviconcrawl.runs import merging
from tests.support.commands import Dataset, read_jsonl, snapshot
from tests.support.runs import Clock, simulate_run
from tests.support.shards import crawl_shards, run_merge


def test_inconsistent_parts_are_reported_and_nothing_is_written(web, tmp_path):
    seeds, output = [f"gone{n}.test" for n in range(9)], tmp_path / "merged"
    one, two = (part.output for part in crawl_shards(web, tmp_path, seeds, 2))
    other = Dataset(web, tmp_path / "other").list(*seeds[1:])
    other.crawl("-a", "shard=2/2", FAVICON_SIZE=16)
    unfinished = shutil.copytree(two, tmp_path / "unfinished")
    state = json.loads((unfinished / "state/ledger.json").read_text())
    (unfinished / "state/ledger.json").write_text(
        json.dumps(state | {"unfinished": state["published"]})
    )
    before = snapshot(tmp_path)
    for parts, causes in [
        ([one], ["Missing shards: 2/2"]),
        ([one, two, two], [f"{two} (shard 2/2) is repeated"]),
        ([one, unfinished], [f"{unfinished} (shard 2/2) is unfinished"]),
        ([one, other.output], [f"{other.output} (shard 2/2) differs", "its list", "its settings"]),
        ([one, tmp_path / "none"], ["none holds no finished run"]),
    ]:
        process = run_merge(output, *parts)
        assert process.returncode == 2
        assert all(cause in process.stderr for cause in causes), process.stderr
    assert (snapshot(tmp_path), output.exists()) == (before, False)


def test_a_shard_without_seeds_still_merges(web, tmp_path):
    seeds = ["gone.test"]
    parts = crawl_shards(web, tmp_path, seeds, 2)
    assert sorted(len(part.rows) for part in parts) == [0, 1]
    assert run_merge(tmp_path / "merged", *(part.output for part in parts)).returncode == 0
    assert [row["seed"] for row in read_jsonl(tmp_path / "merged/report.jsonl")] == seeds


def test_first_merge_detects_a_portal_below_each_shards_threshold(tmp_path):
    sites, output = {f"d{n}.test": {"content": f"{n}"} for n in range(24)}, tmp_path / "merged"
    parts = [tmp_path / name for name in "123"]
    for current_sites in (sites, {site: {"content": "portal"} for site in sites}):
        for part in parts:
            simulate_run(part, current_sites, shard=f"{part.name}/3")
    for _ in range(2):
        merging.merge_parts(list(map(str, parts)), str(output), Options())
        rows = read_jsonl(output / "report.jsonl")
        actual = [(row["change"], (output / row["icon"]["path"]).read_text()) for row in rows]
        assert actual == [("stale", f"{n}") for n in range(24)]
    assert read_jsonl(output / "history.jsonl") == []

    for file in parts[0].glob("state/run-*"):
        file.write_bytes(b"")
    process = run_merge(output, *parts)
    assert (process.returncode, "(shard 1/3) is damaged" in process.stderr) == (2, True)


def read_merged_run(output):
    icons = [
        (output / row["icon"]["path"]).read_text() for row in read_jsonl(output / "report.jsonl")
    ]
    return set(icons), " ".join(json.loads((output / "summary.json").read_text())["warnings"])


@pytest.mark.parametrize("was_merged", [True, False])
def test_merge_names_the_shards_that_were_refused(tmp_path, was_merged):
    sites, output = {f"d{n}.test": {"content": "a"} for n in range(60)}, tmp_path / "merged"
    parts = [tmp_path / name for name in "12"]
    for part in parts:
        simulate_run(part, sites, shard=f"{part.name}/2")
    if was_merged:
        assert run_merge(output, *parts).returncode == 0
    for part in parts:
        with pytest.raises(OutageError):
            simulate_run(
                part, {site: {"status": "timeout"} for site in sites}, shard=f"{part.name}/2"
            )
    process = run_merge(output, *parts)
    assert process.returncode == 0
    for part in parts:
        text = f"{part} (shard {part.name}/2), which was refused"
        assert text in read_merged_run(output)[1]
        assert text in process.stderr


@pytest.mark.parametrize("clock_error_days", [0, 365, -365])
@pytest.mark.parametrize("is_same_directory", [True, False])
def test_older_part_reverts_no_icon(tmp_path, monkeypatch, is_same_directory, clock_error_days):
    """The older part's run may have had a wrong clock."""
    monkeypatch.setattr(time, "time", clock := Clock(time.time() + clock_error_days * 86400))
    old, new, output = (tmp_path / name for name in ("old", "new", "merged"))
    simulate_run(old, {"a.test": {"content": "old"}}, shard="1/1")
    merging.merge_parts([str(old)], str(output), Options())
    if is_same_directory:
        shutil.copytree(old, new)
    clock.advance_days(1 - clock_error_days)
    simulate_run(new, {"a.test": {"content": "new"}}, shard="1/1")
    merging.merge_parts([str(new)], str(output), Options())
    assert read_merged_run(output) == ({"new"}, "")
    merging.merge_parts([str(old)], str(output), Options())
    icons, warnings = read_merged_run(output)
    assert (icons, f"{old} (shard 1/1)" in warnings) == ({"new"}, True)


@pytest.mark.parametrize("scenario", ["nothing", "a partial run", "a clock that was ahead"])
def test_corrupt_file_in_a_part_fails_the_merge(tmp_path, monkeypatch, scenario):
    sites, part = {f"d{n}.test": {"content": f"{n}"} for n in range(3)}, tmp_path / "part"
    with monkeypatch.context() as clock:
        if "clock" in scenario:
            clock.setattr(time, "time", Clock(time.time() + 86400))
        simulate_run(part, sites, shard="1/1")
    merging.merge_parts([str(part)], str(merged := tmp_path / "merged"), Options())
    time.sleep(0.02)  # File mtimes have a coarser resolution than time.time.
    file = next(part.glob("icons/*/*"))
    (merged / file.relative_to(part)).unlink()
    file.write_text("damaged")
    if "partial" in scenario:
        simulate_run(part, sites, shard="1/1", only="new")
    with pytest.raises(CrawlError, match="missing or damaged"):
        merging.merge_parts([str(part)], str(merged), Options())
