"""`faviconcrawl export` to a URL."""

import shutil
import sqlite3
from contextlib import closing

import pyarrow.parquet
import pytest

from tests.support.commands import run, snapshot
from tests.support.images import png
from tests.support.published import build_row, publish


@pytest.fixture
def run_export(tmp_path):
    """Export `tmp_path / "out"`, and then delete the cache, as if each run had a new machine."""

    def run_command(*arguments, exit_code=0):
        cache, working_directory = tmp_path / "cache", tmp_path / "cwd"
        working_directory.mkdir(exist_ok=True)
        options = {"cwd": working_directory, "env": {"XDG_CACHE_HOME": cache}}
        process = run("faviconcrawl", "export", tmp_path / "out", *arguments, **options)
        assert process.returncode == exit_code, process.stderr
        assert (list(working_directory.iterdir()), snapshot(cache)) == ([], {})
        shutil.rmtree(cache, ignore_errors=True)
        return process.stderr

    return run_command


def read_files(directory):
    files = (file for file in directory.rglob("*") if file.is_file())
    return {str(file.relative_to(directory)): file.read_bytes() for file in files}


def test_every_format_is_uploaded(run_export, tmp_path):
    publish(tmp_path / "out", [build_row("a.org"), build_row("nas.lan:8081")])
    bucket = tmp_path / "bucket"
    url = bucket.as_uri()
    run_export("--png", f"{url}/png", "--sqlite", f"{url}/icons.db", "--size", "16,32")
    run_export("--parquet", f"{url}/tables/rows.parquet")
    run_export("--png", tmp_path / "local", "--size", "16,32")

    assert read_files(bucket / "png") == read_files(tmp_path / "local")
    assert len(list(bucket.rglob("*.png"))) == 4
    with closing(sqlite3.connect(bucket / "icons.db")) as database:
        assert database.execute("SELECT count(*) FROM icons").fetchone() == (4,)
    table = pyarrow.parquet.read_table(bucket / "tables/rows.parquet")
    assert table["seed"].to_pylist() == ["a.org", "nas.lan:8081"]


def test_only_changed_or_missing_pngs_are_uploaded(run_export, tmp_path):
    bucket, rows = tmp_path / "bucket", [build_row("same.org"), build_row("deleted.org")]
    publish(tmp_path / "out", [*rows, build_row("changed.org")])
    run_export("--png", bucket.as_uri())
    before, modified_at = read_files(bucket), (bucket / "same.org.png").stat().st_mtime_ns
    (bucket / "deleted.org.png").unlink()

    publish(tmp_path / "out", [*rows, build_row("changed.org", png(color="red"))])
    run_export("--png", bucket.as_uri())
    assert (bucket / "same.org.png").stat().st_mtime_ns == modified_at
    assert (bucket / "deleted.org.png").read_bytes() == before["deleted.org.png"]
    assert (bucket / "changed.org.png").read_bytes() != before["changed.org.png"]


def test_prune_removes_only_exported_files(run_export, tmp_path):
    bucket = tmp_path / "bucket"
    publish(tmp_path / "out", [build_row(f"{name}.org") for name in ("kept", "removed", "edited")])
    run_export("--png", bucket.as_uri(), "--size", "16,32")
    run_export("--png", bucket.as_uri())
    (bucket / "edited.org.png").write_bytes(png(5))
    shutil.copy(bucket / "removed.org.png", bucket / "default.png")
    (bucket / "directory.png").mkdir()

    publish(tmp_path / "out", [build_row("kept.org")])
    assert run_export("--png", bucket.as_uri(), "--prune").endswith(", 7 removed\n")
    expected = {".faviconcrawl-export", "default.png", "edited.org.png", "kept.org.png"}
    assert read_files(bucket).keys() == expected


def test_files_of_a_failed_export_can_be_pruned(run_export, tmp_path):
    target = tmp_path / "pngs"
    (target / "blocked.org.png").mkdir(parents=True)
    publish(tmp_path / "out", [build_row("a.org"), build_row("blocked.org")])
    run_export("--png", target, exit_code=2)
    assert (target / "a.org.png").exists()

    publish(tmp_path / "out", [build_row("b.org")])
    run_export("--png", target.as_uri(), "--prune")
    assert read_files(target).keys() == {".faviconcrawl-export", "b.org.png"}


@pytest.mark.parametrize(
    ("flag", "target", "expected_message"),
    [
        ("--sqlite", "{root}/out/report.jsonl", "is part of the dataset"),
        ("--parquet", "{root}/out/icons/../lookup.sqlite", "is part of the dataset"),
        ("--sqlite", "{root}/cwd", "Specify a file"),
        ("--sqlite", "{root}/absent/", "Specify a file"),
        ("--sqlite", "memory://bucket", "Specify a file"),
        ("--png", "unknown://bucket/icons", "cannot be opened"),
    ],
)
def test_an_invalid_target_changes_nothing(run_export, tmp_path, flag, target, expected_message):
    publish(tmp_path / "out", [build_row("a.org")])
    before = snapshot(tmp_path)
    assert expected_message in run_export(flag, target.format(root=tmp_path.as_uri()), exit_code=2)
    assert snapshot(tmp_path) == before
