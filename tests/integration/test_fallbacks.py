"""Fallback icons and overrides."""

import hashlib

import pytest

from faviconcrawl.discovery import fallbacks
from tests.support.images import png, svg
from tests.support.web import Response, link, page, redirect

ICON, SITE_ICON, PLACEHOLDER = png(64, color="olive"), png(192), png(16, color="grey")


@pytest.fixture
def iconless_site(web, public_address):
    return web.site(host="www.bare.example.com", address=public_address)


@pytest.fixture
def services(web, monkeypatch):
    """Fake icon services with no known host. PLACEHOLDER replaces the real placeholders."""
    monkeypatch.setattr(fallbacks, "PLACEHOLDER_MD5S", {hashlib.md5(PLACEHOLDER).hexdigest()})
    duckduckgo = web.site({"*": PLACEHOLDER})
    google = web.site(
        {
            "*": lambda request: (
                redirect("/v2" + request.path)
                if "/v2" not in request.path
                else Response(PLACEHOLDER, 404)
            )
        }
    )
    templates = {
        "duckduckgo_url": duckduckgo.url + "ip3/{host}.ico",
        "google_url": google.url + "s2?domain={host}&sz={size}",
    }
    return duckduckgo, google, templates


def test_fallback_url_is_built_without_a_request(find, iconless_site, services):
    duckduckgo, google, templates = services
    assert (
        find(iconless_site, **templates).fallback_url
        == duckduckgo.url + "ip3/www.bare.example.com.ico"
    )
    assert (
        find(iconless_site, fallback_service="google", fallback_size=64).fallback_url
        == "https://www.google.com/s2/favicons?domain=www.bare.example.com&sz=64"
    )
    assert duckduckgo.requests == google.requests == []


def test_failed_public_site_has_a_fallback_url(web, find, public_address):
    blocked = web.site({"*": Response(status=403)}, "a.example.com", address=public_address)
    private = web.site(
        {"/robots.txt": b"User-agent: *\nDisallow: /"}, "b.example.com", address=public_address
    )
    untrusted = web.site({}, "c.example.com", address=public_address, self_signed=True)
    for site in (blocked, private, untrusted):
        assert find(site).fallback_url == f"https://icons.duckduckgo.com/ip3/{site.host}.ico"


def test_services_are_queried_in_order_and_placeholders_rejected(find, iconless_site, services):
    duckduckgo, google, templates = services
    find_with_fallbacks = lambda: find(
        iconless_site, fallbacks="duckduckgo,google", fallback_size=64, **templates
    )
    result = find_with_fallbacks()
    assert result.icon is None
    assert [item.outcome for item in result.candidates[-2:]] == [
        "the service's placeholder",
        "HTTP 404",
    ]
    google.routes["/v2/s2?domain=www.bare.example.com&sz=64"] = ICON
    result = find_with_fallbacks()
    assert (result.status, result.icon.source, result.icon.data) == ("no_icon", "google", ICON)
    duckduckgo.routes["/ip3/www.bare.example.com.ico"] = ICON
    assert find_with_fallbacks().icon.source == "duckduckgo"


def test_only_a_public_host_is_sent_to_a_service(web, find, services):
    duckduckgo, google, templates = services
    private_site = web.site(host="wiki.example.com")
    for seed in (web.site(), private_site, "unknown.example.com"):
        result = find(
            seed, fallbacks="duckduckgo,google", allow_networks="127.0.0.1/32", **templates
        )
        assert (result.icon, result.fallback_url) == (None, None)
    assert duckduckgo.requests == google.requests == []


def test_letter_fallback_applies_only_without_an_icon(web, dataset):
    dataset.list("ёлка.test", web.site({"/favicon.ico": SITE_ICON}))
    failed_row, ok_row = dataset.crawl(FAVICON_FALLBACKS="letter", FAVICON_PNG_SIZES=32)
    assert (
        failed_row["status"],
        failed_row["icon"]["source"],
        failed_row["icon"]["shared_by"],
    ) == (
        "dns_error",
        "letter",
        None,
    )
    assert ">Ё<" in dataset.read_file(failed_row["icon"]["path"]).decode()
    assert dataset.read_file(failed_row["icon"]["png"]["32"]).startswith(b"\x89PNG")
    assert ok_row["icon"]["source"] == "favicon_ico"


