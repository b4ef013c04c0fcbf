"""Lists at HTTP URLs."""

import gzip

import pytest

from tests.support.images import png
from tests.support.leaks import MARKER, find_leaks
from tests.support.proxies import Proxy, encode_login
from tests.support.web import Response, redirect

PATH = f"/list?token={MARKER}"


def encode_chunks(content):
    head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
    return Response(raw=head + b"%x\r\n%b\r\n0\r\n\r\n" % (len(content), content))


async def stream_body(content):
    yield content


RESPONSES = {
    "ignores Range": Response,
    "chunked": encode_chunks,
    "until the connection closes": lambda content: Response(stream_body(content)),
    "Content-Encoding": lambda content: Response(
        gzip.compress(content), headers={"Content-Encoding": "gzip"}
    ),
    "a .gz file": lambda content: encode_chunks(gzip.compress(content)),
}


@pytest.mark.parametrize("name", RESPONSES)
def test_a_list_is_requested_once(web, dataset, name):
    site = web.site({"/favicon.ico": png()})
    content = (b"# " + b"x" * 997 + b"\n") * 9000 + site.url.encode()
    server = web.site({"/list": RESPONSES[name](content)}, "127.0.0.1", tls=False)
    dataset.seeds = f"{server.url}list"
    assert [(row["seed"], row["status"]) for row in dataset.crawl()] == [(site.url, "ok")]
    assert [(request.path, "range" in request.headers) for request in server.requests] == [
        ("/list", False)
    ]


@pytest.mark.parametrize("scheme", ["http", "socks"])
def test_list_download_supports_https_login_redirect_and_proxy(web, dataset, scheme):
    site, proxy = web.site({"/favicon.ico": png()}), Proxy(web)
    server = web.site({"/": redirect("/list"), "/list": site.url.encode()}, "lists.test")
    dataset.seeds = f"https://ann:pw@{server.server}/"
    env = {"SSL_CERT_FILE": web.ca_file, "all_proxy": f"{scheme}://{proxy.server}"}
    assert dataset.crawl(env=env)[0]["status"] == "ok"
    assert server.requests[0].headers["authorization"] == encode_login("ann:pw")
    assert server.server in proxy.requests[0]


def test_no_proxy_applies_to_the_list(web, dataset):
    site, proxy = web.site({"/favicon.ico": png()}), Proxy(web)
    dataset.seeds = web.site({"/": site.url.encode()}, "127.0.0.1", tls=False).url
    dataset.crawl(env={"http_proxy": proxy.server, "no_proxy": "127.0.0.0/8"})
    assert proxy.requests == []


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (Response("a.test", 404), "answered HTTP 404"),
        (Response(raw=b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\na.test\n"), "incomplete"),
        (
            Response(raw=b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n7\r\na.test\n\r\n"),
            "incomplete",
        ),
    ],
    ids=["error status", "short body", "no last chunk"],
)
def test_failed_download_error_omits_the_token(web, dataset, response, expected):
    server = web.site({PATH: response}, "127.0.0.1", tls=False)
    dataset.seeds = server.origin + PATH
    assert expected in dataset.crawl_expecting_error()
    assert find_leaks(dataset) == ["requests to 127.0.0.1"]
