"""Sign-in pages, feeds and redirect stubs resolve to the icon of the site that owns them."""

from urllib.parse import quote

import pytest

from tests.support.images import png
from tests.support.web import Response, link, page, redirect

SITE_ICON, THIRD_PARTY_ICON, FEED_ICON = png(32, color="green"), png(192), png(16, color="red")


@pytest.fixture
def third_party(web):
    """A third-party site that has a large icon and serves a page at every path."""
    return web.site(
        {
            "*": page(link("/i.png"), title="Theirs"),
            "/i.png": THIRD_PARTY_ICON,
            "/favicon.ico": THIRD_PARTY_ICON,
        }
    )


@pytest.mark.parametrize("mechanism", ["redirect", "refresh", "script"])
def test_consent_page_does_not_replace_the_site(web, find, third_party, mechanism):
    site = web.site({"/favicon.ico": SITE_ICON})
    consent_url = f"{third_party.url}ask?continue={quote(site.url, safe='')}"
    site.routes["/"] = {
        "redirect": redirect(consent_url),
        "refresh": page(f'<meta http-equiv="refresh" content="0;url={consent_url}">'),
        "script": f'<script>location = "{consent_url}"</script>',
    }[mechanism]
    result = find(site)
    assert (result.status, result.icon.data) == ("ok", SITE_ICON)
    assert result.title != "Theirs"
    assert result.final_url in (None, site.url)


@pytest.mark.parametrize("suffix", ["#/login?redirect={}", "?lang=en#/?rd={}", "#return_to={}"])
def test_return_url_is_detected_in_the_fragment(web, find, third_party, suffix):
    site = web.site({"/favicon.ico": SITE_ICON})
    site.routes["/"] = redirect(third_party.url + suffix.format(site.url))
    assert find(site).icon.data == SITE_ICON
    site.routes["/"] = redirect(third_party.url + suffix.format("/home"))
    moved = find(site)
    assert (moved.icon.data, "#" in moved.final_url) == (THIRD_PARTY_ICON, False)


@pytest.mark.parametrize("robots", [b"", b"User-agent: *\nDisallow: /authorize"])
def test_site_that_always_redirects_to_a_sign_in_is_blocked(web, find, third_party, robots):
    third_party.routes["/robots.txt"] = robots
    site = web.site()
    site.routes["*"] = redirect(f"{third_party.url}authorize?client_id=7&redirect_uri={site.url}cb")
    result = find(site)
    assert (result.status, result.icon, result.final_url) == ("blocked", None, None)
    assert f"sign-in or consent page on {third_party.host}" in result.detail


def test_a_private_page_gets_the_icon_of_its_sites_home(web, find, third_party):
    site = web.site({"/": page(link("/own.png")), "/own.png": SITE_ICON})
    site.routes["/inbox"] = redirect(f"{third_party.url}sso?SAMLRequest=abc")
    assert find(site.url + "inbox").icon.data == SITE_ICON


def test_a_short_link_to_a_private_page_gets_that_sites_icon(web, find, third_party):
    site = web.site({"/favicon.ico": SITE_ICON})
    site.routes["/doc"] = redirect(
        f"{third_party.url}authorize?client_id=7&redirect_uri={site.url}"
    )
    shortener = web.site({"/x": redirect(site.url + "doc"), "/favicon.ico": THIRD_PARTY_ICON})
    assert find(shortener.url + "x").icon.data == SITE_ICON
    third_party.routes["/robots.txt"] = b"User-agent: *\nDisallow: /"
    assert find(shortener.url + "x").icon.data == SITE_ICON


def test_domain_move_and_same_site_login_are_followed(web, find, third_party):
    old = web.site({"/favicon.ico": SITE_ICON})
    old.routes["/"] = redirect(f"{third_party.url}?from={old.url}")
    assert find(old).icon.data == THIRD_PARTY_ICON
    app = web.site({"*": page(link("/own.png")), "/own.png": SITE_ICON})
    app.routes["/"] = redirect(f"/login?next={app.url}")
    assert find(app).icon.url == app.url + "own.png"


