"""Malformed, slow, legacy, blocking and failing servers."""

import asyncio
import gzip
import socket
import zlib

import brotli
import pytest

from faviconcrawl.http.bodies import zstd
from tests.support.dns import SERVFAIL, SILENCE
from tests.support.images import ico, png
from tests.support.web import HANG, Response, link, page, redirect

ICON = png(192)
PAGE = page(link("/i.png")).encode()
BASIC_ROUTES = {"/": PAGE, "/i.png": ICON}


async def read_without_responding(reader, writer):
    await reader.read()
    writer.close()


def test_ports_are_different_sites(web, find):
    one = web.site({"/favicon.ico": ico(16)}, "nas.test", port=0, tls=False)
    two = web.site({"/favicon.ico": ico(32)}, "nas.test", port=0)
    assert [find(site.server).icon.width for site in (one, two)] == [16, 32]


def test_bare_domain_falls_back_to_www_unless_the_seed_has_a_scheme(web, find):
    site = web.site(BASIC_ROUTES, "www.shop.test")
    assert find(f"shop.test:{site.port}").final_url == site.url
    assert find(f"https://shop.test:{site.port}").status == "dns_error"


@pytest.mark.parametrize("https", ["refuses", "hangs", "has a bad certificate"])
def test_seed_without_a_scheme_falls_back_to_http(web, find, unique_loopback_address, https):
    web.site(BASIC_ROUTES, "old.test", tls=False, port=80, address=unique_loopback_address)
    if https == "hangs":
        web.listen(read_without_responding, unique_loopback_address, 443)
    elif https != "refuses":
        web.site({}, "old.test", port=443, address=unique_loopback_address, self_signed=True)
    result = find("Old.Test", timeout=1)
    assert result.icon.url == "http://old.test/i.png"
    if https == "has a bad certificate":
        assert "self-signed" in result.detail
        assert result.detail.endswith("fetched over http instead.")
    else:
        assert result.detail is None
    assert find("https://old.test", timeout=1).icon is None


@pytest.mark.parametrize("status", [404, 522, 526])
def test_www_is_tried_when_the_bare_domain_returns_an_error(web, find, status):
    bare = web.site({"*": Response(status=status)}, "shop.test")
    without_www = find(bare.server, retry=False)
    assert (without_www.url, without_www.status) == (
        bare.url,
        "no_icon" if status == 404 else "http_error",
    )
    www = web.site(BASIC_ROUTES, "www.shop.test")
    result = find(bare.server, retry=False)
    assert (result.icon.url, result.detail) == (www.url + "i.png", None)


def test_www_is_not_tried_after_403_or_for_subdomains(web, find):
    for host, status, expected in [
        ("shop.test", 403, "blocked"),
        ("gone.blogs.test", 404, "no_icon"),
    ]:
        site = web.site({"*": Response(status=status)}, host)
        www = web.site(BASIC_ROUTES, f"www.{host}")
        assert (find(site.server).status, www.requests) == (expected, [])


def test_a_bare_domain_keeps_its_favicon_when_www_is_no_better(web, find):
    bare = web.site({"/favicon.ico": ICON}, "shop.test")
    web.site({"/": Response(status=403), "/favicon.ico": ico(16)}, "www.shop.test")
    assert find(bare.server).icon.data == ICON


def test_idn_underscore_ip_and_trailing_dot_hosts_are_fetched(web, find):
    books = web.site(BASIC_ROUTES, "xn--bcher-kva.test")
    blog = web.site(BASIC_ROUTES, "my_blog.site.test", name="*.site.test")
    literal = web.site(BASIC_ROUTES, "127.0.0.1", port=0)
    for seed in (
        f"BÜCHER.test:{books.port}",
        blog.url,
        literal.url,
        f"https://{books.host}.:{books.port}",
    ):
        assert find(seed).icon.data == ICON, seed
    assert find("http://[oops").status == "invalid_seed"
    assert (
        find(web.site(BASIC_ROUTES, "my_blog.other.test", name="*.site.test")).status == "tls_error"
    )


