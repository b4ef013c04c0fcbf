"""Unexpected exceptions: each traceback is logged once, and a bug is never a published run."""

import re

import pytest

from tests.support.commands import ROOT, build_setting_arguments, run, snapshot
from tests.support.images import png, svg
from tests.support.web import link, page

ROUTES = {"/favicon.ico": png(128)}
MIDDLEWARE = {"tests.support.plugins.FailingMiddleware": 100}
STRATEGY = "tests.support.plugins.raise_key_error"


def run_crawl(dataset, env=None, **settings):
    """Return the exit code and the log, which `Dataset.crawl` expects to have no traceback."""
    process = run(*dataset.command(**settings), env=env)
    return process.returncode, process.stderr


def patch_every_process(directory, code):
    """Return an environment in which workers and image helpers run `code` too."""
    (directory / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": f"{directory}:{ROOT}"}


@pytest.mark.parametrize("workers", [1, 2])
def test_a_failing_middleware_publishes_nothing(web, dataset, workers):
    failing = [web.site(ROUTES, f"bad{number}.test") for number in range(6)]
    working = web.site(ROUTES)
    dataset.list(*failing, working)
    exit_code, log = run_crawl(
        dataset, DOWNLOADER_MIDDLEWARES=MIDDLEWARE, FAILING_PREFIX="bad", FAVICON_WORKERS=workers
    )
    assert (exit_code, log.count("Traceback")) == (1, 1), log
    assert "raise KeyError(host)" in log
    assert "6 of 7 visits ended in an unexpected exception" in log
    assert not (dataset.output / "report.jsonl").exists()

    working.requests.clear()
    assert [row["status"] for row in dataset.crawl()] == ["ok"] * 7
    assert working.requests == []


def test_internal_exception_keeps_the_previous_run_published(web, dataset, tmp_path):
    sites = [web.site({"/favicon.ico": png(20)}) for _ in range(3)]
    dataset.list(*sites).crawl()
    report = dataset.read_file("report.jsonl")
    for site in sites:
        site.routes["/favicon.ico"] = png(21)
    env = patch_every_process(
        tmp_path, "from faviconcrawl.images import inspection; del inspection._measure_image"
    )
    exit_code, log = run_crawl(dataset, env, FAVICON_WORKERS=2)
    assert (exit_code, log.count("Traceback")) == (1, 1), log
    assert dataset.read_file("report.jsonl") == report


def test_image_helper_exception_is_not_reported_as_an_invalid_file(web, dataset, tmp_path):
    dataset.list(*(web.site({"/": page(link("/i.svg")), "/i.svg": svg()}) for _ in range(2)))
    env = patch_every_process(
        tmp_path, "from faviconcrawl.images import svg_drawing; del svg_drawing.get_declared_size"
    )
    exit_code, log = run_crawl(dataset, env)
    assert (exit_code, log.count("Traceback")) == (1, 1), log
    assert "get_declared_size" in log


def test_long_run_with_mostly_exceptions_stops_early(web, dataset):
    dataset.list(*(f"https://bad{number}.test" for number in range(20_000)))
    exit_code, log = run_crawl(dataset, DOWNLOADER_MIDDLEWARES=MIDDLEWARE, FAILING_PREFIX="bad")
    assert (exit_code, log.count("Traceback")) == (1, 1), log
    visit_count = re.search(r" of ([\d,]+) visits ended", log)[1]
    assert int(visit_count.replace(",", "")) < 20_000
    assert not any(path.endswith("report.jsonl") for path in snapshot(dataset.output))


def test_a_minority_of_exceptions_is_published_with_a_warning(web, dataset):
    dataset.list(
        web.site(ROUTES, "bad1.test"),
        web.site(ROUTES, "bad2.test"),
        web.site(ROUTES),
        web.site(ROUTES),
    )
    exit_code, log = run_crawl(
        dataset, DOWNLOADER_MIDDLEWARES=MIDDLEWARE, FAILING_PREFIX="bad", FAVICON_WORKERS=2
    )
    assert (exit_code, log.count("Traceback")) == (0, 1), log
    assert [row["status"] for row in dataset.rows] == ["internal_error"] * 2 + ["ok"] * 2
    assert dataset.summary["warnings"] == ["Visits with an unexpected exception: 2. See the log."]


def test_each_distinct_exception_is_logged_although_the_visits_succeed(web, dataset):
    dataset.list(*(web.site(ROUTES) for _ in range(4)))
    strategies = f"{STRATEGY},tests.support.plugins.raise_value_error,favicon_ico"
    exit_code, log = run_crawl(dataset, FAVICON_STRATEGIES=strategies, FAVICON_WORKERS=2)
    assert (exit_code, log.count("\nKeyError"), log.count("\nValueError")) == (0, 1, 1), log
    assert [row["status"] for row in dataset.rows] == ["ok"] * 4


@pytest.mark.parametrize("setting", ["FAVICON_STRATEGIES", "FAVICON_FALLBACKS"])
def test_a_plugin_that_leaves_most_sites_without_an_icon_publishes_nothing(web, dataset, setting):
    exit_code, log = run_crawl(dataset.list(web.site(), web.site()), **{setting: STRATEGY})
    assert (exit_code, log.count("Traceback")) == (1, 1), log


def test_the_demo_fails_on_a_wrong_row(tmp_path):
    env = patch_every_process(
        tmp_path,
        "from faviconcrawl.parsers import manifest; manifest.read_manifest = lambda *_: []",
    )
    process = run("python", "-m", "tests.demo", tmp_path / "demo", env=env)
    assert (
        process.returncode,
        "calendar.test: expected manifest, got no_icon" in process.stderr,
    ) == (1, True)


def test_get_prints_the_traceback(web):
    process = run(
        "faviconcrawl",
        "get",
        web.site().url,
        *build_setting_arguments(web, FAVICON_STRATEGIES=STRATEGY),
    )
    assert (process.returncode, process.stderr.count("Traceback")) == (1, 1)
