"""Local network failures and stalls are not attributed to sites and do not hang the run."""

import asyncio
import signal
import time

import pytest

import faviconcrawl
from tests.support.commands import wait_until
from tests.support.dns import REFUSED, SERVFAIL, SILENCE
from tests.support.images import ico
from tests.support.load import (
    BASIC_ROUTES,
    ICON,
    PAGE,
    SCALED_ENV,
    has_expected_icons,
    make_rate_limit,
)
from tests.support.log_messages import PAUSE_MESSAGE, RESUME_MESSAGE
from tests.support.web import HANG, Response, redirect

NO_RETRY_SETTINGS = {"RETRY_ENABLED": False, "CONCURRENT_REQUESTS": 16}


def make_outage_predicate(web, site_threshold, seconds):
    """Return a predicate that is true for `seconds` once `site_threshold` sites have a request."""
    start_times = []

    def is_outage():
        if not start_times and sum(bool(site.paths) for site in web.sites) >= site_threshold:
            start_times.append(time.monotonic())
        return bool(start_times) and time.monotonic() < start_times[0] + seconds

    return is_outage


def add_basic_sites(web, count):
    return [web.site(BASIC_ROUTES, tls=False) for _ in range(count)]


@pytest.mark.parametrize(("dns_failure", "workers"), [(SERVFAIL, 2), (SILENCE, 1)])
def test_resolver_outage_pauses_the_run_and_loses_no_icon(web, dataset, dns_failure, workers):
    sites, is_outage = add_basic_sites(web, 150), make_outage_predicate(web, 100, 4)
    web.names.get_failure = lambda: is_outage() and dns_failure
    settings = {"DOWNLOAD_TIMEOUT": 1, "FAVICON_WORKERS": workers, "LOGSTATS_INTERVAL": 0.2}
    assert has_expected_icons(dataset.list(*sites).crawl(**NO_RETRY_SETTINGS, **settings))
    assert "paused" in dataset.log


def test_resolver_outage_reaches_only_the_visits_that_hold_a_permit(web, dataset):
    sites, is_outage = add_basic_sites(web, 300), make_outage_predicate(web, 60, 3)
    failed_names = set()

    def fail_during_outage():
        if is_outage():
            failed_names.add(web.names.queries[-1])
            return SERVFAIL
        return None

    web.names.get_failure = fail_during_outage
    assert has_expected_icons(dataset.list(*sites).crawl(**NO_RETRY_SETTINGS))
    assert 0 < len(failed_names) < 4 * NO_RETRY_SETTINGS["CONCURRENT_REQUESTS"]


def test_resolver_that_refuses_excess_queries_loses_no_icon(web, dataset):
    sites, try_acquire = add_basic_sites(web, 120), make_rate_limit(50, 1.5)
    web.names.get_failure = lambda: not try_acquire() and REFUSED
    assert has_expected_icons(dataset.list(*sites).crawl(**NO_RETRY_SETTINGS))
    assert len(web.names.queries) < 3 * len(sites)


def test_resolver_that_drops_excess_queries_loses_no_icon(web, dataset):
    sites, try_acquire = add_basic_sites(web, 120), make_rate_limit(15, 0.5)
    web.names.get_failure = lambda: not try_acquire() and SILENCE
    assert has_expected_icons(dataset.list(*sites).crawl(DOWNLOAD_TIMEOUT=2, RETRY_ENABLED=False))


def test_network_outage_loses_no_icon(web, dataset):
    sites, is_outage = add_basic_sites(web, 80), make_outage_predicate(web, 30, 3)
    web.intercept = lambda site, request: is_outage() and HANG
    assert has_expected_icons(dataset.list(*sites).crawl(DOWNLOAD_TIMEOUT=1, **NO_RETRY_SETTINGS))


def test_outage_that_ends_before_its_visits_loses_no_icon(web, dataset):
    """Every visit has its page and is still requesting other paths when the outage ends."""
    sites, is_outage = add_basic_sites(web, 32), make_outage_predicate(web, 32, 3)

    async def hang_during_outage(request):
        while not is_outage() and not all(site.paths for site in sites):
            await asyncio.sleep(0.01)
        return HANG if is_outage() else ICON

    for site in sites[16:]:
        site.routes = BASIC_ROUTES | {"/i.png": hang_during_outage}
    web.intercept = lambda site, request: request.path != "/" and is_outage() and HANG
    assert has_expected_icons(dataset.list(*sites).crawl(DOWNLOAD_TIMEOUT=1, **NO_RETRY_SETTINGS))


def test_permanent_outage_exits_and_the_next_run_resumes(web, dataset):
    sites, is_outage = add_basic_sites(web, 80), make_outage_predicate(web, 30, 3600)
    web.intercept = lambda site, request: is_outage() and Response(raw=b"")
    dataset.list(*sites).crawl(exit=1, env=SCALED_ENV, **NO_RETRY_SETTINGS)
    assert PAUSE_MESSAGE in dataset.log
    assert "has been down" in dataset.log
    assert not (dataset.output / "report.jsonl").exists()
    web.intercept = lambda site, request: None
    assert has_expected_icons(dataset.crawl())
    assert RESUME_MESSAGE in dataset.log