@pytest.mark.parametrize("query", ["rd={}", "client_id=1&redirect_uri={}cb", "SAMLRequest=a"])
def test_subdomain_icon_outranks_its_domains_sso_icon(web, find, query):
    portal = web.site({"*": page(link("/i.png")), "/i.png": THIRD_PARTY_ICON}, "sso.corp.test")
    wiki, main = (
        web.site({"/favicon.ico": SITE_ICON}, host) for host in ("wiki.corp.test", "corp.test")
    )
    for site in (wiki, main):
        site.routes["*"] = redirect(f"{portal.url}?{query.format(site.url)}")
    assert (find(wiki).icon.data, find(main).icon.data) == (SITE_ICON, THIRD_PARTY_ICON)
    wiki.routes["/favicon.ico"] = Response(status=503)
    assert find(wiki, retry=False).icon is None
    del wiki.routes["/favicon.ico"]
    assert find(wiki).icon.data == THIRD_PARTY_ICON
    wiki.routes = {"/": redirect(f"{portal.url}?from={wiki.url}"), "/favicon.ico": SITE_ICON}
    assert find(wiki).icon.data == THIRD_PARTY_ICON


def test_json_feed_gets_its_home_pages_icon(web, find, third_party):
    author_site = web.site({"/favicon.ico": SITE_ICON})
    feed = f'{{"version": "https://jsonfeed.org/version/1", "home_page_url": "{author_site.url}"}}'
    third_party.routes["/feed"] = Response(feed, headers={"Content-Type": "application/feed+json"})
    assert find(third_party.url + "feed").icon.data == SITE_ICON


def build_xml_response(text):
    return Response(text.encode(), headers={"Content-Type": "application/xml"})


def test_feed_gets_its_own_or_its_sites_icon_and_never_the_feed_hosts(web, find, third_party):
    author_site = web.site(
        {"/": page(link("/own.png")), "/own.png": SITE_ICON, "/feed.png": FEED_ICON}
    )
    iconless_url, unresolvable_url = web.site({"/": page()}).url, "https://gone.test/"
    image = author_site.url + "feed.png"
    build_rss = lambda site, extra_xml="": (
        f"<rss><channel><link>{site}</link>{extra_xml}</channel></rss>"
    )
    build_atom = lambda site, icon: f'<feed><link href="{site}"/><icon>{icon}</icon></feed>'
    banner = f"<image><url>{image}</url></image>"
    for feed, status, expected in [
        (build_rss(author_site.url), "ok", SITE_ICON),
        (build_rss(author_site.url, banner), "ok", SITE_ICON),
        (build_rss(iconless_url, banner), "ok", FEED_ICON),
        (build_rss(iconless_url), "no_icon", None),
        (build_rss(unresolvable_url), "dns_error", None),
        (build_atom("", image), "ok", FEED_ICON),
        (build_atom(author_site.url, image), "ok", FEED_ICON),
        (build_atom(unresolvable_url, image), "ok", FEED_ICON),
        (build_atom(author_site.url, author_site.url + "gone.png"), "ok", SITE_ICON),
    ]:
        third_party.routes["/feed"] = build_xml_response(feed)
        result = find(third_party.url + "feed")
        assert (result.status, result.icon and result.icon.data) == (status, expected), feed
    assert set(third_party.paths) == {"/feed"}


@pytest.mark.parametrize(
    "stub", ['<script>location.replace("/ui/")</script>', '<frameset><frame src="ui/"></frameset>']
)
def test_a_script_redirect_or_a_frameset_is_followed(web, find, stub):
    site = web.site({"/": stub, "/ui/": page(link("i.png")), "/ui/i.png": SITE_ICON})
    result = find(site)
    assert (result.final_url, result.icon.data) == (site.url + "ui/", SITE_ICON)
