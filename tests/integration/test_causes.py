"""Each way to fail has its own `cause`."""

from collections import Counter

from faviconcrawl.core.causes import Cause
from tests.support.commands import read_csv
from tests.support.dns import REFUSED, SERVFAIL
from tests.support.images import png
from tests.support.web import HANG, Response, link, page, redirect

ROUTES = {"/": page(link("/i.png")), "/i.png": png(128)}


def test_rows_the_csv_and_the_summary_have_each_cause(web, dataset):
    def serve_page(response):
        return web.site({"/": response})

    web.names.answers |= {
        "lame.test": SERVFAIL,
        "refused.test": REFUSED,
        "metadata.test": "169.254.0.1",
    }
    seeds = {
        None: web.site(ROUTES),
        "certificate_untrusted": web.site(ROUTES, self_signed=True),
        "certificate_expired": web.site(ROUTES, days=-1),
        "certificate_wrong_host": web.site(ROUTES, name="other.test"),
        "not_tls": web.site(ROUTES, tls=False).url.replace("http:", "https:"),
        "http_401": serve_page(Response(status=401)),
        "http_403": serve_page(Response(status=403)),
        "http_429": serve_page(Response(status=429)),
        "http_4xx": serve_page(Response(status=418)),
        "http_5xx": serve_page(Response(status=500)),
        "challenge": serve_page(Response(status=403, headers={"cf-mitigated": "challenge"})),
        "sign_in_redirect": serve_page(redirect(f"{web.site(ROUTES).url}?SAMLRequest=a")),
        "too_many_redirects": serve_page(redirect("/")),
        "invalid_response": serve_page(Response(raw=b"nonsense\r\n\r\n")),
        "connection_closed": serve_page(Response(raw=b"")),
        "connection_failed": f"http://127.0.0.1:{web.reserve_closed_port()}/",
        "request_timeout": serve_page(HANG),
        "robots_disallowed": web.site({"/robots.txt": b"User-agent: *\nDisallow: /"}),
        "crawl_delay_too_long": web.site({"/robots.txt": b"User-agent: *\nCrawl-delay: 61"}),
        "dns_nxdomain": "gone.test",
        "dns_servfail": "lame.test",
        "dns_refused": "refused.test",
        "address_refused": "metadata.test",
        "invalid_seed": "http://[oops",
        "no_icon_declared": serve_page(page()),
        "no_valid_icon": web.site(ROUTES | {"/i.png": b"no image"}),
        "page_not_found": web.site(),
    }
    rows = dataset.list(*seeds.values()).crawl(RETRY_ENABLED=False, DOWNLOAD_TIMEOUT=3)
    assert [row["cause"] for row in rows] == list(seeds)
    assert [row["status"] for row in rows] == [
        Cause(code).status if code else "ok" for code in seeds
    ]
    cells = read_csv(dataset.output / "report.csv")
    assert [list(row.items())[-1] for row in cells] == [("cause", code or "") for code in seeds]
    assert dataset.summary["cause"] == Counter(filter(None, seeds))


def test_a_short_body_behind_a_malformed_status_line_is_a_failed_download(web, find):
    icon = png(128) + bytes(200)  # It would decode without its end.
    head = f"HTTP/1.1  200 OK\r\nContent-Length: {len(icon) + 200}\r\n\r\n".encode()
    for tls in (False, True):
        result = find(
            web.site(ROUTES | {"/i.png": Response(raw=head + icon)}, tls=tls), retry=False
        )
        assert (result.icon, result.cause) == (None, "connection_closed")


def test_a_ca_that_is_only_in_ssl_cert_dir_is_trusted(web, find, tmp_path, monkeypatch):
    site = web.site(ROUTES)
    assert find(site, ca_file=None).cause == "certificate_untrusted"
    (tmp_path / "1a2b3c4d.0").write_bytes(web.authority.pem)
    (tmp_path / "README").write_text("no certificate")
    monkeypatch.setenv("SSL_CERT_DIR", f"{tmp_path}/missing:{tmp_path}")
    assert find(site, ca_file=None).status == "ok"


def test_robots_txt_applies_to_a_crawler_that_is_named_after_a_browser(web, find):
    site = web.site(ROUTES | {"/robots.txt": b"User-agent: AcmeBot\nDisallow: /"})
    assert find(site, user_agent="Mozilla/5.0 (X11) Chrome/140 AcmeBot/1.0").status == "robots"
