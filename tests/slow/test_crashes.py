"""Kills, signals and full disks lose no data, and the next run resumes."""

import json
import random
import resource
import shutil
import signal
import socket
import time
from contextlib import closing, contextmanager, suppress
from functools import partial

import psutil
import pytest

from tests.support.commands import (
    Dataset,
    build_kill_environment,
    read_csv,
    read_jsonl,
    run,
    strip_timestamps,
    wait_until,
)
from tests.support.corruption import POINTER
from tests.support.images import png, sha256, svg
from tests.support.log_messages import RESUME_MESSAGE
from tests.support.web import HANG, LocalWeb, Response, link, page


def add_sites(web, count, delay=0.0, *, has_svgs=True):
    """Add `count` sites. With `has_svgs`, each crawl also starts an image helper process."""

    def add_site(n):
        icon = svg(f'<circle r="{n + 9}"/>') if has_svgs and n % 7 == 2 else png(128 + n)
        return web.site(
            {"/": Response(page(link("/i")), delay=delay), "/i": icon if n % 11 else None}
        )

    return [add_site(n) for n in range(count)]


def get_published_run(dataset):
    state = dataset.output / POINTER
    state = json.loads(state.read_text()) if state.exists() else {}
    return None if state.get("unfinished") else state.get("published")


def assert_output_consistent(dataset, count):
    """Assert the invariants that readers rely on at any point of a run."""
    rows = dataset.rows if (dataset.output / "report.jsonl").exists() else None
    cleaned = {
        row["icon"]["sha256"]: row["icon"]["stored_sha256"] for row in rows or () if row["icon"]
    }
    for file in dataset.output.glob("icons/*/*"):
        assert sha256(file.read_bytes()) == (cleaned.get(file.stem) or file.stem)
    if rows is not None:
        assert len(rows) == count
        assert all((dataset.output / row["icon"]["path"]).exists() for row in rows if row["icon"])
    if (dataset.output / "report.csv").exists():
        assert len(read_csv(dataset.output / "report.csv")) == count


@pytest.mark.parametrize("workers", [1, 2])
def test_repeatedly_killed_run_equals_an_uninterrupted_run(web, tmp_path, workers):
    sites, rng = add_sites(web, 60, delay=0.02), random.Random(workers)
    reference, interrupted = (
        Dataset(web, tmp_path / name).list(*sites, "gone.test", sites[1])
        for name in ("reference", "interrupted")
    )
    settings = {"FAVICON_WORKERS": workers, "FAVICON_PNG_SIZES": 16}
    feed, kill_count = tmp_path / "feed.jsonl", 0
    feed.touch()

    def count_requests():
        return sum(len(site.requests) for site in sites)

    for run_index in range(2):
        reference.crawl(**settings)
        before, is_published = get_published_run(interrupted), False
        for _ in range(5):
            with interrupted.start("-o", feed, CONCURRENT_REQUESTS=2, **settings) as crawl:
                kill_threshold = count_requests() + rng.choice([0, 1, 20, 40, 60])
                wait_until(lambda: count_requests() >= kill_threshold or crawl.poll() is not None)  # noqa: B023
                time.sleep(rng.uniform(0, 0.5))
                crawl.kill()
            assert_output_consistent(interrupted, 62)
            if is_published := get_published_run(interrupted) not in (None, before):
                break
            kill_count += 1
        if not is_published:
            interrupted.crawl("-o", feed, **settings)
        feed_seeds = [row["seed"] for row in read_jsonl(feed)[run_index * 62 :]]
        assert sorted(feed_seeds) == sorted(row["seed"] for row in reference.rows)
        assert strip_timestamps(interrupted.rows) == strip_timestamps(reference.rows)
        for n, site in enumerate(sites[:20]):
            site.routes["/i"] = png(300 + n) if n % 2 else None
    assert kill_count >= 6
    names = [
        {file.name for file in dataset.output.glob("[ip]*/**/*.*")}
        for dataset in (reference, interrupted)
    ]
    assert names[0] == names[1] != set()


@contextmanager
def open_shared_dataset(tmp_path_factory):
    with closing(LocalWeb(tmp_path_factory.mktemp("web"))) as web:
        yield Dataset(web, tmp_path_factory.mktemp("shared"))