def test_each_failure_has_its_own_status_and_a_cause(web, find):
    web.names.answers |= {"up.test": "127.0.0.1", "mute.test": SILENCE, "lame.test": SERVFAIL}
    failures = {
        "nowhere.test": ("dns_error", "does not resolve"),
        "https://mute.test": ("dns_error", "no answer"),
        "lame.test": ("dns_error", "resolver failed"),
        f"up.test:{web.reserve_closed_port()}": ("connect_error", "connection refused"),
        f"up.test:{web.listen(read_without_responding)}": ("timeout", "did not answer"),
        web.site(BASIC_ROUTES, self_signed=True, port=0).server: ("tls_error", "self-signed"),
        web.site(BASIC_ROUTES, days=-1).url: ("tls_error", "expired"),
        web.site(BASIC_ROUTES, name="other.test").url: ("tls_error", "another name"),
        "https://" + web.site(BASIC_ROUTES, tls=False).server: ("tls_error", "does not speak TLS"),
        web.site({"/": Response(status=500)}).url: ("http_error", "HTTP 500"),
        web.site({"/": redirect("/")}).url: ("http_error", "redirects"),
        web.site({"*": Response(raw=b"")}).url: ("connect_error", "closed the connection"),
        web.site({"*": Response(raw=b"SSH-2.0-OpenSSH\r\n")}).url: ("http_error", "valid HTTP"),
        web.site({"*": Response(status=401)}).url: ("blocked", "needs a login"),
        web.site({"/robots.txt": b"User-agent: *\nDisallow: /"}).url: ("robots", "disallows"),
        "ftp://up.test": ("invalid_seed", "Only http"),
    }
    for seed, (status, cause) in failures.items():
        result = find(seed, timeout=1, retry=False)
        assert (result.status, result.icon) == (status, None), (seed, result.detail)
        assert cause in result.detail


def test_icon_request_has_referer_and_image_accept_headers(web, find):
    def require_browser_headers(request):
        is_browser = request.headers.get("referer") == site.url and request.headers[
            "accept"
        ].startswith("image/")
        return ICON if is_browser else Response(status=403)

    site = web.site({"/": PAGE, "/i.png": require_browser_headers})
    assert find(site).icon.data == ICON


def test_a_cookie_lasts_for_one_visit(web, dataset):
    def require_cookie(request):
        return (
            PAGE
            if request.headers.get("cookie") == "seen=1"
            else redirect(request.path, **{"Set-Cookie": "seen=1"})
        )

    site = web.site({"/": require_cookie, "/again": require_cookie, "/i.png": ICON})
    rows = dataset.list(site, site.url + "again").crawl(CONCURRENT_REQUESTS=1)
    assert [row["status"] for row in rows] == ["ok", "ok"]
    assert site.paths == ["/", "/", "/i.png", "/again", "/again"]


def build_raw_response(head, body=PAGE):
    return Response(raw=head + body)


def build_encoded_response(coding, body):
    return Response(body, headers={"Content-Encoding": coding})


CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
MALFORMED_RESPONSES = {
    "30 KB header": Response(PAGE, headers={"Content-Security-Policy": "x" * 30_000}),
    "300 headers": Response(PAGE, headers={f"X-{n}": "y" for n in range(300)}),
    "bare line feeds": build_raw_response(b"HTTP/1.1 200 OK\nA: b\n\n"),
    "no reason": build_raw_response(b"HTTP/1.0 200\r\n\r\n"),
    "lower-case status line": build_raw_response(b"http/1.1  200 ok\r\n\r\n"),
    "HTTP/2 status line": build_raw_response(b"HTTP/2 200\r\n\r\n"),
    "broken header lines": build_raw_response(
        b"HTTP/1.1 200 OK\r\nno colon\r\nA : b\r\n folded\r\nC: \xff\x01\r\n\r\n"
    ),
    "length not a number": build_raw_response(b"HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n"),
    "length too long": build_raw_response(b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n"),
    "early hints": build_raw_response(b"HTTP/1.1 103 Early\r\n\r\nHTTP/1.1 200 OK\r\n\r\n"),
    "no last chunk": build_raw_response(CHUNKED, b"%x\r\n%s\r\n" % (len(PAGE), PAGE)),
    "chunks with line feeds": build_raw_response(CHUNKED, b"%x\n%s\n0\n\n" % (len(PAGE), PAGE)),
    "gzip with trailing bytes": build_encoded_response("GZIP", gzip.compress(PAGE) + b"\n\n"),
    "truncated gzip": build_encoded_response("x-gzip", gzip.compress(PAGE)[:-6]),
    "gzip twice": build_encoded_response("gzip, gzip", gzip.compress(gzip.compress(PAGE))),
    "not gzip at all": build_encoded_response("gzip", PAGE),
    "deflate": build_encoded_response("deflate", zlib.compress(PAGE)),
    "raw deflate": build_encoded_response("deflate", zlib.compress(PAGE, wbits=-15)),
    "brotli": build_encoded_response("br", brotli.compress(PAGE)),
    "zstd": build_encoded_response("zstd", zstd.compress(PAGE)),
    "a charset as the coding": build_encoded_response("utf-8", PAGE),
    "utf-16": Response(PAGE.decode().encode("utf-16")),
    "invalid charset": Response(PAGE, headers={"Content-Type": "text/html; charset=\"'é"}),
}


@pytest.mark.parametrize("name", MALFORMED_RESPONSES)
def test_malformed_http_that_browsers_accept_is_parsed(web, find, name):
    assert find(web.site({"/": MALFORMED_RESPONSES[name], "/i.png": ICON})).icon.data == ICON


@pytest.mark.parametrize(
    "status_line", [b"HTTP/1.1 200 OK", b"HTTP/1.1  200"], ids=["wreq", "lenient"]
)
@pytest.mark.parametrize("body", [ICON[:200], ICON], ids=["truncated", "decodable"])
def test_an_icon_shorter_than_its_content_length_is_a_failure(web, find, status_line, body):
    truncated = build_raw_response(
        b"%b\r\nContent-Length: %d\r\n\r\n" % (status_line, len(body) + 200), body
    )
    result = find(web.site({"/": PAGE, "/i.png": truncated}))
    assert (result.status, result.icon) == ("connect_error", None)


@pytest.mark.parametrize(
    "status_line", [b"HTTP/1.1 200 OK", b"HTTP/1.1  200"], ids=["wreq", "lenient"]
)
def test_a_truncated_robots_txt_allows_nothing(web, find, status_line):
    truncated = build_raw_response(
        status_line + b"\r\nContent-Length: 26\r\n\r\n", b"User-agent: *\nDisal"
    )
    site = web.site({"/": PAGE, "/i.png": ICON, "/robots.txt": truncated})
    assert (find(site).status, site.paths) == ("connect_error", [])


def test_utf8_redirect_location_is_percent_encoded(web, find):
    site = web.site({"/": redirect("/é"), "/%C3%A9": PAGE, "/i.png": ICON})
    assert find(site).final_url == site.url + "%C3%A9"


async def stream_forever(start=b"", pause=0.0):
    yield start
    while True:
        yield b" " * (1 if pause else 65536)
        await asyncio.sleep(pause)


def test_audio_stream_body_is_not_read(web, find):
    audio_stream = Response(stream_forever(pause=3600), headers={"Content-Type": "audio/mpeg"})
    result = find(web.site({"/": audio_stream, "/favicon.ico": ICON}))
    assert (result.icon.data, result.detail) == (ICON, None)


@pytest.mark.parametrize(("pause", "cause"), [(0, "limit of 4 MiB"), (0.2, "did not finish")])
def test_an_endless_page_is_parsed_as_far_as_it_was_read(web, find, pause, cause):
    result = find(
        web.site({"/": Response(stream_forever(PAGE, pause)), "/i.png": ICON}),
        timeout=1 if pause else 10,
    )
    assert result.icon.data == ICON
    assert cause in result.detail


def test_hanging_candidates_do_not_block_a_working_one(web, find):
    head = "".join(link(f"/{n}.png") for n in reversed(range(5)))  # The last is tried first.
    site = web.site({"/": page(head), "/4.png": ICON} | {f"/{n}.png": HANG for n in range(4)})
    assert find(site, timeout=1, site_timeout=3).icon.data == ICON


def test_best_icon_so_far_is_kept_at_the_site_timeout(web, find):
    site = web.site({"/": PAGE, "/i.png": png(16), "/robots.txt": b"", "*": HANG})
    result = find(site, site_timeout=1)
    assert result.icon.width == 16
    assert "FAVICON_SITE_TIMEOUT" in result.detail


def test_favicon_ico_is_fetched_when_the_page_hangs(web, find):
    assert find(web.site({"/": HANG, "/favicon.ico": ICON}), timeout=1).icon.data == ICON


@pytest.mark.parametrize("failures", [[SERVFAIL], [SERVFAIL] * 6, [SILENCE]])
def test_transient_dns_failure_is_retried(web, find, failures):
    site = web.site(BASIC_ROUTES)
    web.names.answers[site.host] = [*failures, "127.0.0.1"]
    assert find(site).status == "ok"


def test_unreachable_resolver_is_an_internal_error(web, find):
    result = find(
        web.site(BASIC_ROUTES),
        dns_servers=f"127.0.0.1:{web.reserve_closed_port(socket.SOCK_DGRAM)}",
        retry=False,
    )
    assert result.status == "internal_error"
    assert "This machine's resolver" in result.detail


def test_multicast_names_go_to_the_system_resolver(web, find, monkeypatch):
    site = web.site(BASIC_ROUTES, "nas.local")
    del web.names.answers[site.host]
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: [(2, 1, 6, "", ("127.0.0.1", 0))])
    assert find(site).status == "ok"


@pytest.mark.parametrize("has_dead_ipv4", [False, True])
def test_ipv6_only_site_is_fetched(web, find, has_dead_ipv4):
    try:
        site = web.site(BASIC_ROUTES, address="::1", port=(port := web.reserve_closed_port()))
    except OSError:
        pytest.skip("no IPv6 on loopback")
    if has_dead_ipv4:
        web.names.answers[site.host], web.names.ipv6[site.host] = "127.0.0.1", "::1"
    assert (find(site).status, site.port) == ("ok", port)


@pytest.mark.parametrize(
    "host", ["a" * 70 + ".test", "a..test", "*.test", "xn--.test", "a{b}.test", "."]
)
def test_link_with_an_invalid_host_is_skipped(web, find, host):
    site = web.site({"/": page(link(f"https://{host}/i.png")), "/favicon.ico": ICON})
    assert find(site).icon.data == ICON
