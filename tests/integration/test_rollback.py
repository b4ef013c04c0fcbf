"""`faviconcrawl rollback`, and the runs that a directory retains for it."""

import json
import signal
import sys

import pytest

import faviconcrawl
from faviconcrawl.service import create_app
from faviconcrawl.storage.directory import REPORTS, OutputDirectory
from tests.integration.test_migrations import SEEDS, drop_cause, extract_release
from tests.support.commands import read_jsonl, run, snapshot, wait_until
from tests.support.images import png
from tests.support.runs import sha, simulate_run
from tests.support.service import mount_service


def roll_back(output, *arguments, exit=0):
    process = run("faviconcrawl", "rollback", output, *arguments)
    assert process.returncode == exit, process.stderr
    return process.stdout + process.stderr


def simulate_runs(output, *contents, **options):
    for content in contents:
        simulate_run(
            output, {"a.test": {"content": content}, "b.test": {"content": "b"}}, **options
        )


def read_icons(output):
    rows = read_jsonl(output / "report.jsonl")
    return [(output / row["icon"]["path"]).read_text() for row in rows]


def list_stored_icons(output):
    return sorted(file.read_text() for file in output.glob("icons/*/*"))


def test_junk_icons_are_rolled_back_and_the_next_crawl_builds_on_that(web, dataset):
    sites = [web.site({"/favicon.ico": png(32 + n)}) for n in range(30)]
    before = dataset.list(*sites).crawl(FAVICON_PNG_SIZES=16)
    reports = {name: dataset.read_file(name) for name in REPORTS}
    gallery = snapshot(dataset.output / "gallery")
    with faviconcrawl.Dataset(dataset.output) as reader:
        for n, site in enumerate(sites):
            site.routes["/favicon.ico"] = png(100 + n)
        dataset.crawl(FAVICON_PNG_SIZES=16)
        assert reader.lookup(sites[0].url).icon.width == 100
        header, *lines = map(str.split, roll_back(dataset.output, "--list").splitlines())
        assert header == ["RUN", "STARTED", "HEALTH", "ROWS", "ICONS", "CHANGES"]
        assert [[line[0], *line[2:]] for line in lines] == [
            ["2", "degraded", "30", "30", "30", "published"],
            ["1", "healthy", "30", "30", "30"],
        ]
        assert "Run 1 of" in roll_back(dataset.output)
        assert reader.lookup(sites[0].url).icon.width == 32
    assert {name: dataset.read_file(name) for name in REPORTS} == reports
    assert gallery.items() <= snapshot(dataset.output / "gallery").items()

    for site in sites:
        site.routes = {}
    rows = dataset.crawl(FAVICON_PNG_SIZES=16, FAVICON_ALLOW_OUTAGE=True)
    assert [row["icon"] for row in rows] == [row["icon"] for row in before]
    assert (dataset.summary["run"], len(list(dataset.output.glob("icons/*/*")))) == (3, 30)
    assert len(list(dataset.output.glob("gallery/*"))) == 2


def test_running_service_takes_up_a_rollback(web, dataset):
    site = web.site()
    for color in ("red", "blue"):
        site.routes["/favicon.ico"] = png(32, color=color)
        dataset.list(site).crawl()
    with mount_service(create_app(dataset.output)) as client:

        def get_icon():
            return client.get("/icon", params={"url": site.url, "size": 32}).content

        before = get_icon()
        roll_back(dataset.output)
        wait_until(lambda: get_icon() != before)
        assert get_icon() == faviconcrawl.Dataset(dataset.output).png(site.url, 32)


@pytest.mark.parametrize("is_remote", [False, True])
def test_each_retained_run_can_be_selected_and_has_its_files(tmp_path, monkeypatch, is_remote):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    output = tmp_path / "out"
    location = output.as_uri() if is_remote else output
    simulate_runs(location, "1", "2", "3", "4", "5", history_days=0)
    assert len(list(output.glob("state/run-*"))) == 3
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    for arguments, expected in [([], "4"), ([], "3"), (["--to", "5"], "5"), (["--to", "4"], "4")]:
        roll_back(location, *arguments)
        assert read_icons(output) == [expected, "b"]
        for line in read_jsonl(output / "history.jsonl"):
            assert (output / line["previous_icon"]["path"]).exists()
    simulate_runs(location, "6", history_days=0)
    assert list_stored_icons(output) == ["2", "3", "4", "6", "b"]
    roll_back(location)
    assert read_icons(output) == ["4", "b"]


