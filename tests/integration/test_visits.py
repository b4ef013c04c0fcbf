"""A visit's result for the frontier and the next run, and the resources that it retains."""

import asyncio
from contextlib import closing

import pytest

from faviconcrawl.core.options import Options
from faviconcrawl.core.visits import PreviousVisit, VisitState
from faviconcrawl.discovery.visitor import Visitor
from faviconcrawl.http.client import HttpClient
from faviconcrawl.http.transport import Transport
from faviconcrawl.images import icons
from tests.support.images import png, sha256, svg
from tests.support.web import HANG, Response, link, page

BIG, SMALL, TINY = png(192), png(32, color="green"), png(16, color="red")
SERVER_ERROR, RATE_LIMITED = Response(status=500), Response(status=429)
CHALLENGE = Response(status=503, headers={"cf-mitigated": "challenge"})
LARGE_LINK = link("/large.png", sizes="192x192")


@pytest.fixture
def visit_sites(options):
    """Return a coroutine function that visits seeds concurrently, as the crawl does."""

    async def run_visits(*seeds, previous=None, **overrides):
        parsed = Options.parse(options | {"retry": False} | overrides)
        with closing(Transport(parsed)) as transport:
            visitor = Visitor(HttpClient(transport), keep_unselected=False)

            async def run_visit(seed):
                context = await transport.concurrency.start_visit()
                try:
                    return await visitor.visit_site(seed, context, previous)
                finally:
                    transport.concurrency.finish_visit(context)

            return await asyncio.gather(*(run_visit(getattr(seed, "url", seed)) for seed in seeds))

    return run_visits


@pytest.fixture
def visit_site(visit_sites):
    return lambda seed, **overrides: asyncio.run(visit_sites(seed, **overrides))[0]


