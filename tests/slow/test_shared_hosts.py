"""Shared hosts, rate limits and slow servers. Each reachable site gets its expected icon."""

import asyncio
import time
from itertools import pairwise

import psutil
import pytest

import faviconcrawl
from tests.support.images import png, sha256
from tests.support.load import (
    BASIC_ROUTES,
    ICON,
    PAGE,
    SCALED_ENV,
    SMALL_ICON,
    get_icon_hashes,
    has_expected_icons,
    make_rate_limit,
)
from tests.support.web import HANG, Response, link, page, redirect


def add_cdn_sites(web, cdn, count):
    return [
        web.site({"/": page(link(f"{cdn.url}{n}.png")), "/favicon.ico": SMALL_ICON}, tls=False)
        for n in range(count)
    ]


@pytest.mark.parametrize(("settings", "limit"), [({}, 32), ({"CONCURRENT_REQUESTS_PER_IP": 2}, 2)])
def test_per_ip_limit_applies_across_workers(web, dataset, settings, limit):
    routes = {"/": Response(PAGE, delay=limit / 50), "/i.png": ICON}
    sites = [web.site(routes, tls=False) for _ in range(20 + 2 * limit)]
    assert has_expected_icons(dataset.list(*sites).crawl(FAVICON_WORKERS=3, **settings))
    assert limit / 2 < web.max_concurrency <= limit


def test_shared_cdn_limit_applies_across_workers(web, dataset):
    cdn = web.site({"*": Response(ICON, delay=0.1), "/robots.txt": b""})
    assert has_expected_icons(dataset.list(*add_cdn_sites(web, cdn, 40)).crawl(FAVICON_WORKERS=2))
    assert 2 < max(request.concurrency for request in cdn.requests) <= 4


@pytest.mark.parametrize("status", [429, 503])
def test_address_that_rejects_high_concurrency_loses_no_icon(web, dataset, status):
    delay_response = lambda body: Response(body, delay=0.05)
    routes = {
        "/robots.txt": delay_response(b""),
        "/": delay_response(PAGE),
        "/i.png": delay_response(ICON),
    }
    sites = [web.site(routes, tls=False) for _ in range(60)]
    web.intercept = lambda site, request: Response(status=status) if web.active > 6 else None
    assert has_expected_icons(dataset.list(*sites).crawl())
    assert 0 < sum(request.status == status for site in sites for request in site.requests) < 64


def test_deep_links_share_one_icon_request_and_do_not_block_other_sites(web, dataset):
    host = web.site({"*": Response(PAGE, delay=0.05), "/i.png": ICON})
    others = [web.site(BASIC_ROUTES) for _ in range(5)]
    dataset.list(*(f"{host.url}{n}" for n in range(150)), *others)
    assert has_expected_icons(dataset.crawl(env=SCALED_ENV, CONCURRENT_REQUESTS=16))
    assert sorted(host.paths) == sorted(["/i.png", *(f"/{n}" for n in range(150))])
    assert max(site.requests[-1].at for site in others) < host.requests[75].at


def test_retry_after_delays_queued_requests(web, dataset):
    try_acquire, host = make_rate_limit(30, 1), web.site({"*": PAGE, "/i.png": ICON})
    rate_limited = Response(status=429, headers={"Retry-After": 1})
    web.intercept = lambda site, request: None if try_acquire() else rate_limited
    assert has_expected_icons(dataset.list(*(f"{host.url}{n}" for n in range(80))).crawl())
    assert 0 < sum(request.status == 429 for request in host.requests) <= 16


def test_cdn_rate_limit_without_retry_after_loses_no_icon(web, dataset):
    try_acquire = make_rate_limit(10, 0.25)
    cdn = web.site(
        {"*": lambda request: ICON if try_acquire() else Response(status=429), "/robots.txt": b""}
    )
    assert has_expected_icons(dataset.list(*add_cdn_sites(web, cdn, 80)).crawl(FAVICON_WORKERS=2))
    assert 0 < sum(request.status == 429 for request in cdn.requests) < 40


