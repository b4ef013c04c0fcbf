"""Proxies: their URLs, their logins and their own failures."""

import pytest

from tests.support.commands import build_setting_arguments, run
from tests.support.dns import SILENCE
from tests.support.images import png
from tests.support.leaks import MARKER, find_leaks
from tests.support.proxies import Proxy, encode_login
from tests.support.web import Response, link, page

ICON = png(128)
ROUTES = {"/": page(link("/i.png")), "/i.png": ICON}
MIDDLEWARE = {"tests.support.plugins.ProxyMiddleware": 100}
both_schemes = pytest.mark.parametrize("tls", [True, False], ids=["https", "http"])


@pytest.fixture
def proxy(web, monkeypatch):
    proxy = Proxy(web)
    proxy.login = "user:pw"
    monkeypatch.setenv("all_proxy", f"http://user:pw@{proxy.server}")
    return proxy


@both_schemes
def test_proxy_resolves_names_unknown_to_the_local_resolver(web, find, proxy, tls):
    site = web.site(ROUTES, tls=tls)
    del web.names.answers[site.host]
    assert find(site).icon.data == ICON


def test_proxy_is_used_when_the_local_resolver_times_out(web, find, proxy):
    site = web.site(ROUTES, "shop.example.com")
    web.names.answers[site.host] = SILENCE
    assert find(site, timeout=2).icon.data == ICON


def test_no_proxy_hosts_bypass_the_proxy(web, find, proxy, monkeypatch):
    monkeypatch.setenv("no_proxy", ".inside.test,127.0.0.0/8")
    for site in (web.site(ROUTES, "wiki.inside.test"), web.site(ROUTES, "127.0.0.1", tls=False)):
        assert find(site).status == "ok"
    assert proxy.requests == []


def test_address_guard_applies_with_a_proxy(web, find, proxy):
    assert find(web.site(ROUTES, "inward.example.com")).status == "address_refused"
    assert proxy.requests == []


@both_schemes
def test_a_middlewares_login_goes_to_the_proxy_only(web, dataset, tls):
    proxy, site = Proxy(web), web.site(ROUTES, tls=tls)
    proxy.login = f"user:{MARKER}"
    authorization = encode_login(proxy.login)
    [row] = dataset.list(site).crawl(
        "-L",
        "DEBUG",
        DOWNLOADER_MIDDLEWARES=MIDDLEWARE,
        PROXY_URL=proxy.server,
        PROXY_AUTHORIZATION=authorization,
    )
    assert row["status"] == "ok"
    assert proxy.requests
    assert all(authorization in request for request in proxy.requests)
    assert find_leaks(dataset, authorization) == []


def test_a_proxy_login_is_dropped_from_a_direct_request(web, find):
    site = web.site(ROUTES)
    assert find(site, headers={"Proxy-Authorization": "Basic eDp5"}).status == "ok"
    assert not any("proxy-authorization" in request.headers for request in site.requests)


@pytest.mark.parametrize("scheme", ["socks", "socks5h", "SOCKS5H"])
def test_a_socks_proxy_is_used(web, find, monkeypatch, scheme):
    proxy, site = Proxy(web), web.site(ROUTES)
    monkeypatch.setenv("all_proxy", f"{scheme}://{proxy.server}/")
    assert find(site).icon.data == ICON
    assert set(proxy.requests) == {site.server}
    missing = find("https://missing.test/", retry=False)
    assert (missing.status, missing.detail) == (
        "connect_error",
        "The proxy did not connect to missing.test.",
    )


UNUSABLE_URLS = [
    "htp://user:{}@127.0.0.1:1",
    "sock5://user:{}@127.0.0.1:1",
    "http://user:{}@127.0.0.1:port",
    "http://user:{}@127.0.0.1:99999",
    "http://user:12#{}@127.0.0.1:1",
    "http:/user:{}@127.0.0.1:1",
    "http://user:{}@",
]


