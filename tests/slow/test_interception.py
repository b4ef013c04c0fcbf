"""Captive portals, rewriting resolvers and wildcard DNS, through the real command."""

import asyncio
import signal

import pytest

from tests.support.commands import build_kill_environment, read_jsonl
from tests.support.dns import SILENCE
from tests.support.images import png, sha256
from tests.support.proxies import Proxy
from tests.support.web import Response, link, page, redirect

LOGO = png(300, color="orange")


def serve_portal_page(request):
    host = request.headers["host"].partition(":")[0]
    return page(link("/logo"), title=f"Sign in to reach {host}")


PORTAL_ROUTES = {"/robots.txt": None, "/logo": LOGO, "*": serve_portal_page}


@pytest.fixture
def address(unique_loopback_address):
    """The interceptor's. Probes use the default ports too, so no other server may be there."""
    return unique_loopback_address


def add_sites(web, count, first=0, host="site{}.test", **options):
    options = {"tls": False} | options
    return [
        web.site({"/favicon.ico": png(32 + n)}, host.format(n), **options)
        for n in range(first, first + count)
    ]


def start_interceptor(web, address, port, routes=PORTAL_ROUTES, **options):
    """Answer every unknown name with a server that serves `routes` for any host."""
    portal = web.site(routes, "portal.test", port=port, address=address, **{"tls": False} | options)
    web.default_sites[address, port], web.names.wildcard = portal, address
    return portal


def start_portal(web, address, port, routes=PORTAL_ROUTES):
    """Intercept every name. Return a function that ends that."""
    answers = dict(web.names.answers)
    start_interceptor(web, address, port, routes)
    web.names.answers = {}

    def stop_portal():
        web.names.answers, web.names.wildcard = answers, None
        web.intercept = lambda site, request: None

    # The sites share the portal's port, so they must not answer for it.
    web.intercept = lambda site, request: get_portal_response(routes, request)
    return stop_portal


def get_portal_response(routes, request):
    route = routes.get(request.path, routes["*"])
    route = route(request) if callable(route) else route
    return route if isinstance(route, Response) else Response(route or "", 200 if route else 404)


def assert_logo_is_not_published(dataset):
    assert sha256(LOGO) not in (dataset.output / "report.jsonl").read_text()
    assert not list(dataset.output.glob(f"icons/*/{sha256(LOGO)}*"))


@pytest.mark.parametrize("workers", [1, 2])
def test_first_run_behind_a_portal_gives_no_icon_and_the_next_gives_the_sites_own(
    web, dataset, address, workers
):
    sites = add_sites(web, 5)
    stop_portal = start_portal(web, address, sites[0].port)
    feed = dataset.directory / "feed.jsonl"
    rows = dataset.list(*sites).crawl("-O", feed, FAVICON_WORKERS=workers)
    assert {(row["status"], row["cause"], row["icon"], row["title"]) for row in rows} == {
        ("blocked", "intercepted", None, None)
    }
    assert (dataset.summary["health"], dataset.summary["hosts"]["cause"]) == (
        "degraded",
        {"intercepted": 5},
    )
    assert read_jsonl(feed) == rows
    assert_logo_is_not_published(dataset)
    stop_portal()
    assert [row["icon"]["width"] for row in dataset.crawl()] == [32, 33, 34, 35, 36]
    assert dataset.summary["health"] == "healthy"


def test_partial_run_behind_a_portal_takes_no_icon(web, dataset, address):
    old_sites, new_sites = add_sites(web, 40), add_sites(web, 50, 40)
    before = dataset.list(*old_sites).crawl()
    for site in old_sites[:15]:
        site.routes = {}
    dataset.crawl()
    start_portal(web, address, old_sites[0].port)
    rows = dataset.list(*old_sites, *new_sites).crawl("-a", "only=new,failed")
    assert [row["icon"] for row in rows[:15]] == [row["icon"] for row in before[:15]]
    assert dataset.summary["cause"] == {"intercepted": 65}
    assert "65 of 65 hosts were intercepted" in dataset.log
    assert_logo_is_not_published(dataset)


