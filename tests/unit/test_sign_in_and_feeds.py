"""Detection of sign-in redirects and of a feed's site."""

import pytest

from faviconcrawl.discovery.sign_in import find_sign_in
from faviconcrawl.parsers.page import read_page

# Each redirect chain, and the host whose icon is expected if the chain ends at a sign-in.
REDIRECT_CHAINS = {
    "app.test/ idp.test/o?client_id=1&response_type=code": "app.test",
    "app.test/ idp.test/adfs/?wa=wsignin1.0&wtrealm=urn:app": "app.test",
    "app.test/ idp.test/cas?service=https%253A%252F%252Fwww.app.test%252F": "app.test",
    "app.test/ idp.test/?ReturnUrl=https://app.test/": "app.test",
    "app.test/ team.access.test/cdn-cgi/access/login/app.test?kid=1": "app.test",
    "app.test/ host.test/sso-api?url=https%3A%2F%2Fapp.test%2F": "app.test",
    "news.test/ a.ads.test/c?done=https://news.test/ b.ads.test/collect?id=1": "news.test",
    "short.test/x app.test/doc idp.test/o?client_id=1&redirect_uri=https://app.test/": "app.test",
    "app.test/ broker.test/o?client_id=1&response_type=code idp.test/?SAMLRequest=a": "app.test",
    "app.test/ idp.test/o?client_id=1&response_type=code app.test/home": None,
    "app.test/ login.app.test/o?client_id=1&redirect_uri=https://app.test/": None,
    "old.test/ new.test/login?next=/home&utm_source=old.test": None,
    "old.test/ new.test/login?redirected_from=https://old.test/": None,
    "old.test/ new.test/?domain=old.test": None,
    "old.test/ new.test/o?client_id=1&redirect_uri=https://app.new.test/": None,
    "old.test/ new.test/ new.test/o?client_id=1&response_type=code": None,
    "short.test/x app.test/login?next=https://app.test/doc": None,
    "short.test/x shop.test/?client_id=9": None,
}


@pytest.mark.parametrize("chain", REDIRECT_CHAINS)
def test_sign_in_is_detected_from_the_redirect_chain(chain):
    sign_in = find_sign_in([f"https://{url}" for url in chain.split()])
    assert (sign_in and sign_in.site_url.split("/")[2]) == REDIRECT_CHAINS[chain]


def test_a_feed_may_name_its_site_without_a_scheme():
    def get_feed_site(link):
        feed = f"<rss><channel><link>{link}</link></channel></rss>"
        return read_page(feed.encode(), "https://feeds.test/ann").feed_site

    assert (get_feed_site(" ann.org "), get_feed_site("www.a.test/b")) == (
        "https://ann.org/",
        "https://www.a.test/b",
    )
    assert get_feed_site("index.html") == "https://feeds.test/index.html"