def copy_dataset(dataset, tmp_path):
    """Copy `dataset` to `tmp_path` and clear the request logs of its shared sites."""
    for site in dataset.web.sites:
        site.requests.clear()
    return Dataset(dataset.web, shutil.copytree(dataset.directory, tmp_path / "copy"))


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """A published dataset, and the site that has changed its icon since."""
    with open_shared_dataset(tmp_path_factory) as dataset:
        sites = add_sites(dataset.web, 3, has_svgs=False)
        dataset.list(*sites).crawl()
        sites[1].routes["/i"] = png(20)
        yield dataset, sites[1]


@pytest.mark.parametrize(
    "step",
    [
        "runs.derivation.derive_records",
        "runs.finishing.write_reports",
        "storage.database.RunDatabase.seal_run",
        "storage.directory.OutputDirectory.show_reports",
        "report.jsonl",
        "summary.json",
        "storage.directory.OutputDirectory.remove_files",
        "runs.finishing.RunFinisher.finish_run",
    ],
)
def test_kill_at_each_publishing_step_resumes_without_requests(first_run, tmp_path, step):
    dataset, site = copy_dataset(first_run[0], tmp_path), first_run[1]
    env = build_kill_environment(step)
    dataset.crawl(exit=-signal.SIGKILL, env=env)
    assert_output_consistent(dataset, 3)
    request_count = len(site.requests)
    assert [row["change"] for row in dataset.crawl()] == ["same", "changed", "same"]
    assert len(site.requests) == request_count


@pytest.mark.parametrize(
    "step",
    [
        "partial_feed",
        "summary.json",
        "runs.finishing.RunFinisher.finish_run",
        "crawl.feed_files.FeedFiles.remove_markers",
    ],
)
def test_kill_during_feed_export_resumes_with_complete_feeds(web, dataset, tmp_path, step):
    seeds = sorted(site.url for site in add_sites(web, 3, has_svgs=False))
    modes = {tmp_path / f"{mode}.jsonl": mode for mode in ("append", "overwrite", "create")}
    # At this step the run is published, so the same command starts a new run.
    is_finished = step == "crawl.feed_files.FeedFiles.remove_markers"
    if is_finished:
        modes.popitem()
    feeds = {str(path): {"format": "jsonl", "mode": mode} for path, mode in modes.items()}
    (tmp_path / "append.jsonl").write_text('{"seed": "earlier"}\n')
    env = build_kill_environment(step)
    dataset.list(*seeds).crawl(exit=-signal.SIGKILL, env=env, FEEDS=feeds)
    dataset.crawl(FEEDS=feeds)
    for path, mode in modes.items():
        before = ["earlier", *seeds * is_finished] if mode == "append" else []
        assert sorted(row["seed"] for row in read_jsonl(path)) == sorted(before + seeds)


def test_feed_replaced_by_the_user_is_not_truncated(web, dataset, tmp_path):
    feed = tmp_path / "feed.jsonl"
    dataset.list(*add_sites(web, 12, has_svgs=False))
    dataset.crawl("-o", feed, exit=1, CLOSESPIDER_ITEMCOUNT=1, CONCURRENT_REQUESTS=1)
    feed.write_text('{"seed": "mine"}\n')
    dataset.crawl("-o", feed)
    assert (read_jsonl(feed)[0], len(read_jsonl(feed))) == ({"seed": "mine"}, 13)


def start_blocked_crawl(dataset, *, has_svgs=True, **settings):
    """Start a crawl and return once five sites are finished and the sixth is blocked."""
    finished_sites, last = (
        add_sites(dataset.web, 5, has_svgs=has_svgs),
        dataset.web.site({"/": HANG}),
    )
    crawl = dataset.list(*finished_sites, last).start(
        DOWNLOAD_TIMEOUT=60, LOGSTATS_INTERVAL=0.1, **settings
    )
    while "5 of 6 done" not in (line := crawl.stderr.readline()):
        assert line
    wait_until(lambda: last.paths)
    last.routes.clear()
    for site in finished_sites:
        site.requests.clear()
    return crawl, finished_sites


@pytest.fixture
def start_crawl(dataset):
    return partial(start_blocked_crawl, dataset)