def test_with_nothing_to_go_back_to_nothing_changes(tmp_path):
    assert "no published run" in roll_back(tmp_path / "absent", exit=2)
    assert list(tmp_path.iterdir()) == []
    simulate_runs(tmp_path, "1", "2", keep_runs=1)
    before = snapshot(tmp_path)
    assert "no earlier run" in roll_back(tmp_path, exit=2)
    assert "It retains: 2." in roll_back(tmp_path, "--to", "1", exit=2)
    assert snapshot(tmp_path) == before


def test_locked_directory_is_refused(tmp_path):
    simulate_runs(tmp_path, "1", "2")
    (directory := OutputDirectory(str(tmp_path))).acquire_lock()
    assert "in use" in roll_back(tmp_path, exit=3)
    assert "published" in roll_back(tmp_path, "--list")
    directory.release_lock()


def test_damaged_database_affects_only_its_own_run(tmp_path):
    simulate_runs(tmp_path, "1", "2", "3")
    for damaged in OutputDirectory(str(tmp_path)).state.list_runs()[:2]:
        (tmp_path / damaged.path).write_bytes(b"torn")
    assert "--to" in roll_back(tmp_path, exit=2)
    roll_back(tmp_path, "--to", "1")
    simulate_run(tmp_path, {"a.test": {}})
    assert read_icons(tmp_path) == ["1"]


@pytest.mark.parametrize("is_still_listed", [True, False])
def test_forgotten_site_is_in_no_retained_run(tmp_path, is_still_listed):
    sites = {"a.test": {"content": "a"}}
    simulate_run(tmp_path, sites | {"secret.test": {"content": "old"}})
    simulate_run(tmp_path, sites | ({"secret.test": {"content": "new"}} if is_still_listed else {}))
    simulate_run(tmp_path, sites, forget="secret.test")
    for _ in range(2):
        assert not [name for name, data in snapshot(tmp_path).items() if b"secret.test" in data]
        assert list_stored_icons(tmp_path) == ["a"]
        roll_back(tmp_path)
        assert read_icons(tmp_path) == ["a"]
        assert json.loads((tmp_path / "summary.json").read_text())["rows"] == 1


@pytest.mark.parametrize("next_command", ["rollback", "crawl"])
@pytest.mark.parametrize("step", ["lookup.sqlite", "report.jsonl", "report.csv", "summary.json"])
def test_killed_rollback_leaves_one_of_the_two_runs(tmp_path, step, next_command):
    simulate_runs(tmp_path, "1", "2", "3")
    code = "import tests.support.kill_settings; from faviconcrawl.cli import main; main()"
    process = run(sys.executable, "-c", code, "rollback", tmp_path, env={"KILL_BEFORE": step})
    assert process.returncode == -signal.SIGKILL
    visible = read_icons(tmp_path)
    assert visible == ["3" if step in ("lookup.sqlite", "report.jsonl") else "2", "b"]
    if next_command == "rollback":
        roll_back(tmp_path)
        assert json.loads((tmp_path / "summary.json").read_text())["run"] == 2
        assert faviconcrawl.Dataset(tmp_path).lookup("a.test").icon.sha256 == sha("2")
    else:
        simulate_run(tmp_path, {"a.test": {}, "b.test": {}})
        assert read_icons(tmp_path) == visible


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0-stale"])
def test_first_run_after_an_upgrade_can_be_rolled_back(tmp_path, release):
    output = extract_release(release, tmp_path) / "finished"
    before = read_jsonl(output / "report.jsonl")
    simulate_run(output, {row["seed"]: {"content": row["seed"]} for row in before})
    roll_back(output)
    rows = read_jsonl(output / "report.jsonl")
    paths = [row["icon"] and row["icon"]["path"] for row in rows]
    assert paths == [row["icon"] and row["icon"]["path"] for row in before]
    assert all((output / path).exists() for path in filter(None, paths))
    if release != "0.1.0":
        assert drop_cause(rows) == before
        assert simulate_run(output, dict.fromkeys(SEEDS), only="new") == []
