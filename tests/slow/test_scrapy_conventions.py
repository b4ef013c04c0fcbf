"""Middlewares, settings and feeds behave as Scrapy documents, with any number of workers."""

import xml.etree.ElementTree as ET

import pytest

from tests.support.commands import ROOT, build_setting_arguments, read_jsonl, run, strip_timestamps
from tests.support.images import png
from tests.support.web import HANG, link, page

ROUTES = {"/": page(link("/i.png")), "/i.png": png(128)}
SPIDER = """
from faviconcrawl.spiders.favicons import FaviconsSpider

class KeyedSpider(FaviconsSpider):
    name, api_key, prefix = "keyed", None, "key"

    def format_key(self):
        return f"{self.prefix}-{self.api_key}"

    def closed(self, reason):
        print("closed")
"""


def enable_middleware(name):
    return {"DOWNLOADER_MIDDLEWARES": {f"tests.support.components.{name}": 500}}


def list_requests(sites):
    return [request for site in sites for request in site.requests]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_middleware_gets_the_spider_and_its_signals(web, dataset, tmp_path, workers):
    sites, log = [web.site(ROUTES) for _ in range(8)], tmp_path / "signals.jsonl"
    (tmp_path / "keyed.py").write_text(SPIDER)
    settings = enable_middleware("SpiderAwareMiddleware") | {
        "SIGNAL_LOG": log,
        "FAVICON_WORKERS": workers,
    }
    arguments = ["-a", f"seeds={dataset.list(*sites).seeds}", "-a", "api_key=7", *build_setting_arguments(web, **settings)]  # fmt: skip
    process = run(
        "scrapy", "runspider", "keyed.py", *arguments, cwd=tmp_path, env={"PYTHONPATH": ROOT}
    )
    assert (process.returncode, process.stdout, "WARNING" in process.stderr) == (
        0,
        "closed\n",
        False,
    ), process.stderr
    assert [request.headers["x-key"] for request in list_requests(sites)] == ["key-7"] * 24
    calls = read_jsonl(log)
    assert [call[:2] for call in calls] == [["keyed", "finished"]] * workers
    assert sum(call[2] for call in calls) == 24


@pytest.mark.parametrize("workers", [1, 2])
def test_a_middleware_that_needs_the_reactor(web, dataset, workers):
    sites = [web.site(ROUTES) for _ in range(8)]
    dataset.list(*sites).crawl(FAVICON_WORKERS=workers, **enable_middleware("ReactorMiddleware"))
    assert dataset.summary["status"] == {"ok": 8}
    assert len({request.headers["x-pid"] for request in list_requests(sites)}) == workers


@pytest.mark.parametrize("workers", [1, 2])
def test_a_middleware_that_cannot_load_is_exit_2(web, dataset, workers):
    command = dataset.list(web.site(ROUTES)).command(FAVICON_WORKERS=workers, **enable_middleware("UnloadableMiddleware"))  # fmt: skip
    process = run(*command)
    assert process.returncode == 2, process.stderr
    assert "cannot start: KeyError: 'API_KEY'" in process.stderr


@pytest.mark.parametrize("status_line", [b"HTTP/1.1 200 OK", b"HTTP/1.1  200 OK"])
def test_a_middleware_sends_a_post(web, dataset, status_line):
    bodies = []

    async def serve_icon(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        icon = png(128) if head.startswith(b"POST /icon") else b""
        if icon:
            bodies.append(await reader.readexactly(8))
        writer.write(
            b"%b\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%b"
            % (status_line, len(icon), icon)
        )
        writer.close()

    site = web.site({"/": page(link(f"http://127.0.0.1:{web.listen(serve_icon)}/icon"))})
    [row] = dataset.list(site).crawl(**enable_middleware("PostMiddleware"))
    assert (row["status"], set(bodies)) == ("ok", {b"size=128"})


def test_a_middleware_sets_the_timeout_of_a_request(web, dataset):
    settings = enable_middleware("ShortTimeoutMiddleware") | {"RETRY_ENABLED": False}
    [row] = dataset.list(web.site({"/": HANG})).crawl(**settings)
    assert row["cause"] == "request_timeout"
    assert "within 0.5 s" in row["detail"]


def test_a_proxy_of_none_bypasses_the_environments(web, dataset):
    env = {"https_proxy": f"http://127.0.0.1:{web.reserve_closed_port()}"}
    [row] = dataset.list(web.site(ROUTES)).crawl(env=env, **enable_middleware("DirectMiddleware"))
    assert row["status"] == "ok"


def test_an_extension_gets_every_response_signal_although_workers_are_requested(web, dataset):
    extensions = {"tests.support.components.ResponseCounter": 500}
    dataset.list(*(web.site(ROUTES) for _ in range(4))).crawl(
        EXTENSIONS=extensions, FAVICON_WORKERS=2
    )
    assert (dataset.process.stdout, "Using one process" in dataset.log) == ("12\n", True)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DOWNLOAD_BIND_ADDRESS", "127.0.0.2"),
        ("DOWNLOAD_HANDLERS", {"https": "scrapy.core.downloader.handlers.http11.HTTP11DownloadHandler"}),
        ("HTTPAUTH_USER", "admin"),
        ("COMPRESSION_ENABLED", False),
        ("FEED_TEMPDIR", "/no/such/directory"),
    ],
)  # fmt: skip
def test_a_setting_that_cannot_apply_is_exit_2_with_its_name(dataset, name, value):
    assert name in dataset.list("a.test").crawl_expecting_error(**{name: value})
    assert not dataset.output.exists()


