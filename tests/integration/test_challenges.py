"""Bot challenges give the status `blocked` for any resource; ordinary pages do not."""

import pytest

from tests.support.images import png
from tests.support.web import Response, link, page, redirect

ICON = png(192)
LOGO_LINK = link("/challenge.png")


def build_refresh_tag(target, seconds=0):
    return f'<meta http-equiv="refresh" content="{seconds}; URL=\'{target}\'">'


def build_untitled_page(markup):
    return f"<html><head>{LOGO_LINK}</head><body>{markup}</body></html>"


CHALLENGES = {
    "Cloudflare": Response(page(LOGO_LINK, title="Just a moment..."), 503),
    "Fastly": Response(page(LOGO_LINK, title="Client Challenge")),
    "AWS WAF": Response(page(LOGO_LINK), 202, {"x-amzn-waf-action": "challenge"}),
    "SiteGround": Response(build_refresh_tag("/.well-known/sgcaptcha/?r=token"), 202, {"SG-Captcha": "challenge"}),
    "Imunify360": Response(page(LOGO_LINK, title="One moment, please...")),
    "LiteSpeed": Response(page(LOGO_LINK, title="\n  Bot Verification\n"), 404),
    "Akamai": Response(page(build_refresh_tag("/?bm-verify=token", 5), title="&nbsp;")),
    "Anubis": Response(page(LOGO_LINK, title="Making sure you&#39;re not a bot!")),
    "Vercel": Response(b"", 429, {"x-vercel-mitigated": "challenge"}),
    "Imperva": Response(build_untitled_page('<iframe src="/_Incapsula_Resource?CWUDNSAI=9">Request unsuccessful.</iframe>')),
    "DataDome": Response(build_untitled_page('<script src="https://ct.captcha-delivery.com/c.js"></script>')),
    "nginx testcookie": Response(build_untitled_page('<script>c=toHex(slowAES.decrypt(c,2,a,b));location.href="/?token"</script>')),
}  # fmt: skip


@pytest.mark.parametrize("vendor", CHALLENGES)
def test_challenge_on_page_manifest_or_icon_is_blocked(web, find, vendor):
    challenge = CHALLENGES[vendor]
    for routes in (
        {"*": challenge, "/robots.txt": b""},
        {"/": page(link("/app.json", "manifest")), "/app.json": challenge},
        {"/": page(link("/i.png")), "/i.png": challenge},
        {"/": page(), "/favicon.ico": challenge},
    ):
        site = web.site(routes | {"/challenge.png": ICON})
        result = find(site, retry=False, common_paths="icon.png")
        assert (result.status, result.icon) == ("blocked", None)
        assert vendor in result.detail
        assert not [path for path in site.paths if "token" in path or path == "/challenge.png"]
        assert len({request.headers["user-agent"] for request in site.requests}) == 1


BLOCKING_SITES = {
    "403 on the page": {"*": Response(page(LOGO_LINK), 403), "/robots.txt": b""},
    "429 on the icon": {"/": page(link("/i.png")), "/i.png": Response(status=429)},
    "403 on a declared icon": {"/": page(link("/i.png")), "/i.png": Response(status=403)},
    "429 on a common path": {"/": page(), "/favicon.png": Response(status=429)},
    "a refresh to 403": {
        "/": page(build_refresh_tag("/in")),
        "/in": Response(page(LOGO_LINK), 403),
    },
    "a token in a header": {"/": Response(page(), headers={"Refresh": "0; /?bm-verify=token"})},
}


@pytest.mark.parametrize("name", BLOCKING_SITES)
def test_http_403_429_and_token_refresh_are_blocked(web, find, name):
    site = web.site(BLOCKING_SITES[name] | {"/challenge.png": ICON})
    result = find(site, retry=False)
    assert (result.status, result.icon) == ("blocked", None)
    assert not [path for path in site.paths if "token" in path]
    assert len({request.headers["user-agent"] for request in site.requests}) == 1


def test_icon_of_a_challenge_host_is_not_used(web, find):
    challenge = web.site(
        {"*": page(LOGO_LINK), "/challenge.png": png(200), "/favicon.ico": png(200)}
    )
    site = web.site({"/": redirect(challenge.url + ".within.website/?redir=x")})
    assert find(site).status == "blocked"
    site.routes["/favicon.ico"] = ICON
    assert (find(site).icon.data, challenge.requests) == (ICON, [])


def test_403_for_every_missing_file_is_not_a_challenge(web, find):
    bucket = web.site({"/index.html": page(), "*": Response(status=403)})
    assert find(bucket.url + "index.html").status == "no_icon"


def test_seed_with_an_expired_challenge_token_is_visited(web, find):
    site = web.site({"/?bm-verify=old": page(link("/i.png")), "/i.png": ICON})
    assert find(site.url + "?bm-verify=old").icon.data == ICON