def test_portal_that_redirects_the_hosts_of_one_domain_is_refused(web, dataset, address):
    sites = add_sites(web, 120, host="host{}.corp.test")
    before = dataset.list(*sites).crawl()
    login_url = f"http://portal.test:{sites[0].port}/login"
    routes = {"/login": page(link("/logo")), "/logo": LOGO, "/robots.txt": None}
    start_portal(web, address, sites[0].port, routes | {"*": redirect(login_url)})
    assert "120 intercepted" in dataset.crawl_expecting_error(exit=4)
    assert dataset.rows == before
    assert not any(name.endswith("corp.test") for name in web.names.probe_queries)
    assert_logo_is_not_published(dataset)


@pytest.mark.parametrize("suffix", ["test", "com"])
def test_resolver_that_rewrites_nxdomain_gives_dead_domains_no_icon(web, dataset, address, suffix):
    sites = add_sites(web, 5, host=f"site{{}}.{suffix}")
    start_interceptor(web, address, 80)
    dataset.list(*sites, *(f"dead{n}.{suffix}" for n in range(60)))
    dataset.crawl(FAVICON_ALLOW_NETWORKS="127.0.0.0/8")
    assert (dataset.summary["icons"], dataset.summary["cause"]) == (5, {"intercepted": 60})
    assert dataset.summary["health"] == "degraded"
    assert_logo_is_not_published(dataset)
    probed_suffixes = {name.rpartition(".")[2] for name in web.names.probe_queries}
    assert probed_suffixes == {"example" if suffix == "test" else "com"}
    web.names.wildcard = None
    dataset.crawl(FAVICON_ALLOW_NETWORKS="127.0.0.0/8")
    assert (dataset.summary["icons"], dataset.summary["cause"]) == (5, {"dns_nxdomain": 60})


def test_wildcard_dns_leaves_sites_with_their_own_icons_alone(web, dataset, address):
    """All have the default server's address and title. One answers for any name on its own port."""
    default_routes = {"/": page(), "/favicon.ico": LOGO}
    sites = add_sites(web, 4, address=address)
    sites += add_sites(web, 1, 4, address=address, port=0)
    for site in sites:
        site.routes["/"] = page()
    web.default_sites[address, sites[0].port] = web.site(default_routes, tls=False, address=address)
    web.default_sites[address, sites[4].port] = sites[4]
    start_interceptor(web, address, 80, default_routes)
    assert {row["status"] for row in dataset.list(*sites).crawl()} == {"ok"}
    assert dataset.summary["health"] == "healthy"


def test_interceptors_own_site_and_an_override_keep_their_icons(web, dataset, address):
    routes = {"/robots.txt": None, "/home": page(link("/logo")), "/logo": LOGO}
    start_interceptor(web, address, 80, routes | {"*": redirect("http://portal.test/home")})
    (dataset.directory / "logo.png").write_bytes(LOGO)
    (overrides := dataset.directory / "overrides.csv").write_text("chosen.test,logo.png\n")
    dataset.list("http://portal.test", "http://chosen.test", "http://dead.test")
    rows = dataset.crawl(FAVICON_OVERRIDES=overrides)
    assert [(row["cause"], row["icon"] and row["icon"]["source"]) for row in rows] == [
        (None, "icon"),
        ("intercepted", "override"),
        ("intercepted", None),
    ]


def test_portal_with_a_wrong_certificate_is_named_as_the_cause(web, dataset, address):
    start_interceptor(web, address, 443, tls=True)
    [row] = dataset.list("https://site.test").crawl()
    assert (row["cause"], "for another name" in row["detail"]) == ("intercepted", True)


def test_portal_at_a_refused_address_is_not_contacted(web, dataset, address):
    portal = start_interceptor(web, address, 80)
    [row] = dataset.list("site.com").crawl()
    assert (row["cause"], portal.requests) == ("intercepted", [])


@pytest.mark.parametrize("has_feed", [False, True])
def test_portal_that_begins_during_the_run_is_detected(web, dataset, address, has_feed):
    sites = add_sites(web, 6)

    async def serve_and_start_portal(_):
        await asyncio.to_thread(start_portal, web, address, sites[0].port)
        return png(33)

    sites[1].routes["/favicon.ico"] = serve_and_start_portal
    feed = dataset.directory / "feed.jsonl"
    arguments = ["-s", "CONCURRENT_REQUESTS=1", *(["-O", feed] if has_feed else [])]
    dataset.list(*sites)
    if has_feed:  # It has had rows with the portal's icon, so it must be written again.
        assert "began to intercept" in dataset.crawl_expecting_error(*arguments, exit=1)
        assert not feed.exists()
    rows = dataset.crawl(*arguments)
    assert [row["cause"] for row in rows] == [None] * 2 + ["intercepted"] * 4
    assert not has_feed or sorted(read_jsonl(feed), key=lambda row: row["seed"]) == rows
    assert_logo_is_not_published(dataset)


