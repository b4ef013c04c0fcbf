"""`faviconcrawl get`, and behavior common to all commands."""

import base64
import json
import os
import signal
import subprocess

import pytest

from tests.support.commands import build_setting_arguments, run
from tests.support.images import png, sha256
from tests.support.web import link, page

ICON = png(192)


@pytest.fixture
def run_get(web, tmp_path):
    return lambda *arguments: run(
        "faviconcrawl", "get", *arguments, *build_setting_arguments(web), cwd=tmp_path
    )


def test_get_prints_a_url_a_row_or_a_data_uri(web, run_get, tmp_path):
    site = web.site({"/": page(link("/i.png")), "/i.png": ICON})
    assert run_get(site.server, "--save", "icon.png").stdout == f"{site.url}i.png\n"
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("icon.png", ICON)]
    assert json.loads(run_get(site.url, "--json").stdout)["icon"]["sha256"] == sha256(ICON)
    assert base64.b64decode(run_get(site.url, "--data-uri").stdout.partition(",")[2]) == ICON


def test_get_all_prints_each_candidates_outcome(web, run_get):
    routes = {
        "/big.png": ICON,
        "/small.png": png(16),
        "/wide.png": png(600, 200),
        "/page.png": page(),
    }
    site = web.site({"/": page("".join(map(link, routes))), **routes})
    lines = {
        line.rpartition("/")[2]: line for line in run_get(site.url, "--all").stdout.splitlines()
    }
    outcomes = {
        "big.png": "best",
        "small.png": "smaller",
        "wide.png": "not square",
        "page.png": "HTML",
        "favicon.ico": "HTTP 404",
    }
    assert all(outcome in lines[name] for name, outcome in outcomes.items())


def test_get_exits_1_without_an_icon_and_2_for_an_unknown_setting(run_get):
    process = run_get("gone.test")
    assert (process.returncode, process.stdout) == (1, "")
    assert process.stderr == "faviconcrawl: dns_error: The name gone.test does not resolve.\n"
    process = run_get("gone.test", "-s", "FAVICON_SISE=1")
    assert (process.returncode, "Did you mean FAVICON_SIZE?" in process.stderr) == (2, True)


def test_closed_stdout_exits_with_sigpipe_and_no_message(web):
    site = web.site({"/favicon.ico": ICON})
    reader, writer = os.pipe()
    os.close(reader)
    arguments = ["get", site.url, "--all", *build_setting_arguments(web)]
    streams = {"capture_output": False, "stdout": writer, "stderr": subprocess.PIPE}
    process = run("faviconcrawl", *arguments, env={"PYTHONUNBUFFERED": ""}, **streams)
    os.close(writer)
    assert (process.returncode, process.stderr) == (128 + signal.SIGPIPE, "")


def test_get_does_not_import_scrapy(web):
    arguments = ["get", web.site({"/favicon.ico": ICON}).url, *build_setting_arguments(web)]
    process = run("faviconcrawl", *arguments, env={"PYTHONPROFILEIMPORTTIME": 1})
    loaded = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert (process.returncode, loaded & {"wreq", "scrapy", "twisted"}) == (0, {"wreq"})
