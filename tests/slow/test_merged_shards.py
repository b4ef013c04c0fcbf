"""Merged shards equal a single run, over two runs."""

import json
from collections import defaultdict

from tests.support.commands import read_jsonl, strip_timestamps
from tests.support.images import png
from tests.support.shards import crawl_shards, run_merge
from tests.support.web import Response


def read_published_data(directory):
    """Return the published rows, history, counts, gallery and image files, without timestamps."""
    summary = json.loads((directory / "summary.json").read_text())
    counts = {
        name: summary[name] for name in ("rows", "icons", "status", "change", "source", "size")
    }
    gallery = sorted(directory.glob("gallery/*/*.js"), key=lambda file: file.stat().st_mtime)[
        -1
    ].parent
    return (
        strip_timestamps(
            [read_jsonl(directory / name) for name in ("report.jsonl", "changes.jsonl")]
        ),
        strip_timestamps([line | {"at": None} for line in read_jsonl(directory / "history.jsonl")]),
        counts,
        {file.name: file.read_bytes() for file in gallery.iterdir() if "details" not in file.name},
        {
            file.relative_to(directory): file.read_bytes()
            for file in directory.glob("[ip][cn]*/**/*.*")
        },
    )


def test_merged_shards_equal_a_single_run(web, dataset, tmp_path):
    hosts = [f"{label}.domain{n}.test" for n in range(6) for label in ("a", "b")]
    sites = [web.site({"/favicon.ico": png(20 + n % 5)}, host) for n, host in enumerate(hosts)]
    seeds = [*sites, "gone.test", "http://[oops", sites[0]]
    for run_number in (1, 2):
        parts = crawl_shards(web, tmp_path, seeds, 2, FAVICON_PNG_SIZES=16)
        dataset.list(*seeds).crawl(FAVICON_PNG_SIZES=16)
        process = run_merge(tmp_path / "merged", *(part.output for part in reversed(parts)))
        assert process.returncode == 0, process.stderr
        assert read_published_data(tmp_path / "merged") == read_published_data(dataset.output)
        if run_number == 1:
            sites[1].routes["/favicon.ico"] = png(99)
            sites[4].routes["/favicon.ico"] = Response(status=403)
            sites[4].routes["/"] = Response(status=403)
            sites[6].routes.clear()
            seeds = ["new.test", *seeds[:8], *seeds[9:]]
    assert set(dataset.summary["change"]) == {"new", "same", "changed", "stale", "removed"}

    owners = defaultdict(set)
    for number, part in enumerate(parts):
        for row in filter(lambda row: "domain" in row["seed"], part.rows):
            owners[row["seed"].split(".")[1]].add(number)
    assert sorted(set(map(tuple, owners.values()))) == [(0,), (1,)]