@pytest.mark.parametrize("url", UNUSABLE_URLS)
def test_an_unusable_proxy_url_is_refused(web, dataset, url):
    site = web.site(ROUTES)
    assert "https_proxy is not a usable proxy URL" in dataset.list(site).crawl_expecting_error(
        env={"https_proxy": url.format(MARKER)}
    )
    assert (site.requests, find_leaks(dataset)) == ([], [])


def test_get_and_the_library_refuse_an_unusable_proxy_url(web, find, monkeypatch):
    site, env = web.site(ROUTES), {"all_proxy": "htp://127.0.0.1:1"}
    assert (
        run("faviconcrawl", "get", site.url, *build_setting_arguments(web), env=env).returncode == 2
    )
    monkeypatch.setenv("all_proxy", env["all_proxy"])
    with pytest.raises(ValueError, match="all_proxy"):
        find(site)
    assert site.requests == []
    assert find(site, proxies=False).status == "ok"


@pytest.mark.parametrize("workers", [1, 2])
def test_a_middlewares_unusable_proxy_url_stops_the_run(web, dataset, workers):
    site = web.site(ROUTES)
    line = dataset.list(site).crawl_expecting_error(
        DOWNLOADER_MIDDLEWARES=MIDDLEWARE,
        PROXY_URL=UNUSABLE_URLS[0].format(MARKER),
        PROXY_AUTHORIZATION="x",
        FAVICON_WORKERS=workers,
    )
    assert 'meta["proxy"] is not a usable proxy URL' in line
    assert (site.requests, find_leaks(dataset)) == ([], [])


@both_schemes
def test_a_dead_proxy_is_not_attributed_to_the_site(web, find, monkeypatch, tls):
    monkeypatch.setenv("all_proxy", f"127.0.0.1:{web.reserve_closed_port()}")
    result = find(web.site(ROUTES, tls=tls), retry=False)
    assert result.status == "internal_error"
    assert "proxy" in result.detail


@both_schemes
@pytest.mark.parametrize("status", [401, 407])
def test_a_rejected_login_is_not_attributed_to_the_site(web, find, proxy, tls, status):
    proxy.login, proxy.login_status = "user:other", status
    result = find(web.site(ROUTES, tls=tls), retry=False)
    assert result.status == "internal_error"
    assert "rejects our login" in result.detail


def test_a_run_with_a_rejected_login_is_not_published(web, dataset, proxy):
    proxy.login, proxy.login_status = f"user:{MARKER}", 401
    dataset.list(web.site(ROUTES), web.site(ROUTES, tls=False))
    assert "The proxy rejects our login (HTTP 401)" in dataset.crawl_expecting_error(
        exit=1, env={"all_proxy": f"http://user:wrong@{proxy.server}"}, RETRY_ENABLED=False
    )
    assert not (dataset.output / "report.jsonl").exists()
    rows = dataset.crawl(
        env={"all_proxy": f"http://{proxy.login}@{proxy.server}"}, RETRY_ENABLED=False
    )
    assert ([row["status"] for row in rows], find_leaks(dataset)) == (["ok", "ok"], [])


@pytest.mark.parametrize("scheme", ["https", "http"])
@pytest.mark.parametrize("status", [403, 500, 502, 503])
def test_a_proxys_own_error_names_the_proxy(find, proxy, scheme, status):
    proxy.error_status = status
    result = find(f"{scheme}://missing.test/", retry=False)
    assert result.status == "connect_error"
    assert result.detail.startswith("The proxy did not connect to missing.test")


@pytest.mark.parametrize(
    ("status", "expected"),
    [(401, "blocked"), (403, "blocked"), (500, "http_error"), (502, "http_error")],
)
def test_origin_error_through_a_proxy_is_attributed_to_the_site(web, find, proxy, status, expected):
    proxy.error_headers = "Server: tinyproxy\r\n"
    site = web.site({"*": Response(status=status, headers={"Server": "nginx"})}, tls=False)
    result = find(site, retry=False)
    assert (result.status, "proxy" in result.detail) == (expected, False)
