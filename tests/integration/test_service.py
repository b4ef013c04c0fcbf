"""`faviconcrawl serve`, through the real command and a real HTTP client."""

import asyncio
import random
import re
import signal
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from faviconcrawl.images import icons, render
from faviconcrawl.lookup import results
from faviconcrawl.service import create_app, fetcher, rendering, sources
from tests.support.commands import (
    BIN,
    build_setting_arguments,
    environment,
    run,
    wait_until,
)
from tests.support.images import encoded, png
from tests.support.published import build_row, publish
from tests.support.service import crawl_sample_dataset, get_outcome, mount_service, open_png
from tests.support.web import HANG, Response, link, page

NAVY, TEAL, WHITE = (0, 0, 128, 255), (0, 128, 128, 255), (255, 255, 255, 255)
FAILING_ROUTES = {"/robots.txt": b"", "*": Response(status=500)}
LOOPBACK = {"FAVICON_ALLOW_NETWORKS": "127.0.0.1"}
# Each URL template, its default size and the HTTP status of a miss.
URL_FORMS = [
    ("/icon?url=https://{}/a/page&formats=png", 32, 200),
    ("/s2/favicons?domain={}", 16, 404),
    ("/s2/favicons?domain_url=http%3A%2F%2F{}%2F&sz=64", 64, 404),
    ("/faviconV2?client=SOCIAL&type=FAVICON&fallback_opts=TYPE,SIZE,URL&url=https://{}&size=32", 32, 404),
    ("/ip3/{}.ico", 32, 404),
    ("/{}/icon.png", 32, 200),
    ("/icons/{}/icon.png?size=48", 48, 200),
    ("/icon?url={}&size=16..40..2000", 40, 200),
]  # fmt: skip