@pytest.fixture(scope="module")
def shared_killed_run(tmp_path_factory):
    with open_shared_dataset(tmp_path_factory) as dataset:
        crawl, finished_sites = start_blocked_crawl(dataset, has_svgs=False)
        with crawl:
            crawl.kill()
        yield dataset, finished_sites


@pytest.fixture
def killed_run(shared_killed_run, tmp_path):
    """A copy of the output of a killed `start_blocked_crawl`, and its five finished sites."""
    return copy_dataset(shared_killed_run[0], tmp_path), shared_killed_run[1]


@pytest.mark.parametrize(
    ("stop_signal", "settings"),
    [
        (signal.SIGINT, {"FAVICON_WORKERS": 1}),
        (signal.SIGINT, {"FAVICON_WORKERS": 2}),
        (signal.SIGTERM, {"FAVICON_WORKERS": 1}),
        (signal.SIGTERM, {"FAVICON_WORKERS": 2}),
        (signal.SIGINT, {"DOWNLOAD_DELAY": 0.001}),
    ],
)
def test_interrupted_run_exits_1_and_resumes(dataset, start_crawl, stop_signal, settings):
    crawl, finished_sites = start_crawl(**settings)
    crawl.send_signal(stop_signal)
    log = crawl.communicate(timeout=30)[1]
    assert (crawl.returncode, "interrupted" in log, "Traceback" in log) == (1, True, False), log
    assert not (dataset.output / "report.jsonl").exists()
    assert len(dataset.crawl()) == 6
    assert RESUME_MESSAGE in dataset.log
    assert not any(site.requests for site in finished_sites)


def test_killed_worker_exits_1_and_the_run_resumes(dataset, start_crawl):
    crawl, finished_sites = start_crawl(FAVICON_WORKERS=2)
    for worker in psutil.Process(crawl.pid).children():
        with suppress(psutil.NoSuchProcess):
            worker.kill()
    assert "died" in crawl.communicate(timeout=30)[1]
    assert crawl.returncode == 1
    assert len(dataset.crawl()) == 6
    assert not any(site.requests for site in finished_sites)


def test_no_process_outlives_a_killed_crawl(start_crawl):
    crawl, _ = start_crawl(FAVICON_WORKERS=2)
    children = psutil.Process(crawl.pid).children(recursive=True)
    crawl.kill()
    crawl.communicate(timeout=30)

    def is_alive(child):
        try:
            return child.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert len(children) >= 3
    wait_until(lambda: not any(map(is_alive, children)))


def test_locked_output_directory_is_refused(dataset, start_crawl):
    crawl, _ = start_crawl(has_svgs=False)
    with crawl:
        assert "in use" in dataset.crawl_expecting_error(exit=3)
        crawl.kill()


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["-s", "FAVICON_SIZE=16"], "settings differ"),
        (["-s", "FAVICON_RESUME_WITHIN=0"], "too old"),
    ],
)
def test_incompatible_unfinished_run_is_discarded(killed_run, arguments, reason):
    dataset, finished_sites = killed_run
    dataset.crawl(*arguments)
    assert reason in dataset.log
    assert all(site.requests for site in finished_sites)


def test_edited_list_keeps_the_finished_visits(killed_run):
    dataset, finished_sites = killed_run
    seeds = [dataset.web.site({"/favicon.ico": png()}), *reversed(finished_sites[1:])]
    rows = dataset.list(*seeds).crawl("-O", feed := dataset.directory / "feed.jsonl")
    assert [row["seed"] for row in rows] == [site.url for site in seeds]
    assert sorted(row["seed"] for row in read_jsonl(feed)) == sorted(site.url for site in seeds)
    assert not any(site.requests for site in finished_sites)


@pytest.mark.parametrize("step", ["report.jsonl", "report.csv", "summary.json"])
def test_visible_report_is_the_previous_state_for_another_list(first_run, tmp_path, step):
    dataset = copy_dataset(first_run[0], tmp_path)
    env = build_kill_environment(step)
    dataset.crawl(exit=-signal.SIGKILL, env=env)
    visible = dataset.rows
    assert visible[1]["change"] == ("new" if step == "report.jsonl" else "changed")
    dataset.list(*(row["seed"] for row in visible), "gone.test")
    closed_port = dataset.web.reserve_closed_port(socket.SOCK_DGRAM)
    rows = dataset.crawl(FAVICON_DNS_SERVERS=f"127.0.0.1:{closed_port}", FAVICON_RESUME_WITHIN=0)
    assert [row["icon"] for row in rows[:3]] == [row["icon"] for row in visible]
    assert_output_consistent(dataset, 4)


