"""Filters, portals, wrong clocks and maintenance pages, through the real command."""

import datetime
from types import SimpleNamespace

from tests.support import certificates
from tests.support.commands import read_jsonl, snapshot
from tests.support.images import png, sha256
from tests.support.web import Response, link, page, redirect

LOGO = png(300, color="orange")
PORTAL = {"/robots.txt": None, "/logo": LOGO, "*": page(link("/logo"), title="Guest Wi-Fi")}
A_YEAR_AHEAD = SimpleNamespace(
    datetime=SimpleNamespace(
        now=lambda zone: datetime.datetime.now(zone) + datetime.timedelta(365)
    ),
    timedelta=datetime.timedelta,
    UTC=datetime.UTC,
)


def build_healthy_routes(n):
    return {"/": page(link("/i.png")), "/i.png": png(128 + n)}


def read_published_files(dataset):
    return {name: data for name, data in snapshot(dataset.output).items() if "/state/" not in name}


def test_run_that_loses_most_icons_is_refused_with_its_cause(web, dataset, monkeypatch):
    sites, portal = [web.site(build_healthy_routes(n)) for n in range(22)], web.site(PORTAL)
    dataset.list(*sites).crawl()
    assert dataset.summary["warnings"] == []
    before = read_published_files(dataset)

    def crawl_expecting_refusal():
        line = dataset.crawl_expecting_error(exit=4, RETRY_ENABLED=False)
        assert read_published_files(dataset) == before
        return line

    for site in sites:
        site.routes = {"*": page(title="Access denied")}
    assert "one page everywhere" in crawl_expecting_refusal()
    for n, site in enumerate(sites):
        site.routes = PORTAL if n % 2 else {"/": redirect(portal.url)}
    assert "Only 0 of the 22" in (line := crawl_expecting_refusal())
    assert "one page everywhere" in line
    for n, site in enumerate(sites):  # Simulate a fast clock: every certificate has expired.
        web.site(build_healthy_routes(n), site.host, days=-1)
    assert "clock" in crawl_expecting_refusal()
    with monkeypatch.context() as patch:  # Simulate a slow clock: no certificate is valid yet.
        patch.setattr(certificates, "datetime", A_YEAR_AHEAD)
        for n, site in enumerate(sites):
            web.site(build_healthy_routes(n), site.host)
        assert "clock" in crawl_expecting_refusal()


def test_portal_on_a_third_of_the_sites_keeps_their_icons_stale(web, dataset, tmp_path):
    sites, portal = [web.site(build_healthy_routes(n)) for n in range(20)], web.site(PORTAL)
    shared_icon_sites = [web.site({"/favicon.ico": png(64)}) for _ in range(20)]
    redirecting_sites = [web.site({"/": redirect(shared_icon_sites[0].url)}) for _ in range(20)]
    before = dataset.list(*sites, *shared_icon_sites, *redirecting_sites).crawl()
    assert {row["icon"]["shared_by"] for row in before[20:]} == {40}
    assert "one page everywhere" in dataset.summary["warnings"][0] in dataset.log

    for n, site in enumerate(sites):
        site.routes = PORTAL if n % 2 else {"/": redirect(portal.url)}
    for site in shared_icon_sites:
        site.routes["/favicon.ico"] = png(65)
    seeds = [*sites, *shared_icon_sites, *redirecting_sites, web.site(PORTAL)]
    rows = dataset.list(*seeds).crawl("-O", feed := tmp_path / "feed.jsonl", FAVICON_WORKERS=2)
    assert [row["change"] for row in rows] == ["stale"] * 20 + ["changed"] * 40 + ["new"]
    assert (rows[-1]["status"], rows[-1]["icon"]) == ("blocked", None)
    assert [row["icon"] for row in rows[:20]] == [row["icon"] for row in before[:20]]
    assert read_jsonl(feed) == rows
    assert not list(dataset.output.glob(f"icons/*/{sha256(LOGO)}*"))

    rows = dataset.list(*seeds, web.site(PORTAL), web.site(build_healthy_routes(30))).crawl(
        "-a", "only=new"
    )
    assert [row["status"] for row in rows[-3:]] == ["blocked", "blocked", "ok"]


def build_response(status, body="", **headers):
    return Response(
        body, status, {name.replace("_", "-"): value for name, value in headers.items()}
    )


def build_catch_all_routes(response):
    return {"/robots.txt": None, "*": response}


AKAMAI = page("""<meta http-equiv="refresh" content="5; URL='/?bm-verify=AAQ'">""", title="&nbsp;")
# Each case has the routes that replace a healthy site's, and the expected status.
FAILURES = {
    "maintenance": (build_catch_all_routes(page(title="Back soon")), "no_icon"),
    "404 everywhere": ({}, "no_icon"),
    "404 for the icon": (build_healthy_routes(0) | {"/i.png": None}, "no_icon"),
    "HTML for the icon": (build_healthy_routes(0) | {"/i.png": page()}, "no_icon"),
    "SiteGround": (
        build_catch_all_routes(build_response(202, page(title=""), sg_captcha="challenge")),
        "blocked",
    ),
    "Imunify360": (build_catch_all_routes(page(title="One moment, please...")), "blocked"),
    "LiteSpeed": (build_catch_all_routes(page(title="Bot Verification")), "blocked"),
    "Akamai": (build_catch_all_routes(AKAMAI), "blocked"),
    "429 for the icon": (build_healthy_routes(0) | {"/i.png": build_response(429)}, "blocked"),
    "AWS": (
        build_healthy_routes(0) | {"/i.png": build_response(202, x_amzn_waf_action="challenge")},
        "blocked",
    ),
    "refresh to 403": (
        {"/": page('<meta http-equiv="refresh" content="0; url=/x">'), "/x": build_response(403)},
        "blocked",
    ),
}


def test_a_missed_icon_is_stale_until_its_loss_is_confirmed(web, dataset):
    sites = {name: web.site(build_healthy_routes(n)) for n, name in enumerate(FAILURES)}
    icons = [row["icon"] for row in dataset.list(*sites.values()).crawl()]
    for name, site in sites.items():
        site.routes = FAILURES[name][0]

    def crawl_after_days(days):
        env = {"SCRAPY_SETTINGS_MODULE": "tests.support.clock_offset_settings", "PYTHONPATH": "."}
        return dataset.crawl(env=env | {"CLOCK_OFFSET_DAYS": days}, RETRY_ENABLED=False)

    for days in (1, 5):
        rows = crawl_after_days(days)
        statuses = dict(zip(sites, (row["status"] for row in rows), strict=True))
        assert statuses == {name: status for name, (_, status) in FAILURES.items()}
        assert [(row["change"], row["icon"]) for row in rows] == [("stale", icon) for icon in icons]
    assert not any("bm-verify" in path for path in sites["Akamai"].paths)
    rows = crawl_after_days(6)
    assert [row["change"] for row in rows] == ["lost"] * 4 + ["stale"] * 7
    assert rows[0]["previous_icon"]["sha256"] == sha256(dataset.read_file(icons[0]["path"]))


def test_first_run_failures_log_a_warning_and_are_not_carried_over(web, dataset):
    sites = [web.site(build_healthy_routes(n)) for n in range(20)]
    answers, web.names.answers = web.names.answers, {sites[0].host: "127.0.0.1"}
    dataset.list(*sites).crawl(RETRY_ENABLED=False)
    assert "the resolver" in dataset.summary["warnings"][0] in dataset.log
    web.names.answers = answers
    assert {row["status"] for row in dataset.crawl(FAVICON_MAX_AGE="6d")} == {"ok"}
    assert dataset.summary["carried_over"] == 1
