"""Repeated runs of the same command on the same output directory."""

import json
import time

import pytest

from tests.support.commands import read_jsonl, snapshot
from tests.support.images import ico, png, sha256
from tests.support.log_messages import RESUME_MESSAGE
from tests.support.web import Response, link, page

OLD, NEW, SMALL_ICON = png(192), png(192, color="red"), ico(16)
UNAVAILABLE = Response(status=503)
MANIFEST = b'{"icons": [{"src": "/i.png"}]}'


def build_basic_routes():
    return {"/": page(link("/i.png")), "/i.png": OLD, "/favicon.ico": SMALL_ICON}


def build_manifest_routes():
    return build_basic_routes() | {
        "/": page(link("/m", "manifest") + link("/favicon.ico")),
        "/m": MANIFEST,
    }


def get_outcome(row):
    return row["change"], row["icon"] and row["icon"]["sha256"]


def run_crawl(dataset, **settings):
    for site in dataset.web.sites:
        site.requests.clear()
    return dataset.crawl(RETRY_ENABLED=False, **settings)


def test_an_unchanged_site_sends_no_body(web, dataset):
    sites = [
        web.site(build_basic_routes()),
        web.site(build_manifest_routes()),
        web.site({"/": page(), "/favicon.ico": SMALL_ICON, "/apple-touch-icon.png": OLD}),
    ]
    first = dataset.list(*sites).crawl()
    second = run_crawl(dataset)
    assert [row["change"] for row in first + second] == ["new"] * 3 + ["same"] * 3
    assert [row["candidates"] for row in first] == [row["candidates"] for row in second]
    assert {request.status for site in sites for request in site.requests} == {304, 404}
    assert read_jsonl(dataset.output / "changes.jsonl") == []


def test_last_modified_revalidates_without_an_etag(web, dataset):
    date = "Fri, 01 Jan 2027 00:00:00 GMT"
    serve_with_last_modified = lambda request: (
        Response(status=304)
        if request.headers.get("if-modified-since") == date
        else Response(OLD, headers={"Last-Modified": date})
    )
    dataset.list(site := web.site({"/favicon.ico": serve_with_last_modified})).crawl()
    assert get_outcome(run_crawl(dataset)[0]) == ("same", sha256(OLD))
    assert site.requests[-1].status == 304