def test_hanging_cdn_is_skipped_and_does_not_block_other_sites(web, dataset):
    cdn = web.site({"*": HANG, "/robots.txt": b""})
    sites, others = add_cdn_sites(web, cdn, 80), [web.site(BASIC_ROUTES) for _ in range(5)]
    rows = dataset.list(*sites, *others).crawl(
        env=SCALED_ENV, CONCURRENT_REQUESTS=16, DOWNLOAD_TIMEOUT=1
    )
    assert get_icon_hashes(rows) == [sha256(SMALL_ICON)] * 80 + [sha256(ICON)] * 5
    assert len(cdn.requests) < 40
    icon_requests = [
        request for site in others for request in site.requests if request.path == "/i.png"
    ]
    assert max(request.at for request in icon_requests) < cdn.requests[-1].at


def test_crawl_delays_lose_no_icon_and_do_not_block_other_sites(web, dataset):
    robots = {"/robots.txt": b"User-agent: *\nCrawl-delay: 0.2"}
    cdn = web.site(robots | {"*": ICON})
    moved = web.site(
        {"/robots.txt": b"User-agent: *\nCrawl-delay: 1", "/": redirect("/en/"), "/en/": PAGE}
        | {"/i.png": ICON}
    )
    sites, other = add_cdn_sites(web, cdn, 15), web.site(BASIC_ROUTES)
    too_slow = web.site(BASIC_ROUTES | {"/robots.txt": b"User-agent: *\nCrawl-delay: 61"})
    *rows, last = dataset.list(*sites, moved, other, too_slow).crawl(
        CONCURRENT_REQUESTS=4, FAVICON_SITE_TIMEOUT=2
    )
    assert has_expected_icons(rows)
    assert (last["status"], "61 s" in last["detail"], too_slow.paths) == ("robots", True, [])
    assert min(later.at - earlier.at for earlier, later in pairwise(cdn.requests)) >= 0.19
    assert moved.paths == ["/", "/en/", "/i.png"]
    assert other.requests[-1].at < cdn.requests[-4].at


def test_find_fails_when_the_crawl_delay_exceeds_the_site_timeout(web, find):
    site = web.site(BASIC_ROUTES | {"/robots.txt": b"User-agent: *\nCrawl-delay: 50"})
    result = find(site)
    assert (result.status, "50 s between" in result.detail, site.paths) == ("timeout", True, [])


def test_429_for_robots_txt_is_retried(web, find):
    responses = iter([Response(status=429, headers={"Retry-After": 1})])
    site = web.site(
        BASIC_ROUTES
        | {"/robots.txt": lambda request: next(responses, b"User-agent: *\nDisallow: /")}
    )
    assert (find(site).status, site.paths) == ("robots", [])


def test_shared_cache_is_partitioned_by_credentials_and_cookies(web, options):
    login_icon, cookie_icon = png(128, color="red"), png(128, color="green")
    select_by_login = lambda request: login_icon if "authorization" in request.headers else ICON
    select_by_cookie = lambda request: Response(
        cookie_icon if request.headers.get("cookie") else ICON, headers={"Vary": "Cookie"}
    )
    html = page(link("/c.png"))
    site = web.site(
        {"*": PAGE, "/i.png": select_by_login, "/c.png": select_by_cookie, "/without": html}
        | {"/with": Response(html, headers={"Set-Cookie": "a=1"})}
    )
    login = f"https://admin:word@{site.server}/"

    async def find_in_order(*seeds):
        async with faviconcrawl.Finder(**options) as finder:
            return [(await finder.find(seed)).icon.data for seed in seeds]

    seeds = (login, site.url, login, site.url + "with", site.url + "without")
    assert asyncio.run(find_in_order(*seeds)) == [login_icon, ICON, login_icon, cookie_icon, ICON]


def test_large_slow_bodies_use_bounded_memory(web, dataset):
    padding = bytes(1_000_000)

    async def stream_slowly(prefix):
        yield prefix
        for _ in range(4):
            yield padding
        await asyncio.sleep(1.5)

    routes = {
        "/": lambda request: Response(stream_slowly(PAGE.encode())),
        "/i.png": lambda request: Response(stream_slowly(ICON)),
    }
    dataset.list(*(web.site(routes, tls=False) for _ in range(64)))
    peak_rss = 0
    with dataset.start(CONCURRENT_REQUESTS_PER_IP=0, DOWNLOAD_TIMEOUT=60) as crawl:
        while crawl.poll() is None:
            peak_rss = max(peak_rss, psutil.Process(crawl.pid).memory_info().rss)
            time.sleep(0.05)
    assert dataset.summary["status"] == {"ok": 64}
    assert peak_rss < 300e6  # the bodies alone are 256 MB