# Each case has the routes, the expected `may_improve` and the paths in `failed_urls`.
FAILURES = {
    "no failure": ({"/": page(), "/favicon.ico": SMALL}, False, ""),
    "the page": ({"/": SERVER_ERROR}, True, "/"),
    "the page, with a lower-ranked icon": ({"/": SERVER_ERROR, "/favicon.ico": BIG}, True, "/"),
    "a challenge": ({"/": CHALLENGE}, False, "/"),
    "403": ({"/": Response(status=403)}, False, "/"),
    "the only icon": ({"/": page(LARGE_LINK), "/large.png": RATE_LIMITED}, True, "/large.png"),
    "an icon with HTTP 404": ({"/": page(LARGE_LINK), "/favicon.ico": SMALL}, False, ""),
    "a larger icon": (
        {"/": page(LARGE_LINK + link("/i.png")), "/large.png": SERVER_ERROR, "/i.png": SMALL},
        True,
        "/large.png",
    ),
    "a smaller icon": (
        {"/": page(link("/i.png") + link("/16.png", sizes="16x16")), "/16.png": SERVER_ERROR, "/i.png": SMALL},
        False,
        "/16.png",
    ),
    "an icon with an equivalent alternative": (
        {"/": page(LARGE_LINK + link("/i.png")), "/large.png": SERVER_ERROR, "/i.png": BIG},
        False,
        "/large.png",
    ),
    "the manifest": (
        {"/": page(link("/i.png") + link("/m", "manifest")), "/m": SERVER_ERROR, "/i.png": SMALL},
        True,
        "/m",
    ),
    "favicon.ico": ({"/": page(), "/favicon.ico": SERVER_ERROR}, True, "/favicon.ico"),
    "a common path": ({"/": page(), "/favicon.ico": SMALL, "*": SERVER_ERROR}, False, ""),
    "a common path, with 429": (
        {"/": page(), "/favicon.ico": SMALL, "*": RATE_LIMITED},
        True,
        "/apple-touch-icon.png",
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", FAILURES)
def test_failure_sets_may_improve_and_failed_urls(web, visit_site, name):
    routes, may_improve, paths = FAILURES[name]
    site = web.site(routes | {"/robots.txt": b""})
    result = visit_site(site)
    assert result.may_improve is may_improve
    assert result.state.failed_urls == [site.origin + path for path in paths.split()]


def test_failed_common_path_counts_if_it_was_the_previous_icon(web, visit_site):
    site = web.site({"/": page(), "/icon.png": SERVER_ERROR})
    result = visit_site(
        site, previous=PreviousVisit(VisitState(), frozenset(), site.url + "icon.png")
    )
    assert (result.row.status, result.may_improve) == ("http_error", True)
    assert result.state.failed_urls == [site.url + "icon.png"]


def test_refused_https_needs_no_second_visit_if_http_succeeds(
    web, visit_site, unique_loopback_address
):
    web.site(
        {"/": page(), "/favicon.ico": TINY},
        "old.test",
        tls=False,
        port=80,
        address=unique_loopback_address,
    )
    result = visit_site("old.test")
    assert (result.row.status, result.may_improve) == ("ok", False)
    assert visit_site("https://old.test").may_improve
    assert not visit_site("nowhere.test").may_improve


def test_failed_dark_variant_or_fallback_sets_may_improve(web, visit_site):
    dark = link("/dark.png", media="(prefers-color-scheme: dark)")
    site = web.site({"/": page(LARGE_LINK + dark), "/large.png": BIG, "/dark.png": SERVER_ERROR})
    assert [visit_site(site, themes=theme).may_improve for theme in ("light", "dark")] == [
        False,
        True,
    ]
    web.site({"/": SERVER_ERROR}, "corp.test")
    assert visit_site(web.site({"/": page()}, "docs.corp.test"), fallbacks="parent").may_improve


def test_only_files_that_will_be_stored_are_kept(web, visit_site):
    head = "".join(link(path) for path in ("/a.png", "/b.png", "/c.png", "/d.png"))
    site = web.site(
        {"/": page(head), "/a.png": png(24), "/b.png": SMALL, "/c.png": TINY, "/d.png": page()}
    )
    assert visit_site(site).files == {sha256(SMALL): SMALL}
    assert set(visit_site(site, keep="all").files.values()) == {png(24), SMALL, TINY}


def test_a_shared_file_is_decoded_once(web, visit_sites, monkeypatch):
    decoded, decode_icon_file = [], icons.decode_icon_file

    async def record_and_decode(data, *arguments):
        decoded.append(data)
        await asyncio.sleep(0.05)
        return await decode_icon_file(data, *arguments)

    monkeypatch.setattr(icons, "decode_icon_file", record_and_decode)
    unsafe = svg('<script>x()</script><rect width="64" height="64"/>')
    routes = {"/": page(link("/i.svg") + link("/bad.svg")), "/i.svg": unsafe, "/bad.svg": b"no"}
    sites = [web.site(routes) for _ in range(5)]
    results = asyncio.run(visit_sites(*sites))
    assert decoded == [b"no", unsafe]
    for site, result in zip(sites, results, strict=True):
        assert result.row.icon.url == site.url + "i.svg"
        assert sha256(result.files[sha256(unsafe)]) == result.row.icon.stored_sha256


def test_cancelled_visit_leaks_no_task(web, visit_sites):
    site = web.site(
        {"/": page("".join(link(f"/{n}.png") for n in range(3))), "/robots.txt": b"", "*": HANG}
    )

    async def cancel_midway():
        task = asyncio.create_task(visit_sites(site, timeout=3))
        while len(site.paths) < 4 and not task.done():
            await asyncio.sleep(0.02)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return asyncio.all_tasks() - {asyncio.current_task()}

    assert asyncio.run(cancel_midway()) == set()


def test_dark_variant_and_parent_icon_are_revalidated_in_the_next_run(web, dataset):
    dark = link("/dark.png", media="(prefers-color-scheme: dark)")
    home = web.site(
        {"/": page(LARGE_LINK + dark), "/large.png": BIG, "/dark.png": SMALL}, "corp.test"
    )
    dataset.list(home, web.site({"/": page()}, "docs.corp.test"))
    for change in ("new", "same"):
        home.requests.clear()
        own, child = dataset.crawl(FAVICON_THEMES="dark", FAVICON_FALLBACKS="parent")
        assert [own["change"], child["change"], child["icon"]["source"]] == [
            change,
            change,
            "parent",
        ]
        assert dataset.read_file(own["dark_icon"]["path"]) == SMALL
        assert dataset.read_file(child["icon"]["path"]) == BIG
    assert {request.status for request in home.requests if request.path.endswith(".png")} == {304}
