"""Concurrency limits, delays, retries and robots.txt, as a server observes them."""

import signal
import time
from email.utils import formatdate
from itertools import pairwise

import pytest

import faviconcrawl
from tests.support.commands import wait_until
from tests.support.images import png
from tests.support.web import HANG, Response, link, page, redirect

ICON = png(192)
PAGE = page(link("/i.png"))
BASIC_ROUTES = {"/": PAGE, "/i.png": ICON}
SLOW_ROUTES = {"*": Response(PAGE, delay=0.15), "/i.png": Response(ICON, delay=0.15)}


def get_mean_interval(requests):
    """Return the mean request interval. A loaded server may timestamp a single request late."""
    return (requests[-1].at - requests[0].at) / (len(requests) - 1)


def make_response_sequence(initial_responses, default):
    responses = iter(initial_responses)
    return lambda request: next(responses, default)


@pytest.mark.parametrize("workers", [1, 2])
def test_per_domain_concurrency_limit_is_enforced(web, dataset, workers):
    site = web.site(SLOW_ROUTES)
    dataset.list(*(f"{site.url}{n}" for n in range(10)))
    dataset.crawl(CONCURRENT_REQUESTS_PER_DOMAIN=3, FAVICON_WORKERS=workers)
    assert max(request.concurrency for request in site.requests) == 3


@pytest.mark.parametrize("workers", [1, 2])
def test_global_concurrency_limit_is_enforced(web, dataset, workers):
    dataset.list(*(web.site(SLOW_ROUTES) for _ in range(16))).crawl(
        CONCURRENT_REQUESTS=5, FAVICON_WORKERS=workers
    )
    assert 3 <= web.max_concurrency <= 5


def test_download_delay_spaces_requests_without_causing_timeouts(web, dataset):
    site = web.site({"*": PAGE, "/i.png": ICON})
    dataset.list(*(f"{site.url}{n}" for n in range(5)))
    rows = dataset.crawl(
        DOWNLOAD_DELAY=0.5, DOWNLOAD_DELAY_JITTER=0, DOWNLOAD_TIMEOUT=1, FAVICON_SITE_TIMEOUT=1
    )
    assert [row["status"] for row in rows] == ["ok"] * 5
    assert len(site.requests) == 7  # robots.txt, five pages, and the icon that they share
    assert get_mean_interval(site.requests) > 0.45
    assert min(later.at - earlier.at for earlier, later in pairwise(site.requests)) > 0.25


def test_autothrottle_follows_the_servers_latency(web, dataset):
    site = web.site(SLOW_ROUTES)
    dataset.list(*(f"{site.url}{n}" for n in range(3))).crawl(
        AUTOTHROTTLE_ENABLED=1,
        AUTOTHROTTLE_START_DELAY=0,
        AUTOTHROTTLE_TARGET_CONCURRENCY=0.3,
        DOWNLOAD_DELAY_JITTER=0,
    )
    assert get_mean_interval(site.requests[1:]) > 0.4


def test_suspending_the_process_causes_no_timeout(web, dataset):
    site = web.site({"/": Response(PAGE, delay=0.5), "/i.png": ICON})
    with dataset.list(site).start(DOWNLOAD_TIMEOUT=2, FAVICON_SITE_TIMEOUT=2.5) as crawl:
        wait_until(lambda: site.paths)
        crawl.send_signal(signal.SIGSTOP)
        time.sleep(3)
        crawl.send_signal(signal.SIGCONT)
    assert dataset.rows[0]["status"] == "ok"


@pytest.mark.parametrize(
    ("settings", "attempt_counts"),
    [
        ({}, [6, 1, 6, 2]),  # 3 attempts in each of 2 visits
        ({"RETRY_ENABLED": False}, [1, 1, 1, 1]),
        (
            {
                "RETRY_TIMES": 1,
                "RETRY_HTTP_CODES": "418",
                "RETRY_EXCEPTIONS": "scrapy.exceptions.DownloadTimeoutError",
            },
            [2, 2, 2, 4],
        ),
    ],
)
def test_retry_settings_determine_the_attempt_count(web, dataset, settings, attempt_counts):
    sites = [
        web.site({"/": response})
        for response in (Response(status=503), Response(status=418), Response(raw=b""), HANG)
    ]
    dataset.list(*sites).crawl(DOWNLOAD_TIMEOUT=1, **settings)
    assert [site.paths.count("/") for site in sites] == attempt_counts


def test_default_headers_user_agent_and_user_middleware_are_applied(web, dataset):
    site = web.site({"/": page(link("/wrong.png")), "/icon.png": ICON})
    [row] = dataset.list(site).crawl(
        USER_AGENT="mybot/2",
        DEFAULT_REQUEST_HEADERS={"Accept-Language": "de"},
        DOWNLOADER_MIDDLEWARES={"tests.support.plugins.HeaderMiddleware": 500},
    )
    assert row["icon"]["source"] == "icon"
    seen = {
        (
            request.headers["user-agent"],
            request.headers["accept-language"],
            request.headers["x-stamp"],
        )
        for request in site.requests
    }
    assert seen == {("mybot/2", "de", "yes")}