def test_resume_repeats_the_visits_that_failed_while_the_resolver_did(web, dataset):
    sites, blocked = add_sites(web, 5, has_svgs=False), web.site({"/": HANG})
    answers, web.names.answers = web.names.answers, {blocked.host: "127.0.0.1"}
    with dataset.list(*sites, blocked).start(DOWNLOAD_TIMEOUT=60, LOGSTATS_INTERVAL=0.1) as crawl:
        while "5 of 6 done" not in (line := crawl.stderr.readline()):
            assert line
        crawl.kill()
    web.names.answers, blocked.routes = answers, {}
    assert "dns_error" not in {row["status"] for row in dataset.crawl()}
    assert RESUME_MESSAGE in dataset.log


def test_a_file_lost_in_the_crash_is_fetched_again(killed_run):
    dataset, _ = killed_run
    next(dataset.output.glob("icons/*/*")).write_bytes(b"")
    dataset.crawl()
    assert_output_consistent(dataset, 6)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("oversized_file", ["database", "icon"])
def test_full_disk_prints_one_line_and_the_run_resumes(web, dataset, oversized_file, workers):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    sites = add_sites(web, 150 if oversized_file == "database" else 2, has_svgs=False)
    if oversized_file == "icon":
        sites[1].routes["/i"] = png(200) + bytes(400_000)
    process = run(
        *dataset.list(*sites).command(FAVICON_WORKERS=workers), preexec_fn=limit_file_size
    )
    log = process.stderr
    assert (process.returncode, log.count("\n")) == (1, 1), log
    assert "Cannot use the output directory" in log
    assert_output_consistent(dataset, len(sites))
    assert len(dataset.crawl()) == len(sites)
    assert_output_consistent(dataset, len(sites))


def test_feed_write_error_is_reported_and_leaves_the_feed_unchanged(web, dataset, tmp_path):
    (feed := tmp_path / "feed.jsonl").write_text(before := "{}\n" * 333_300)
    limit_file_size = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
    process = run(*dataset.list(web.site()).command("-o", feed), preexec_fn=limit_file_size)
    assert (process.returncode, "a feed could not be stored" in process.stderr) == (1, True)
    assert (len(dataset.rows), feed.read_text() == before) == (1, True)


LONG_LIST_LENGTH = 140_000


def test_early_stop_in_a_long_list_prints_one_line(dataset):
    dataset.list(*(f"gone{n}.test" for n in range(LONG_LIST_LENGTH)))
    assert "interrupted" in dataset.crawl_expecting_error(
        exit=1, FAVICON_WORKERS=1, CLOSESPIDER_ITEMCOUNT=5
    )


def test_stop_while_visits_finish_on_every_loop_iteration_prints_one_line(dataset):
    dataset.list(*(f"https://site{n}.test" for n in range(900)))
    stopping = {"tests.support.plugins.CloseSpiderMiddleware": 1}
    line = dataset.crawl_expecting_error(
        exit=1, DOWNLOADER_MIDDLEWARES=stopping, CONCURRENT_REQUESTS=100
    )
    assert "interrupted" in line


def test_invalid_line_late_in_a_long_list_publishes_nothing(web, dataset):
    dataset.list(*[web.site()] * LONG_LIST_LENGTH, "x" * 2_000_000)
    assert "longer than the limit" in dataset.crawl_expecting_error(FAVICON_WORKERS=1)
    assert not (dataset.output / POINTER).exists()
    assert not (dataset.output / "report.jsonl").exists()


def test_corrupt_unfinished_database_is_discarded(killed_run):
    dataset, _ = killed_run
    for file in dataset.output.glob("state/run-*"):
        file.write_bytes(b"torn" * 9000)
    assert len(dataset.crawl()) == 6
    assert "damaged" in dataset.log