@contextmanager
def run_serve_command(*arguments):
    """Yield a client of the command. On exit, `client.log` is the output after the address line."""
    command = [BIN / "faviconcrawl", "serve", "--port", "0", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as stderr_file:
        process = subprocess.Popen(
            command, env=environment(), stdout=subprocess.PIPE, stderr=stderr_file, text=True
        )
        try:
            if address := re.search(r"http://\S+", process.stdout.readline()):
                with httpx.Client(base_url=address[0], timeout=60) as client:
                    client.process = process
                    yield client
        finally:
            process.send_signal(signal.SIGINT)
            stdout = process.communicate(timeout=60)[0]
            stderr_file.seek(0)
            log = stdout + stderr_file.read()
    assert (process.returncode, "Traceback" in log) == (0, False), log
    client.log = log


def get_center_pixel(response):
    image = open_png(response)
    return image.getpixel((image.width // 2, image.height // 2))


def request_icon(client, site, **parameters):
    return client.get("/icon", params={"url": getattr(site, "url", site), **parameters})


def get_max_age(response):
    return int(response.headers["cache-control"].removeprefix("public, max-age="))


def make_blocking_route(release_event, response):
    """Return a route that responds once `release_event` is set."""

    async def wait_and_respond(_):
        await asyncio.to_thread(release_event.wait, 60)
        return response

    return wait_and_respond


@pytest.fixture(scope="module")
def crawled(tmp_path_factory):
    with crawl_sample_dataset(tmp_path_factory.mktemp("service")) as crawled:
        yield crawled


@pytest.fixture(scope="module")
def client(crawled):
    with run_serve_command(
        crawled.output, *build_setting_arguments(crawled.web, **LOOPBACK)
    ) as client:
        yield client
    assert client.log == ""


@pytest.fixture
def clock(monkeypatch):
    """`clock.offset_seconds` is added to the service's wall-clock time."""
    clock = SimpleNamespace(offset_seconds=0, time=lambda: time.time() + clock.offset_seconds)
    clock.monotonic, clock.strftime, clock.gmtime = time.monotonic, time.strftime, time.gmtime
    monkeypatch.setattr("faviconcrawl.core.rows.time", clock)
    for module in ("fetcher", "responses", "sources"):
        monkeypatch.setattr(f"faviconcrawl.service.{module}.time", clock)
    return clock


@pytest.fixture
def start_fetching_service(options, tmp_path):
    """Return a function that mounts the service with fetching enabled and no dataset."""
    options |= {"local_seeds": False, "allow_networks": "127.0.0.1", "retry": False}
    return lambda **overrides: mount_service(
        create_app(fetch=True, cache=tmp_path / "cache", **options | overrides)
    )


@pytest.mark.parametrize(("form", "size", "miss_status"), URL_FORMS)
def test_each_url_form_returns_the_icon_or_a_letter(client, form, size, miss_status):
    for host, match in [("example.com", "host"), ("WWW.Example.com", "host"), ("a.example.com", "parent"), ("bücher.example", "host")]:  # fmt: skip
        response = client.get(form.format(host))
        assert (response.status_code, get_outcome(response), get_center_pixel(response)) == (
            200,
            "hit",
            NAVY,
        )
        assert (open_png(response).size, response.headers["x-favicon-match"]) == (
            (size, size),
            match,
        )
    # linkding requests `https://None` when a bookmark has no host.
    for host, cause in [("example.org", "unknown"), ("None", "unknown"), ("[oops", "invalid_seed")]:
        miss = client.get(form.format(host))
        assert (miss.status_code, get_outcome(miss)) == (miss_status, cause)
        assert open_png(miss).size == (size, size)


def test_a_row_without_a_usable_icon_is_a_miss(client, crawled):
    iconless, damaged = (
        request_icon(client, crawled.iconless),
        request_icon(client, crawled.damaged, size=20),
    )
    assert (get_outcome(iconless), get_outcome(damaged)) == ("no_icon", "unreadable")
    assert iconless.content == results.render_letter("bare.test", 32)


def test_theme_adds_a_background_tile_to_an_illegible_icon(client, crawled):
    get_margin_pixel = lambda theme: open_png(
        request_icon(client, crawled.black, theme=theme)
    ).getpixel((4, 16))
    assert get_margin_pixel("light")[3] == 0
    assert min(get_margin_pixel("dark")) > 200


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/icon", 400, "url parameter is missing"),
        ("/s2/favicons?domain=&sz=32", 400, "domain or domain_url parameter is missing"),
        *((f"/icon?url=a.com&size={size}", 400, "from 1 to 1024") for size in ("0", "1025", "-1", "big", "16..32", "64..32..16", "٣٢")),
        ("/ip3/a.com.ico?theme=sepia", 400, "light or dark"),
        pytest.param(f"/icon?url=a.com/{'a' * 9000}", 414, "8192 characters", id="long"),
        ("/row?url=[oops", 400, "not a domain"),
        ("/row?url=example.org", 404, "no row"),
    ],
)  # fmt: skip
def test_invalid_request_error_names_the_cause(client, path, status, cause):
    response = client.get(path)
    assert (response.status_code, cause in response.json()["error"]) == (status, True)


@given(st.text() | st.text("a.:/[]@%\\?#\0-1w"))
@example("www.")
def test_any_text_gets_an_image(client, text):
    assert get_outcome(request_icon(client, text or " ", size=1)) in ("unknown", "invalid_seed")


def test_etag_max_age_and_conditional_requests_follow_http_caching(client):
    first = request_icon(client, "example.com")
    etag = first.headers["etag"]
    assert etag == client.get("/www.example.com/icon.png").headers["etag"]
    assert etag != request_icon(client, "example.com", size=33).headers["etag"]
    assert (get_max_age(first), get_max_age(request_icon(client, "example.org"))) == (86400, 3600)
    for if_none_match, status in [(etag, 304), (f'"other", W/{etag}', 304), ('"other"', 200)]:
        revalidated = client.get(first.url, headers={"If-None-Match": if_none_match})
        assert (revalidated.status_code, revalidated.headers["etag"]) == (status, etag)
        assert revalidated.content == (first.content if status == 200 else b"")
    miss = client.get("/ip3/example.org.ico")
    assert client.get(miss.url, headers={"If-None-Match": miss.headers["etag"]}).status_code == 404
    assert client.head(first.url).headers["content-length"] == str(len(first.content))
    assert client.post(first.url).status_code == 405


def test_row_and_health_endpoints_return_json(client, crawled):
    assert client.get("/row", params={"url": crawled.black.url}).json() == crawled.rows[0]
    health = client.get("/health").json()
    assert (health["status"], health["fetch"]) == ("ok", False)


def test_dataset_files_are_not_served_and_unknown_sites_are_not_fetched(client, crawled):
    files = [file.relative_to(crawled.output) for file in crawled.output.rglob("*")]
    for path in [*files, "icons/%2e%2e/report.jsonl", "ip3/..%2Freport.jsonl.ico", "front.html"]:
        assert client.get(f"/{path}").json() == {"error": "Not Found"}
    unknown_site = crawled.web.site({"/favicon.ico": png()})
    assert (get_outcome(request_icon(client, unknown_site)), unknown_site.requests) == (
        "unknown",
        [],
    )


def test_new_run_is_reloaded_and_unknown_sites_are_fetched(web, dataset, tmp_path):
    site, added, iconless = (web.site({"/favicon.ico": png()}) for _ in range(3))
    iconless.routes = {"/": page()}
    subdomain = web.site({"/favicon.ico": png()}, f"app.{iconless.host}")
    dataset.list(site, iconless).crawl()
    flags = ["--fetch", "--cache", tmp_path / "cache", "--access-log"]
    with run_serve_command(
        dataset.output, *flags, *build_setting_arguments(web, **LOOPBACK)
    ) as client:
        request_count = len(site.requests + iconless.requests)
        before, run_before = request_icon(client, site), client.get("/health").json()["run"]
        assert (get_center_pixel(before), get_outcome(request_icon(client, iconless))) == (
            NAVY,
            "no_icon",
        )
        assert len(site.requests + iconless.requests) == request_count
        for unknown in (added, subdomain):
            assert request_icon(client, unknown).headers["x-favicon-match"] == "fetched"

        site.routes["/favicon.ico"] = png(color="teal")
        dataset.list(site, iconless, added).crawl()
        wait_until(lambda: get_center_pixel(request_icon(client, site)) == TEAL)
        assert request_icon(client, site).headers["etag"] != before.headers["etag"]
        assert request_icon(client, added).headers["x-favicon-match"] == "host"
        assert client.get("/health").json()["run"] != run_before
    assert site.host in client.log


def test_fetch_mode_deduplicates_sanitizes_and_caches_visits(web, tmp_path):
    release_event = threading.Event()
    white = encoded(Image.new("RGBA", (32, 32), "white"))
    home = page(link("/i.png") + link("/dark.png", media="(prefers-color-scheme: dark)"))
    site = web.site(
        {"/": make_blocking_route(release_event, home), "/i.png": png(), "/dark.png": white}
    )
    fast_site, iconless = web.site({"/favicon.ico": png()}), web.site({"/": page()})
    command = ["--fetch", "--cache", tmp_path, *build_setting_arguments(web, **LOOPBACK)]
    url_variants = [f"https://ann:secret@{site.server}/private?token=1", f"www.{site.server}", site.server]  # fmt: skip
    with run_serve_command(*command) as client, ThreadPoolExecutor(12) as executor:
        responses = executor.map(
            lambda n: request_icon(client, url_variants[n % 3], size=16 + n), range(12)
        )
        wait_until(lambda: site.paths)
        assert (
            get_outcome(request_icon(client, fast_site)),
            get_outcome(request_icon(client, iconless)),
        ) == ("hit", "no_icon")
        release_event.set()
        assert [get_center_pixel(response) for response in responses] == [NAVY] * 12
        assert get_center_pixel(request_icon(client, site, theme="dark")) == WHITE
    assert client.log == ""
    assert site.paths.count("/") == 1
    assert not re.search("private|token|secret|authorization", repr(site.requests))
    assert (tmp_path / "fetched.sqlite").stat().st_mode & 0o077 == 0

    request_count = len(site.requests + iconless.requests)
    with run_serve_command(*command) as client:
        assert (
            get_outcome(request_icon(client, site)),
            get_outcome(request_icon(client, iconless)),
        ) == ("hit", "no_icon")
        assert (
            client.get("/row", params={"url": site.url}).json()["icon"]["url"] == f"{site.url}i.png"
        )
    assert len(site.requests + iconless.requests) == request_count

    # By default, local addresses are refused, even if cached under FAVICON_ALLOW_NETWORKS.
    by_address = web.site({"/favicon.ico": png()}, "127.0.0.1", tls=False)
    with run_serve_command("--fetch", "--cache", tmp_path, *build_setting_arguments(web)) as client:
        assert {get_outcome(request_icon(client, local)) for local in (site, by_address)} == {
            "address_refused"
        }
        detail = client.get("/row", params={"url": site.url}).json()["detail"]
        assert (f"{site.host} leads to a " in detail, "127.0.0.1" in detail) == (True, False)
    assert len(site.requests + iconless.requests + by_address.requests) == request_count


def test_transient_failure_expires_early_and_keeps_the_cached_icon(
    web, start_fetching_service, clock
):
    down, iconless = web.site(FAILING_ROUTES), web.site({"/": page()})
    working = web.site({"/": page(link("/old.png")), "/old.png": png()})
    get_row = lambda site: client.get("/row", params={"url": site.url}).json()
    with start_fetching_service() as client:
        assert [get_outcome(request_icon(client, site)) for site in (down, iconless, working)] == ["http_error", "no_icon", "hit"]  # fmt: skip
        assert get_max_age(request_icon(client, down)) <= 600
        # Use new paths: the finder's response cache expires by the real clock.
        down.routes = iconless.routes = {"/": page(link("/new.png")), "/new.png": png()}
        clock.offset_seconds = 300
        assert [get_outcome(request_icon(client, site)) for site in (down, iconless)] == [
            "http_error",
            "no_icon",
        ]
        clock.offset_seconds = 700
        assert [get_outcome(request_icon(client, site)) for site in (down, iconless)] == [
            "hit",
            "no_icon",
        ]

        working.routes = FAILING_ROUTES
        clock.offset_seconds = 8 * 86400
        assert get_outcome(request_icon(client, iconless)) == "hit"
        wait_until(lambda: get_row(working)["change"] == "stale")
        assert get_center_pixel(request_icon(client, working)) == NAVY
        working.routes = {"/": page(link("/new.png")), "/new.png": png(color="teal")}
        clock.offset_seconds += 700
        wait_until(lambda: get_center_pixel(request_icon(client, working)) == TEAL)

        working.routes = {"/": page()}
        clock.offset_seconds += 8 * 86400
        wait_until(lambda: get_row(working)["status"] == "no_icon")
        assert get_center_pixel(request_icon(client, working)) == TEAL
        checked_at = get_row(working)["checked_at"]
        clock.offset_seconds += 2 * 86400  # As in a dataset, a loss requires 3 visits and 3 days.
        wait_until(lambda: get_row(working)["checked_at"] != checked_at)
        assert get_center_pixel(request_icon(client, working)) == TEAL
        clock.offset_seconds += 2 * 86400
        wait_until(lambda: get_outcome(request_icon(client, working)) == "no_icon")


def test_concurrent_and_pending_visits_are_limited(web, start_fetching_service, monkeypatch):
    monkeypatch.setattr(sources, "VISIT_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(fetcher, "MAX_PENDING_VISITS", 4)
    release_event = threading.Event()
    sites = [
        web.site({"/robots.txt": make_blocking_route(release_event, b""), "/favicon.ico": png()})
        for _ in range(5)
    ]
    with start_fetching_service(concurrency=2) as client:
        responses = [request_icon(client, site) for site in sites]
        assert [get_outcome(response) for response in responses] == ["pending"] * 4 + ["busy"]
        assert {response.headers["cache-control"] for response in responses} == {"no-cache"}
        assert client.get("/row", params={"url": sites[0].url}).status_code == 503
        wait_until(lambda: web.active == 2)
        assert [bool(site.requests) for site in sites] == [True, True, False, False, False]
        release_event.set()
        wait_until(lambda: all(get_outcome(request_icon(client, site)) == "hit" for site in sites))
    assert [site.paths.count("/") for site in sites] == [1] * 5


def test_cache_size_is_limited_and_a_corrupt_cache_is_replaced(
    web, start_fetching_service, tmp_path
):
    noise = encoded(Image.effect_noise((400, 400), 90))
    sites = [web.site({"/favicon.ico": noise}) for _ in range(12)]
    assert len(noise) * len(sites) > 1_500_000
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/fetched.sqlite").write_bytes(b"not a database" * 100)
    with start_fetching_service(cache_size=1) as client:
        assert {get_outcome(request_icon(client, site)) for site in sites} == {"hit"}
        assert (tmp_path / "cache/fetched.sqlite").stat().st_size <= 1_000_000
        assert sum(file.stat().st_size for file in tmp_path.glob("cache/*")) < 1_300_000
        assert {get_outcome(request_icon(client, sites[n], size=20)) for n in (-1, 0)} == {"hit"}
    assert [sites[n].paths.count("/") for n in (-1, 0)] == [1, 2]


@pytest.fixture
def slow_icon(monkeypatch):
    """Block rendering of example.com's icon until the returned event is set."""
    release_event, render_png, slow_calls = threading.Event(), icons.render_png, []

    def render_blocking(icon, *arguments):
        if icon == png(64):
            slow_calls.append(arguments)
            release_event.wait(60)
        return render_png(icon, *arguments)

    monkeypatch.setattr(render, "render_png", render_blocking)
    monkeypatch.setattr(render, "_cache", {})
    return release_event, slow_calls


def test_slow_render_does_not_block_other_icons(crawled, slow_icon):
    release_event, slow_calls = slow_icon
    with mount_service(create_app(crawled.output)) as client, ThreadPoolExecutor(20) as executor:
        slow = executor.map(
            lambda n: request_icon(client, "example.com", size=100 + n // 2), range(20)
        )
        wait_until(lambda: slow_calls)
        others = [
            get_outcome(request_icon(client, site, size=77))
            for site in (crawled.black, "example.org")
        ]
        assert (others, len(slow_calls)) == (["hit", "unknown"], 1)
        release_event.set()
        assert ({get_outcome(response) for response in slow}, len(slow_calls)) == ({"hit"}, 10)


def test_render_timeout_returns_busy(crawled, slow_icon, monkeypatch):
    release_event, _ = slow_icon
    with mount_service(create_app(crawled.output)) as client:
        with monkeypatch.context() as patch:
            patch.setattr(rendering, "RENDER_TIMEOUT_SECONDS", 0.05)
            late = request_icon(client, "example.com", size=99)
        assert (get_outcome(late), late.headers["cache-control"]) == ("busy", "no-cache")
        release_event.set()
        assert get_outcome(request_icon(client, "example.com", size=99)) == "hit"


def test_repaired_file_is_rendered_at_the_maximum_size(tmp_path):
    noise = encoded(Image.frombytes("RGBA", (1024, 1024), random.Random(0).randbytes(4 << 20)))
    row = build_row("a.org", noise)
    file = publish(tmp_path, [row]) / row.icon.path
    file.write_bytes(b"cut")
    with mount_service(create_app(tmp_path)) as client:
        assert get_outcome(request_icon(client, "a.org", size=1024)) == "unreadable"
        file.write_bytes(noise)
        assert get_outcome(request_icon(client, "www.a.org", size=1024)) == "hit"


def test_shutdown_during_a_request_logs_no_traceback(web, tmp_path):
    site = web.site({"*": HANG})
    command = ["--fetch", "--cache", tmp_path, *build_setting_arguments(web, **LOOPBACK)]
    with run_serve_command(*command) as client, ThreadPoolExecutor(1) as executor:
        executor.submit(request_icon, client, site)
        wait_until(lambda: site.requests)
        for _ in range(2):  # The second SIGINT skips the graceful shutdown timeout.
            client.process.send_signal(signal.SIGINT)
            time.sleep(0.2)
        client.process.wait(60)
    assert client.log == ""


def test_startup_error_prints_one_line_with_the_cause(crawled, client, tmp_path):
    def get_startup_error(*command):
        process = run(*command, cwd=tmp_path)
        assert (process.returncode, process.stderr.count("\n")) == (2, 1), process.stderr
        return process.stderr

    serve = ("faviconcrawl", "serve")
    (tmp_path / "file").touch()
    assert str(tmp_path / "output") in get_startup_error(*serve)
    assert "already in use" in get_startup_error(
        *serve, crawled.output, "--port", client.base_url.port
    )
    assert "Cannot keep a cache in file" in get_startup_error(*serve, "--fetch", "--cache", "file")
    assert "FAVICON_SIZE" in get_startup_error(*serve, "--fetch", "-s", "FAVICON_SIZE=big")
    code_without_uvicorn = (
        "import sys; sys.modules['uvicorn'] = None; from faviconcrawl.cli import main; main()"
    )
    assert "faviconcrawl[serve]" in get_startup_error("python", "-c", code_without_uvicorn, "serve")