def test_user_fallbacks_run_in_order_and_their_errors_are_isolated(web, find):
    archive = web.site({"/kept.png": ICON})

    def raise_error(site):
        raise RuntimeError("fallback bug")

    def get_html(site):
        return b"<html>"

    async def from_archive(site):
        return archive.url + "kept.png"

    result = find(web.site(), fallbacks=[raise_error, get_html, from_archive, "letter"])
    assert (result.icon.source, result.icon.data) == ("from_archive", ICON)
    assert find(web.site(), fallbacks=[lambda site: svg()]).icon.format == "svg"


def test_a_subdomain_without_an_icon_gets_its_parents(web, find):
    parent = web.site({"/": page(link("/i.png")), "/i.png": ICON}, "corp.test")
    iconless_site = web.site({"/": page()}, "a.docs.corp.test")
    assert (find(iconless_site).icon, parent.requests) == (None, [])
    result = find(iconless_site, fallbacks="parent,letter")
    assert (result.status, result.icon.source, result.icon.data) == ("no_icon", "parent", ICON)
    assert [item.url for item in result.candidates if item.outcome == "best"] == [result.icon.url]
    assert find(f"dead.corp.test:{parent.port}", fallbacks="parent").icon.data == ICON
    site_with_icon = web.site({"/favicon.ico": SITE_ICON}, "shop.corp.test")
    assert find(site_with_icon, fallbacks="parent").icon.data == SITE_ICON


def test_public_suffix_is_not_used_as_a_parent(web, find):
    platform = web.site({"/favicon.ico": ICON}, "github.io")
    user = web.site({"/": page()}, "alice.github.io")
    result = find(user, fallbacks="parent", allow_networks="127.0.0.1/32")
    assert (result.status, result.icon, platform.requests) == ("no_icon", None, [])


OVERRIDES = {
    "clean": "{site},mine.png\n",
    "spaces and a comment": "# pinned\n\n{site}   mine.png\n",
    "a spreadsheet": "\ufeffPinned icons;\r\nSite;Icon\r\n{SITE};mine.png\r\n;\r\n",
    "columns in another order": "Icon file,Note,Domain\nmine.png,ours,{site}\n",
    "a URL": "https://{site}/\t{url}\n",
}


@pytest.mark.parametrize("form", OVERRIDES)
def test_override_takes_precedence_over_the_sites_icon(web, find, tmp_path, form):
    site, other = (web.site({"/": page(link("/i.png")), "/i.png": SITE_ICON}) for _ in range(2))
    (tmp_path / "mine.png").write_bytes(ICON)
    url = web.site({"/mine.png": ICON}).url + "mine.png"
    file = tmp_path / "overrides.csv"
    file.write_text(OVERRIDES[form].format(site=site.server, SITE=site.server.upper(), url=url))
    pinned = find(site, overrides=file).icon
    assert (pinned.source, pinned.data) == ("override", ICON)
    assert find(other, overrides=file).icon.data == SITE_ICON


def test_undecodable_override_is_reported_and_ignored(web, find, tmp_path):
    site = web.site({"/favicon.ico": SITE_ICON})
    (tmp_path / "mine.png").write_text("<html>")
    (tmp_path / "overrides.csv").write_text(f"{site.server},mine.png\n")
    result = find(site, overrides=tmp_path / "overrides.csv")
    assert result.icon.data == SITE_ICON
    assert result.detail.startswith("The override is not used")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.test,gone.png", "Line 1 .* not a file"),
        ("a.test,https://c.test/1\nA.test,https://c.test/2", "Line 2 .* second icon"),
        ("a.test,https://c.test/1\nb.test", "Line 2 .* needs a site and then an icon"),
    ],
)
def test_invalid_overrides_file_error_names_the_line(find, tmp_path, text, cause):
    (tmp_path / "overrides.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        find("a.test", overrides=tmp_path / "overrides.csv")