def test_congestion_reduces_the_concurrency_limit_and_loses_no_icon(web, dataset):
    free_at = 0.0

    async def stream_over_shared_link():
        """Each chunk occupies the shared link for 8 ms, so 70 concurrent pages take 2.8 s."""
        nonlocal free_at
        for chunk in (b"<!-- filler -->",) * 4 + (PAGE.encode(),):
            free_at = max(free_at, time.monotonic()) + 0.008
            await asyncio.sleep(free_at - time.monotonic())
            yield chunk

    routes = {"/": lambda request: Response(stream_over_shared_link()), "/i.png": ICON}
    dataset.list(*(web.site(routes, tls=False) for _ in range(70)))
    settings = {"RETRY_ENABLED": False, "CONCURRENT_REQUESTS_PER_IP": 0, "DOWNLOAD_TIMEOUT": 1}
    assert has_expected_icons(dataset.crawl(**settings))


def test_suspending_the_process_fails_no_site(web, dataset):
    sites = add_basic_sites(web, 10)
    web.names.get_failure = lambda: SILENCE
    with dataset.list(*sites).start(DOWNLOAD_TIMEOUT=2, **NO_RETRY_SETTINGS) as crawl:
        wait_until(lambda: len(web.names.queries) >= 10)
        crawl.send_signal(signal.SIGSTOP)
        time.sleep(3)
        web.names.get_failure = lambda: None
        crawl.send_signal(signal.SIGCONT)
    assert has_expected_icons(dataset.rows)


def test_unresolvable_names_do_not_pause_the_run(web, dataset):
    sites = add_basic_sites(web, 5)
    web.names.answers |= {f"lame{n}.test": SERVFAIL for n in range(20)}
    unresolvable = [f"{kind}{n}.test" for kind in ("gone", "lame") for n in range(20)]
    dataset.list(*sites, *unresolvable).crawl(CONCURRENT_REQUESTS=32)
    assert dataset.summary["status"] == {"dns_error": 40, "ok": 5}
    assert PAUSE_MESSAGE not in dataset.log
    assert web.names.queries.count("gone7.test") == 1


def test_transient_failure_is_revisited_unless_the_previous_run_had_it(web, dataset):
    def make_route_that_hangs_once(response):
        responses = iter([HANG])
        return lambda request: next(responses, response)

    sites = [
        web.site(BASIC_ROUTES | {"/robots.txt": make_route_that_hangs_once(b"")}),
        web.site({"/": PAGE, "/i.png": make_route_that_hangs_once(ICON), "/favicon.ico": ico(16)}),
        down := web.site({"/": HANG}),
    ]
    rows = dataset.list(*sites).crawl(DOWNLOAD_TIMEOUT=1)
    assert has_expected_icons(rows[:2])
    assert (rows[2]["status"], down.paths.count("/")) == ("timeout", 2)
    dataset.crawl(DOWNLOAD_TIMEOUT=1)
    assert down.paths.count("/") == 3


def test_slow_robots_txt_behind_a_redirect_does_not_deadlock(web, dataset, unique_loopback_address):
    responses = iter([Response(status=503, delay=2)])
    serve_robots_txt = lambda request: next(responses, b"User-agent: *\nCrawl-delay: 0.3")
    web.site(
        BASIC_ROUTES | {"/robots.txt": serve_robots_txt},
        "a.test",
        port=443,
        address=unique_loopback_address,
    )
    to_https = lambda request: redirect(f"https://a.test{request.path}")
    web.site({"*": to_https}, "a.test", tls=False, port=80, address=unique_loopback_address)
    assert has_expected_icons(dataset.list("a.test", "http://a.test/").crawl())


def test_crawl_delay_is_refetched_after_the_rules_expire(web, options, monkeypatch):
    monkeypatch.setattr("faviconcrawl.http.robots_txt.RULES_TTL_SECONDS", 0.01)
    site = web.site({"*": PAGE, "/i.png": ICON, "/robots.txt": b"User-agent: *\nCrawl-delay: 0.1"})

    async def find_twice():
        async with faviconcrawl.Finder(**options) as finder:
            return [(await finder.find(f"{site.url}{n}")).status for n in range(2)]

    assert asyncio.run(find_twice()) == ["ok", "ok"]
    assert [request.path for request in site.requests].count("/robots.txt") == 2


def test_the_watchdog_ends_a_stuck_visit(web, dataset):
    stuck, fine = web.site(BASIC_ROUTES, "stuck.test", tls=False), web.site(BASIC_ROUTES, tls=False)
    rows = dataset.list(stuck, fine).crawl(
        FAVICON_STRATEGIES="tests.support.blocking_strategy.wait_forever,page",
        FAVICON_SITE_TIMEOUT=0.75,
    )
    assert [row["status"] for row in rows] == ["internal_error", "ok"]
    assert "no progress" in rows[0]["detail"]