def test_the_user_agent_names_the_crawler(web, find):
    find(site := web.site(BASIC_ROUTES))
    assert "faviconcrawl/" in site.requests[0].headers["user-agent"]


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_delays_the_retry(web, find, as_date):
    retry_after = formatdate(time.time() + 3, usegmt=True) if as_date else 2
    site = web.site(
        {
            "/": make_response_sequence(
                [Response(status=429, headers={"Retry-After": retry_after})], PAGE
            ),
            "/i.png": ICON,
        }
    )
    assert find(site).status == "ok"
    assert site.requests[2].at - site.requests[1].at >= 1


def test_retry_after_beyond_the_site_timeout_ends_the_visit(web, find):
    site = web.site(
        {"/": Response(status=429, headers={"Retry-After": 3600}), "/favicon.ico": ICON}
    )
    assert (find(site).status, site.paths) == ("blocked", ["/"])


def test_crawl_delay_spaces_requests_and_is_refused_above_the_limit(web, find):
    site = web.site(BASIC_ROUTES | {"/robots.txt": b"User-agent: *\nCrawl-delay: 0.4"})
    assert find(site).status == "ok"
    assert all(later.at - earlier.at >= 0.39 for earlier, later in pairwise(site.requests))
    site.routes["/robots.txt"] = b"User-agent: *\nCrawl-delay: 600"
    result = find(site)
    assert (result.status, "600 s between" in result.detail) == ("robots", True)


DISALLOW_ALL = b"User-agent: *\nDisallow: /\n"
ROBOTS = {
    "a 404's body": (Response(DISALLOW_ALL, 404), "ok"),
    "403": (Response(DISALLOW_ALL, 403), "ok"),
    "503": (Response(status=503), "http_error"),
    "no response": (HANG, "timeout"),
    "a redirect loop": (redirect("/robots.txt"), "ok"),
    "a redirect": (redirect("/all.txt"), "robots"),
    "a byte order mark": (b"\xef\xbb\xbf" + DISALLOW_ALL, "robots"),
    "our own group": (DISALLOW_ALL + b"User-agent: FaviconCrawl\nAllow: /", "ok"),
    "another agent's group": (b"User-agent: Mozilla\nDisallow: /", "ok"),
    "a group for the start of our name": (b"User-agent: Favicon\nDisallow: /", "ok"),
    "our name with a version": (b"User-agent: faviconcrawl/2\nDisallow: /", "robots"),
    "429": (Response(status=429), "blocked"),
    "the longest match": (DISALLOW_ALL + b"Allow: /$\nAllow: /*.png$", "ok"),
    "the icon alone": (b"User-agent: *\nDisallow: /i.png", "robots"),
    "rules after 400 KB": (b"# x\n" * 100_000 + DISALLOW_ALL, "robots"),
    "rules past the limit": (b"# x\n" * 200_000 + DISALLOW_ALL, "ok"),
}


@pytest.mark.parametrize("name", ROBOTS)
def test_robots_txt_response_determines_the_status(web, find, name):
    robots, status = ROBOTS[name]
    site = web.site(BASIC_ROUTES | {"/robots.txt": robots, "/all.txt": DISALLOW_ALL})
    assert find(site, timeout=1 if robots is HANG else 10, retry=False).status == status
    assert ("/i.png" in site.paths) == (status == "ok")


def test_robots_txt_applies_to_icon_hosts_and_is_fetched_once(web, dataset):
    cdn = web.site({"/robots.txt": b"User-agent: *\nDisallow: /no", "*": ICON})
    dataset.list(*(web.site({"/": page(link(cdn.url + name))}) for name in ("no", "yes", "yes")))
    assert [row["status"] for row in dataset.crawl()] == ["robots", "ok", "ok"]
    assert [request.path for request in cdn.requests] == ["/robots.txt", "/yes"]
    assert [row["status"] for row in dataset.crawl(ROBOTSTXT_OBEY=False)] == ["ok"] * 3


def test_redirects_can_be_disabled(web, dataset):
    site = web.site({"/": redirect("/next"), "/next": page()})
    [row] = dataset.list(site).crawl(REDIRECT_ENABLED=False)
    assert (row["status"], "/next" in site.paths) == ("http_error", False)


def test_uniformly_high_latency_causes_no_hedged_requests(web, options):
    delay_response = lambda body: Response(body, delay=0.7)
    routes = {
        "/": delay_response(page(link("/b.png") + link("/a.png"))),
        "/a.png": delay_response(png(192)),
        "/robots.txt": delay_response(b""),
    }
    sites = [web.site(routes) for _ in range(30)]
    results = faviconcrawl.find_many([site.url for site in sites], timeout=4, **options)
    assert [result.status for result in results] == ["ok"] * 30
    assert [site.paths for site in sites] == [["/", "/a.png"]] * 30
