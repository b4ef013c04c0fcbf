"""Ordinary pages are not detected as bot challenges."""

import pytest

from faviconcrawl.parsers import challenges
from tests.support.web import link, page

LOGO_LINK = link("/challenge.png")


def build_untitled_page(markup):
    return f"<html><head>{LOGO_LINK}</head><body>{markup}</body></html>"


@pytest.mark.parametrize(
    "html",
    [
        build_untitled_page('<script src="/_Incapsula_Resource?SWJIYLWA=719d34d31c8e3a6e6fffd425f7e032f3&ns=1&cb=7"></script>'),
        build_untitled_page('<script src="/cdn-cgi/challenge-platform/scripts/jsd/main.js"></script>'),
        build_untitled_page('<script src="https://js.datadome.co/tags.js"></script><div class="g-recaptcha"></div>'),
        page('<link rel="preconnect" href="https://ct.captcha-delivery.com/">'),
        page(body='<a href="https://a.test/?bm-verify=AAQ">A data sheet</a>'),
        page(body="<p>Look for <code>_cf_chl_opt</code> in the page.</p>"),
        page(title="Checking your browser's cache"),
        page(title="Just a moment with the mayor"),
        page(body="<p>An essay on how it works.</p>" * 100, title="Bot Verification"),
    ],
)  # fmt: skip
def test_ordinary_page_is_not_a_challenge(html):
    headers = {b"cf-ray": [b"1"], b"x-iinfo": [b"1"], b"x-datadome": [b"protected"]}
    assert challenges.find_vendor_by_response(headers, html.encode()) is None