# Each case has a route builder, the route changes, and the second run's change and icon.
EVENTS = {
    "new icon behind an unchanged page": (build_basic_routes, {"/i.png": NEW}, "changed", NEW),
    "icon removed": (build_basic_routes, {"/i.png": None}, "stale", OLD),
    "all icons removed": (build_basic_routes, {"/i.png": None, "/favicon.ico": None}, "stale", OLD),
    "now disallowed": (
        build_basic_routes,
        {"/robots.txt": b"User-agent: *\nDisallow: /"},
        "stale",
        OLD,
    ),
    "site down": (build_basic_routes, {"/robots.txt": UNAVAILABLE}, "stale", OLD),
    "page down": (build_basic_routes, {"/": UNAVAILABLE}, "stale", OLD),
    "page blocked": (build_basic_routes, {"/": Response(status=403)}, "stale", OLD),
    "manifest down": (build_manifest_routes, {"/m": UNAVAILABLE}, "stale", OLD),
    "icon down": (build_basic_routes, {"/i.png": UNAVAILABLE}, "stale", OLD),
    "icon truncated": (
        build_basic_routes,
        {"/i.png": Response(raw=b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n\x89PNG")},
        "stale",
        OLD,
    ),
    "icon moved, and down": (
        build_basic_routes,
        {"/": page(link("/j.png")), "/j.png": UNAVAILABLE},
        "stale",
        OLD,
    ),
    "a link that was always broken": (
        lambda: (
            build_basic_routes()
            | {"/": page(link("/x.svg") + link("/i.png")), "/x.svg": UNAVAILABLE}
        ),
        {"/": page(link("/x.svg"))},
        "stale",
        OLD,
    ),
    "only the second-ranked icon remains": (
        lambda: {"/favicon.ico": SMALL_ICON, "/apple-touch-icon.png": OLD},
        {"/apple-touch-icon.png": None},
        "stale",
        OLD,
    ),
    "first icon": (dict, {"/favicon.ico": NEW}, "changed", NEW),
}


def test_icon_change_is_distinguished_from_failure(web, dataset):
    sites = {name: web.site(build_routes()) for name, (build_routes, *_) in EVENTS.items()}
    dataset.list(*sites.values(), removed_site := web.site(build_basic_routes())).crawl()
    for name, site in sites.items():
        site.routes |= EVENTS[name][1]
    dataset.list(*sites.values(), added_site := web.site(build_basic_routes()))
    rows = run_crawl(dataset)
    expected = {
        name: (change, icon and sha256(icon)) for name, (*_, change, icon) in EVENTS.items()
    }
    assert dict(zip(sites, map(get_outcome, rows), strict=False)) == expected
    assert all(
        sha256(dataset.read_file(row["icon"]["path"])) == row["icon"]["sha256"]
        for row in rows
        if row["icon"]
    )
    *changed, removed = read_jsonl(dataset.output / "changes.jsonl")
    assert changed == rows
    assert (changed[-1]["seed"], changed[-1]["change"]) == (added_site.url, "new")
    assert (removed["seed"], removed["change"]) == (removed_site.url, "removed")
    assert (dataset.summary["previous"]["icons"], dataset.summary["difference"]["icons"]) == (
        14,
        1,
    )

    stale = [name for name, (change, _) in expected.items() if change == "stale"]
    third = dict(zip(sites, map(get_outcome, run_crawl(dataset)), strict=False))
    assert [name for name, result in third.items() if result == ("stale", sha256(OLD))] == stale
    for name in stale:
        sites[name].routes = EVENTS[name][0]()
    assert {row["change"] for row in run_crawl(dataset)} == {"same"}


def test_a_stale_icon_expires(web, dataset):
    dataset.list(site := web.site(build_basic_routes())).crawl()
    site.routes = {"*": UNAVAILABLE}
    assert get_outcome(run_crawl(dataset, FAVICON_STALE_DAYS=0)[0]) == ("lost", None)


def test_missing_and_damaged_files_are_fetched_again(web, dataset):
    sites = [web.site({"/favicon.ico": png(200 + n)}) for n in range(3)]
    icons = [row["icon"] for row in dataset.list(*sites).crawl(FAVICON_PNG_SIZES=32)]
    before = snapshot(dataset.output / "icons") | snapshot(dataset.output / "png")
    (dataset.output / icons[0]["path"]).unlink()
    (dataset.output / icons[1]["path"]).write_bytes(b"x" * icons[1]["bytes"])
    (dataset.output / icons[2]["png"]["32"]).write_bytes(b"")
    assert {
        row["change"] for row in run_crawl(dataset, FAVICON_PNG_SIZES=32, FAVICON_MAX_AGE="1d")
    } == {"same"}
    assert snapshot(dataset.output / "icons") | snapshot(dataset.output / "png") == before


def test_recent_sites_are_skipped_unless_a_setting_changes_the_choice(web, dataset):
    head = link("/a.png", sizes="128x128") + link("/b.png", sizes="256x256")
    site = web.site({"/": page(head), "/a.png": png(128), "/b.png": png(256)})
    [first] = dataset.list(site).crawl()
    assert run_crawl(dataset, FAVICON_MAX_AGE="1h") == [first | {"change": "same"}]
    assert site.requests == []
    [row] = run_crawl(dataset, FAVICON_MAX_AGE="1h", FAVICON_SIZE=256)
    assert (row["change"], row["icon"]["width"]) == ("changed", 256)


@pytest.mark.parametrize("workers", [1, 2])
def test_time_limit_visits_the_oldest_first_and_carries_over_the_rest(web, dataset, workers):
    older, newer, unseen = (
        web.site(build_basic_routes(), f"{name}.one.test") for name in ("older", "newer", "unseen")
    )
    dataset.list(older).crawl()
    time.sleep(1)  # `checked_at` has a resolution of 1 s.
    first = dataset.list(newer, older).crawl(FAVICON_MAX_AGE="1h")
    older.routes["/"] = Response(delay=60)
    dataset.list(newer, older, unseen)
    rows = run_crawl(
        dataset, FAVICON_TIME_LIMIT=5, CONCURRENT_REQUESTS=workers, FAVICON_WORKERS=workers
    )
    assert (unseen.paths, older.paths, newer.paths) == (["/", "/i.png"], ["/"], [])
    assert rows[:2] == [row | {"change": "same"} for row in first]
    assert dataset.summary["carried_over"] == 2


def test_seed_unvisited_at_the_time_limit_has_a_row(web, dataset):
    site = web.site({"/": Response(delay=60)})
    [row] = dataset.list(site).crawl(FAVICON_TIME_LIMIT=0.2)
    assert (row["status"], row["checked_at"], "FAVICON_TIME_LIMIT" in row["detail"]) == (
        "timeout",
        None,
        True,
    )
    site.routes = build_basic_routes()
    assert run_crawl(dataset)[0]["change"] == "new"


def test_unreferenced_files_are_removed_and_foreign_files_are_kept(web, dataset):
    site, paths = web.site(), []
    foreign = [
        dataset.output / name for name in ("notes.txt", f"icons/00/{'0' * 64}.png", "state/mine")
    ]
    for color in ("red", "green", "blue"):
        site.routes["/favicon.ico"] = png(200, color=color)
        icon = dataset.list(site).crawl(
            FAVICON_PNG_SIZES=16, FAVICON_HISTORY_DAYS=0, FAVICON_KEEP_RUNS=1
        )[0]["icon"]
        paths += [icon["path"], icon["png"]["16"]]
        for file in foreign:
            file.parent.mkdir(exist_ok=True)
            file.touch()
    assert [(dataset.output / path).exists() for path in paths] == [False] * 2 + [True] * 4
    assert all(file.exists() for file in foreign)
    assert (
        len(list(dataset.output.glob("gallery/*"))),
        len(list(dataset.output.glob("state/run-*"))),
    ) == (2, 1)


def test_local_outage_publishes_nothing(web, dataset, tmp_path):
    sites = [web.site(build_basic_routes()) for _ in range(20)]
    feed = tmp_path / "feed.jsonl"
    before = dataset.list(*sites).crawl("-O", feed)
    answers, web.names.answers = web.names.answers, {site.host: "127.0.0.1" for site in sites[:9]}
    assert "Only 9 of the 20" in dataset.crawl_expecting_error("-O", feed, exit=4)
    assert (dataset.rows, len(read_jsonl(feed))) == (before, 20)
    assert run_crawl(dataset, FAVICON_ALLOW_OUTAGE=True)[-1]["change"] == "stale"
    web.names.answers = answers
    assert {row["change"] for row in run_crawl(dataset)} == {"same"}
    assert RESUME_MESSAGE not in dataset.log


def test_list_that_is_an_error_message_replaces_no_dataset(dataset):
    before = dataset.list(*(f"gone{n}.test" for n in range(99))).crawl()
    dataset.list("404: Not Found").crawl_expecting_error()
    assert dataset.rows == before


def test_much_shorter_list_requires_allow_shrink(dataset):
    before = dataset.list(*(f"gone{n}.test" for n in range(100))).crawl()
    assert "another output directory" in dataset.crawl_expecting_error("-a", "limit=49")
    assert dataset.rows == before
    assert len(dataset.crawl("-a", "limit=49", FAVICON_ALLOW_SHRINK=True)) == 49


@pytest.mark.parametrize("version", ["ledger_format", "row_format"])
def test_directory_of_a_newer_release_is_refused_and_unmodified(dataset, version):
    (dataset.output / "state").mkdir(parents=True)
    state = {"ledger_format": 1, "row_format": 1, "published": "some new shape"} | {version: 4}
    (dataset.output / "state/ledger.json").write_text(json.dumps(state))
    before = snapshot(dataset.output)
    assert "newer release" in dataset.list("a.test").crawl_expecting_error()
    assert snapshot(dataset.output) == before
