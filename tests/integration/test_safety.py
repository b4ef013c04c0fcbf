"""The address guard and the limits, on our own loopback servers."""

import gzip

import brotli
import psutil
import pytest

from faviconcrawl.core import limits
from faviconcrawl.http.bodies import zstd
from tests.support.commands import wait_until
from tests.support.images import png
from tests.support.web import HANG, Response, link, page, redirect

ICON = png(192)
BASIC_ROUTES = {"/": page(link("/i.png")), "/i.png": ICON}


def test_public_name_with_a_private_address_is_refused(web, find):
    site = web.site(BASIC_ROUTES, "inward.example.com")
    result = find(site.server)
    assert (result.status, result.fallback_url, site.requests) == ("address_refused", None, [])
    assert "FAVICON_ALLOW_NETWORKS" in result.detail
    assert find(site, allow_networks="127.0.0.0/8").status == "ok"


def test_links_and_redirects_from_a_public_seed_cannot_reach_private_addresses(
    web, find, public_address
):
    private_by_address = web.site(BASIC_ROUTES, "127.0.0.1", tls=False)
    private_by_name = web.site(BASIC_ROUTES, "wiki.test")
    decimal = f"http://2130706433:{private_by_address.port}/i.png"
    refresh = f'<meta http-equiv=refresh content="0;{private_by_name.url}">'
    site = web.site(
        {
            "/": page(
                link(private_by_address.url + "i.png")
                + link(decimal)
                + link(private_by_name.url, "manifest")
                + refresh
            ),
            "/favicon.ico": redirect(private_by_name.url + "i.png"),
            "/away": redirect(private_by_address.url),
        },
        "www.example.com",
        address=public_address,
    )
    assert find(site).status == "no_icon"
    assert find(site.url + "away").status == "address_refused"
    assert private_by_address.requests == private_by_name.requests == []


def test_dns_rebinding_does_not_reach_a_private_address(web, find, public_address):
    public_site = web.site(BASIC_ROUTES, "rebinding.example.com", tls=False, address=public_address)
    connections = []
    web.listen(lambda *_: connections.append(True), "127.0.0.1", public_site.port)
    web.names.answers[public_site.host] = [public_address, "127.0.0.1"]
    assert (find(public_site).status, connections) == ("ok", [])


def test_local_seed_permission_does_not_extend_to_a_public_seed(web, dataset):
    private_site = web.site(BASIC_ROUTES, "inward.example.com")
    rows = dataset.list(web.site({"/": redirect(private_site.url)}), private_site).crawl(
        CONCURRENT_REQUESTS=1
    )
    assert [row["status"] for row in rows] == ["ok", "address_refused"]


def test_a_private_host_is_not_named_in_a_referer(web, find):
    cdn = web.site({"/i.png": ICON})
    assert find(web.site({"/": page(link(cdn.url + "i.png"))})).status == "ok"
    assert not any("referer" in request.headers for request in cdn.requests)


def test_only_http_and_https_are_fetched(web, find, tmp_path):
    (tmp_path / "i.png").write_bytes(ICON)
    head = (
        f'<base href="{tmp_path.as_uri()}/">'
        + link("i.png")
        + link("ftp://a.test/i.png")
        + link("javascript:x")
    )
    result = find(
        web.site({"/": page(head), "/favicon.ico": redirect((tmp_path / "i.png").as_uri())})
    )
    assert result.status == "no_icon"
    assert all("not http" in item.outcome for item in result.candidates[:4])


@pytest.mark.parametrize(
    ("coding", "compress"),
    [
        ("identity", bytes),
        ("gzip", gzip.compress),
        ("br", lambda data: brotli.compress(data, quality=1)),
        ("zstd", zstd.compress),
    ],
)
def test_byte_limits_apply_after_decompression(web, find, coding, compress):
    def build_padded_response(prefix):
        return Response(
            compress(prefix + b" " * 6 * limits.MIB), headers={"Content-Encoding": coding}
        )

    head = link("/i.png") + link("/m", "manifest")
    result = find(
        web.site(
            {
                "/": build_padded_response(head.encode()),
                "/i.png": build_padded_response(ICON),
                "/m": build_padded_response(b"{"),
            }
        )
    )
    assert result.status == "no_icon"
    for limit in (
        "page is larger than the limit of 4 MiB",
        "icon is larger than the limit of 5 MiB",
        "limit of 1 MiB",
    ):
        assert limit in result.detail


def test_candidate_limit_keeps_the_highest_ranked(web, find):
    head = "".join(link(f"/{n}.png") for n in range(1000)) + link("/i.png", sizes="192x192")
    result = find(web.site({"/": page(head), "/i.png": ICON}))
    assert (result.icon.data, len(result.candidates)) == (ICON, limits.MAX_CANDIDATES)
    assert "the limit" in result.detail


def test_header_count_is_limited_and_a_long_header_is_accepted(web, find):
    long = Response(BASIC_ROUTES["/"], headers={"Content-Security-Policy": "x" * 100_000})
    many = Response(BASIC_ROUTES["/"], headers={f"X-{n}": "y" for n in range(600)})
    assert find(web.site(BASIC_ROUTES | {"/": long})).icon.data == ICON
    assert "limit of 512 headers" in find(web.site(BASIC_ROUTES | {"/": many})).detail


def test_requests_per_visit_are_limited(web, find):
    site = web.site(
        {
            "/": page("".join(link(f"/{n}") for n in range(60))),
            "*": lambda request: redirect(request.path + "x"),
        }
    )
    result = find(site)
    assert len(site.requests) == limits.MAX_REQUESTS
    assert f"limit of {limits.MAX_REQUESTS} requests" in result.detail


def test_crawl_opens_no_listening_socket(web, dataset):
    site = web.site({"/": HANG})
    with dataset.list(site).start(FAVICON_WORKERS=2) as crawl:
        wait_until(lambda: site.paths)
        tree = [psutil.Process(crawl.pid), *psutil.Process(crawl.pid).children(recursive=True)]
        states = {connection.status for process in tree for connection in process.net_connections()}
        crawl.terminate()
    assert psutil.CONN_ESTABLISHED in states
    assert psutil.CONN_LISTEN not in states