def test_the_settings_for_certificates_and_the_referer_apply(web, dataset):
    site = web.site(ROUTES, self_signed=True)
    [row] = dataset.list(site).crawl(DOWNLOAD_VERIFY_CERTIFICATES=False, REFERER_ENABLED=False)
    assert (row["status"], ["referer" in request.headers for request in site.requests]) == (
        "ok",
        [False] * 3,
    )


def test_the_memory_limit_stops_the_run(web, dataset):
    dataset.list(web.site(ROUTES)).crawl(exit=1, MEMUSAGE_LIMIT_MB=1, FAVICON_WORKERS=2)
    assert "MEMUSAGE_EXCEEDED" in dataset.log


def test_the_http_cache_replays_a_second_run(web, dataset, tmp_path):
    site, cache = web.site(ROUTES), {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": tmp_path / "cache"}
    expected = strip_timestamps(dataset.list(site).crawl())
    dataset.crawl(**cache)
    site.requests.clear()
    dataset.output = tmp_path / "replayed"
    assert (strip_timestamps(dataset.crawl(**cache)), site.requests) == (expected, [])


def test_an_xml_feed_is_well_formed(web, dataset, tmp_path):
    site = web.site(ROUTES | {"/": page(link("/i.png"), title="a\x08b\ufffe")})
    [row] = dataset.list(site).crawl("-O", tmp_path / "rows.xml", FAVICON_PNG_SIZES=32)
    assert (
        ET.parse(tmp_path / "rows.xml").findtext("item/icon/png/size_32")
        == row["icon"]["png"]["32"]
    )


def test_a_feed_needs_no_temporary_directory(web, dataset, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import tempfile\ntempfile._candidate_tempdir_list = list"
    )
    dataset.list(web.site(ROUTES)).crawl(
        "-O", tmp_path / "rows.jsonl", env={"PYTHONPATH": tmp_path}
    )
    assert [row["status"] for row in read_jsonl(tmp_path / "rows.jsonl")] == ["ok"]


@pytest.mark.parametrize(("megabytes", "worker_count"), [(1200, 3), (400, 0)])
def test_auto_starts_as_many_workers_as_fit_the_memory_limit(
    dataset, tmp_path, megabytes, worker_count
):
    (tmp_path / "cgroup/proc/self").mkdir(parents=True)
    (tmp_path / "cgroup/proc/self/cgroup").write_text("0::/")
    (tmp_path / "cgroup/sys/fs/cgroup").mkdir(parents=True)
    (tmp_path / "cgroup/sys/fs/cgroup/memory.max").write_text(f"{megabytes << 20}\n")
    (tmp_path / "container.py").write_text(
        f"""
import functools, pathlib, sys
from unittest.mock import patch
from faviconcrawl.core import processes
from faviconcrawl.settings import *
read_limit = functools.partial(processes.read_memory_limit, pathlib.Path({str(tmp_path / "cgroup")!r}))
patch.multiple(processes, read_memory_limit=read_limit, count_cores=lambda: 64).start()
sys.addaudithook(lambda event, details: event == "subprocess.Popen" and print(details[1]))
"""
    )
    env = {"SCRAPY_SETTINGS_MODULE": "container", "PYTHONPATH": f"{tmp_path}:{ROOT}"}
    dataset.list(*["gone.test"] * 8000).crawl(env=env)
    assert dataset.process.stdout.count("faviconcrawl.crawl.worker") == worker_count