class PortalProxy(Proxy):
    """It relays every request to the portal."""

    def _find_site(self, server):
        return self.portal


@pytest.mark.parametrize("is_set_by_middleware", [False, True])
def test_portal_behind_a_proxy_is_detected(web, dataset, is_set_by_middleware):
    proxy = PortalProxy(web)
    proxy.portal = web.site(PORTAL_ROUTES, tls=False)
    web.default_sites["127.0.0.1", proxy.portal.port] = proxy.portal
    settings = {"env": {"http_proxy": proxy.server}}
    if is_set_by_middleware:
        settings = {
            "DOWNLOADER_MIDDLEWARES": {"tests.support.plugins.ProxyMiddleware": 1},
            "PROXY_URL": f"http://{proxy.server}",
            "PROXY_AUTHORIZATION": "Basic eDp5",
        }
    rows = dataset.list("http://a.test", "http://b.test").crawl(**settings)
    assert {row["cause"] for row in rows} == {"intercepted"}


def test_portal_behind_a_proxy_is_detected_although_its_icon_is_slow(web, dataset):
    proxy = PortalProxy(web)
    proxy.portal = web.site(PORTAL_ROUTES | {"/logo": Response(LOGO, delay=3)}, tls=False)
    web.default_sites["127.0.0.1", proxy.portal.port] = proxy.portal
    [row] = dataset.list("http://a.test").crawl(env={"http_proxy": proxy.server})
    assert row["cause"] == "intercepted"


def test_run_that_crashed_before_its_last_probe_is_probed_on_resuming(web, dataset, address):
    start_interceptor(web, address, 80)
    env = build_kill_environment("runs.derivation.derive_records")
    web.names.answers["dead.test"], web.names.wildcard = address, None
    dataset.list("http://dead.test").crawl(exit=-signal.SIGKILL, env=env)
    web.names.wildcard = address
    assert [row["cause"] for row in dataset.crawl()] == ["intercepted"]


def test_proxy_that_rejects_unknown_names_is_no_interceptor(web, dataset):
    proxy, [site] = Proxy(web), add_sites(web, 1)
    rows = dataset.list(site, "http://dead.test").crawl(env={"http_proxy": proxy.server})
    assert [row["cause"] for row in rows] == [None, "proxy_connection_failed"]
    assert dataset.summary["health"] == "healthy"


def test_probes_send_no_credentials_and_ask_no_icon_service(web, dataset, address):
    service, private = web.site({"*": png()}), web.site({"*": page()})
    portal = start_interceptor(web, address, 80, {"/robots.txt": None, "*": redirect(private.url)})
    [site] = add_sites(web, 1, host="site{}.com")
    (credentials := dataset.directory / "credentials.json").write_text(
        f'{{"{private.origin}": {{"headers": {{"X-Token": "secret"}}}}}}'
    )
    dataset.list(site).crawl(
        FAVICON_ALLOW_NETWORKS="127.0.0.0/8",
        FAVICON_CREDENTIALS=credentials,
        FAVICON_FALLBACKS="google",
        FAVICON_GOOGLE_URL=f"{service.url}?{{host}}",
    )
    assert portal.requests
    assert private.requests
    assert service.requests == []
    assert not any("x-token" in request.headers for request in private.requests)


def test_list_of_addresses_causes_no_dns_query(web, dataset):
    dataset.list(web.site({"/favicon.ico": png()}, "127.0.0.1", tls=False)).crawl()
    assert web.names.queries + web.names.probe_queries == []


def test_resolver_that_ignores_unknown_names_changes_no_row(web, dataset):
    web.names.wildcard = SILENCE
    assert [row["status"] for row in dataset.list(*add_sites(web, 2)).crawl()] == ["ok", "ok"]
    assert dataset.summary["health"] == "healthy"
