"""`scrapy crawl favicons`: worker counts, invalid input and progress output."""

import os
import pty
import re
import shutil
import subprocess
import termios
from contextlib import suppress

import pytest

from tests.support.commands import (
    BIN,
    ROOT,
    environment,
    read_jsonl,
    snapshot,
    strip_timestamps,
)
from tests.support.images import png
from tests.support.sample_sites import BASIC_ROUTES, list_mixed_seeds
from tests.support.web import Response, page

COPY_PIPELINE = {"tests.support.plugins.CopyPipeline": 300}


@pytest.fixture
def mixed_dataset(web, dataset):
    return list_mixed_seeds(web, dataset)


def test_worker_count_does_not_affect_rows_feeds_or_stats(mixed_dataset, tmp_path):
    results = []
    for workers in (1, 3):
        mixed_dataset.output, copy, feed = (
            tmp_path / f"{name}{workers}.jsonl" for name in ("out", "copy", "feed")
        )
        rows = mixed_dataset.crawl(
            "-O",
            feed,
            "-L",
            "INFO",
            FAVICON_WORKERS=workers,
            ITEM_PIPELINES=COPY_PIPELINE,
            COPY_TO=copy,
        )
        for row in rows:  # `shared_by` is computed after the last row.
            (row["icon"] or {}).pop("shared_by", None)
        for path in (copy, feed):
            streamed = {row["seed"]: row for row in read_jsonl(path)}
            assert len(read_jsonl(path)) == len(rows)
            assert all(streamed[row["seed"]]["candidates"] == row["candidates"] for row in rows)
        assert {row["extra"] for row in read_jsonl(feed)} == {"added"}
        stats = dict(
            re.findall(
                r"'(item_scraped_count|favicons/\S+|downloader/response_status_count/200)': (\d+)",
                mixed_dataset.log,
            )
        )
        results.append(
            (strip_timestamps(rows), stats["item_scraped_count"], stats["favicons/status/ok"])
        )
        assert int(stats["downloader/response_status_count/200"]) == 9
    assert results[0] == results[1]


def test_invalid_input_prints_one_line_and_modifies_no_file(web, dataset, tmp_path):
    dataset.list(web.site(BASIC_ROUTES)).crawl()
    (feed := tmp_path / "feed.jsonl").write_text("existing")
    (tmp_path / "empty.txt").write_text("# nothing\n")
    read_published_files = lambda: {
        path: data for path, data in snapshot(dataset.output).items() if "/tmp/next" not in path
    }
    before = read_published_files()
    for arguments, cause in [
        (["-a", "seeds=missing.txt"], "missing.txt does not exist"),
        (["-a", f"seeds={tmp_path}/empty.txt"], "no entries"),
        (["-s", "FAVICON_SZIE=64"], "Did you mean FAVICON_SIZE?"),
        (["-s", "CONCURRENT_REQUESTS=many"], "CONCURRENT_REQUESTS=many is not valid"),
        (["-s", f"FAVICON_CA_FILE={feed}"], "holds no certificate"),
        (["-s", "JOBDIR=job"], "JOBDIR is not supported"),
        (["-a", "limt=1"], "-a limt is not known"),
        (["-a", f"output={feed}/out"], "Cannot use the output directory"),
        (["-O", f"{feed}/feed.csv"], "Cannot write the feed"),
    ]:
        assert cause in dataset.crawl_expecting_error("-O", feed, *arguments)
    assert (read_published_files(), feed.read_text()) == (before, "existing")


def test_progress_is_a_bar_on_a_terminal_and_lines_elsewhere(web, dataset):
    dataset.list(web.site(BASIC_ROUTES), web.site({"/": Response(page(), delay=2)})).crawl(
        LOGSTATS_INTERVAL=0.2
    )
    assert re.search(r"INFO: 1 of 2 done, 1 found, .*sites/s, .* left", dataset.log)

    master_fd, slave_fd = pty.openpty()
    termios.tcsetwinsize(slave_fd, (24, 100))
    program, *arguments = dataset.command()
    terminal_output = b""
    with (
        subprocess.Popen([BIN / program, *arguments], cwd=ROOT, env=environment(), stderr=slave_fd),
        suppress(OSError),
    ):
        os.close(slave_fd)
        while data := os.read(master_fd, 4096):
            terminal_output += data
    os.close(master_fd)
    assert re.search(r"\r 50% \|.*\| 1 of 2 done, 1 found", terminal_output.decode())


def test_stats_are_equal_whether_or_not_a_component_receives_items(web, dataset):
    dataset.list(*(web.site({"/favicon.ico": png(32)}) for _ in range(3)), "gone.test")
    stats = []
    for settings in ({}, {"CLOSESPIDER_ITEMCOUNT": 100}):
        shutil.rmtree(dataset.output, ignore_errors=True)
        dataset.crawl("-L", "INFO", **settings)
        stats.append(dict(re.findall(r"'(item_\w+|favicons/\S+)': (\d+)", dataset.log)))
    assert stats[0] == stats[1]
    assert (stats[0]["item_scraped_count"], stats[0]["favicons/status/ok"]) == ("4", "3")
