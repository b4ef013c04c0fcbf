"""Pages, manifests, seeds and options, as pure functions."""

import json
from html import escape

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faviconcrawl.core import urls
from faviconcrawl.core.errors import InputError
from faviconcrawl.core.options import Options
from faviconcrawl.core.sanitize import sanitize_seed
from faviconcrawl.parsers.manifest import read_manifest
from faviconcrawl.parsers.page import read_page
from tests.support.web import link

URL = "https://a.test/dir/page"
ICON = link("/i.png")


def extract_icon_paths(html, **options):
    body = html.encode() if isinstance(html, str) else html
    return [
        item.url.removeprefix("https://a.test") for item in read_page(body, URL, **options).icons
    ]


@pytest.mark.parametrize(
    "wrapper",
    [
        "<template>{}</template>",
        "<svg>{}</svg>",
        "<!-- {} -->",
        "<script>{}</script>",
        "<textarea>{}</textarea>",
    ],
)
def test_inert_links_are_not_declarations(wrapper):
    assert extract_icon_paths(wrapper.format(link("/no.png")) + ICON) == ["/i.png"]


@pytest.mark.parametrize(
    "before",
    [
        '<head></head><meta itemprop="name" content="x"><link rel="stylesheet" href="s">',
        "<html></html>",
        "<div>" * 5000,
        "<svg><title>x</title></svg>",
        "\0",
    ],
)
def test_links_are_found_in_broken_markup(before):
    assert extract_icon_paths(before + ICON) == ["/i.png"]


def test_rel_is_matched_by_token():
    assert extract_icon_paths(
        link("/a", "iconic") + link("/b", "preload") + link("/c", "alternate\tICON") + link("")
    ) == ["/c"]


def test_only_the_first_base_href_applies():
    assert extract_icon_paths('<base target=x><base href="/1/"><base href="/2/">' + link("i")) == [
        "/1/i"
    ]
    assert extract_icon_paths('<base href="//[bad">' + link("i") + link("//[bad")) == ["/dir/i"]


def test_title_and_query_use_the_page_encoding():
    html = "<title>Привет</title>" + link("/я.png?я")
    for body, charset in [
        (html.encode("cp1251"), "windows-1251"),
        (b"<meta charset=cp1251>" + html.encode("cp1251"), None),
    ]:
        assert read_page(body, URL, charset).title == "Привет"
        assert extract_icon_paths(body, charset=charset) == ["/%D1%8F.png?%FF"]
    assert read_page(html.encode("utf-8-sig"), URL, "latin1").title == "Привет"


def test_svg_title_is_not_the_page_title():
    assert (
        read_page(b"<svg><title>no</title></svg><title> a\n&amp; <b> </title>", URL).title
        == "a & <b>"
    )


@pytest.mark.parametrize(
    ("content", "target"),
    [
        ("0;url=/a", "/a"),
        (" 0 , URL = '/a' x", "/a"),
        ("0.5 /a", "/a"),
        ("0", None),
        ("300;url=/a", None),
        ("x;url=/a", None),
    ],
)
def test_meta_refresh_target_is_parsed(content, target):
    tag = f'<meta http-equiv=refresh content="{content}">'
    assert read_page(tag.encode(), URL).refresh == (target and f"https://a.test{target}")
    assert read_page(f"<noscript>{tag}</noscript>".encode(), URL).refresh is None


@pytest.mark.parametrize(
    "stub",
    [
        '<script>location.replace("/ui/")</script>',
        "<script>window.location = '/ui/';</script><p>If nothing happens, <a href=/ui/>go on</a>.",
        '<script language="JavaScript"><!--\n// location="/old"\ntop.location.href="\\/ui\\/"\n//--></script>',
        "<body onload=\"document.location.assign('/ui/')\">",
        "<script>function go() { self.location = '/ui/' }</script><body onLoad='go()'>",
        "<script>setTimeout(() => { location.href = `/ui/` }, 100)</script>",
        "<script>setTimeout(\"location.href='/ui/'\", 500)</script>",
        "<script>function go() { location = '/ui/' }\ngo()</script>",
        "<script>window.onload = function () { location = '/ui/' }</script>",
        "<script>(function () { location = '/ui/' })()</script>",
        "<script>$(document).ready(function(){location='/ui/'})</script>",
        "<script>addEventListener('DOMContentLoaded', e => { location = '/ui/' })</script>",
        "<script>const go = () => { location = '/ui/' }; setTimeout(go, 50)</script>",
        "<script>function go() { location = '/ui/' } setTimeout('go()', 50)</script>",
        "<script>function go() { location = '/ui/' }</script><body onload='javascript:go()'>",
        "<script>\n  function go() { location = '/ui/' }\n  go();\n</script>",
        '<frameset rows="60,*"><frame src="//ads.test/"><frame src="/ui/"></frameset>',
        '<frameset cols="20%,80%"><frame src="/menu"><frame src="/ui/"></frameset>',
        '<frameset rows="100%,*"><frame src="/ui/"><frame src="/counter"></frameset>',
        '<base href="/ui/x"><script>location = "./"</script>',
        '<FRAMESET rows="100%,*"><FRAME src="/ui/"><FRAME src="about:blank"></FRAMESET>',
        '<frameset cols="20%,*"><frame name=menu src=/menu><frame name=mainFrame src=/ui/></frameset>',
    ],
)
def test_stub_page_redirects_unless_it_declares_an_icon(stub):
    assert read_page(stub.encode(), URL).refresh == "https://a.test/ui/"
    assert read_page((ICON + stub).encode(), URL).refresh is None


@pytest.mark.parametrize(
    "html",
    [
        "<p>" + "A real page. " * 20 + '<script>location = "/ui/"</script>',
        '<script>if (isPhone) location = "/ui/"</script>',
        '<script>token || location.replace("/ui/")</script>',
        '<script>function logOut() { location = "/ui/" }</script>',
        '<script>setTimeout(() => location = "/ui/", 30 * 60 * 1000)</script>',
        '<script>onload = () => out.addEventListener("click", () => location = "/ui/")</script>',
        '<script src=a.js onload="boot()"></script><script>function out() { location = "/ui/" }</script>',
        '<script>setTimeout(boot, 0); window.onerror = function () { location = "/ui/" }</script>',
        '<script>onload = () => { app.on("expired", () => { location = "/ui/" }) }</script>',
        '<body onload="boot()"><script>help = () => location = "/ui/"</script><img onclick="help()">',
        '<script>location = "/ui/" + language</script>',
        "<script>location = `/${language}/`</script>",
        '<script>/* location = "/ui/" */ help = \'location = "/ui/"\'</script>',
        '<script>shop.location = "Paris"; const location = "Rome"</script>',
        '<script type="text/template">location = "/ui/"</script>',
        "<a onclick=\"location = '/ui/'\">Enter</a>",
        '<code>location = "/ui/"</code><iframe src="/ui/"></iframe>',
    ],
)
def test_conditional_or_inert_script_url_is_not_a_redirect(html):
    assert read_page(html.encode(), URL).refresh is None


FEEDS = {
    "RSS": '\n<?xml version="1.0"?><?xml-stylesheet href="a.xsl"?><rss xmlns:atom="http://www.w3.org/2005/Atom"><channel><title>Ё & co</title><atom:link rel="self" href="/feed"/><link>\n https://b.test/ </link><image><url>/i.png</url><link>https://c.test/</link></image><item><link>https://c.test/1</link></item></channel></rss>',
    "RSS 1.0": '<rdf:RDF xmlns:rdf="r" xmlns="http://purl.org/rss/1.0/"><channel><title>Ё</title><link>https://b.test/</link></channel><image><url>/i.png</url></image></rdf:RDF>',
    "a podcast, cut short": '<rss xmlns:itunes="i"><channel><title>Ё</title><link><![CDATA[https://b.test/]]></link><itunes:image href="/i.png"/><item><tit',
    "Atom": '\ufeff<!-- x --><feed xmlns="http://www.w3.org/2005/Atom" xml:base="/"><title>Ё</title><link rel="hub" href="https://c.test/"/><link type="application/atom+xml" href="/feed"/><link href="https://b.test/"/><icon>i.png</icon></feed>',
    "JSON Feed": json.dumps({"version": "https://jsonfeed.org/version/1.1", "title": "Ё", "home_page_url": "https://b.test/", "favicon": "/i.png", "icon": 7}),
}  # fmt: skip


@pytest.mark.parametrize("name", FEEDS)
def test_feed_yields_its_site_and_image(name):
    feed = read_page(FEEDS[name].encode(), URL)
    assert (feed.title[0], feed.feed_site) == ("Ё", "https://b.test/")
    assert [item.url for item in feed.feed_icons] == ["https://a.test/i.png"]


def test_feed_external_entities_are_not_resolved(tmp_path):
    (file := tmp_path / "secret").write_text("SECRET")
    doctype = f'<!DOCTYPE rss [<!ENTITY x SYSTEM "{file.as_uri()}">]>'
    body = f"{doctype}<rss><channel><title>a&x;</title><link>/b</link></channel></rss>"
    feed = read_page(body.encode(), URL)
    assert (feed.title, feed.feed_site) == ("a", "https://a.test/b")


@given(st.sampled_from(list(FEEDS.values())), st.integers(0, 300), st.binary(max_size=8))
def test_corrupt_feed_result_is_serializable(feed, offset, corruption):
    body = feed.encode()
    assert msgspec.json.encode(read_page(body[:offset] + corruption + body[offset + 4 :], URL))


FRAGMENTS = [
    "<div>",
    "</head>",
    "</html>",
    "<body>",
    "<p a='>'>",
    "<table><tr>",
    "text",
    "<!-- x -->",
    "<br/>",
    "é",
]


@given(
    st.lists(st.sampled_from(FRAGMENTS)),
    st.lists(st.sampled_from(FRAGMENTS)),
    st.text("ab&<>'\"é /?", min_size=1),
)
def test_link_is_found_at_any_position(before, after, name):
    html = "".join(before) + link(escape(f"/x{name}")) + "".join(after)
    [candidate] = read_page(html.encode(), URL, "utf-8").icons
    assert candidate.url == urls.resolve_url(URL, f"/x{name}")


@given(
    st.lists(
        st.binary()
        | st.sampled_from([b"<link rel=icon href=", b"<title>", b"<base href=", b"&#xd800;", b">"])
        | st.sampled_from([b"<script>", b"location='", b"'", b"<frameset><frame src=", b"<rss>"])
    )
)
def test_any_page_result_is_serializable(parts):
    assert msgspec.json.encode(read_page(b"".join(parts), URL))


def test_manifest_purpose_sets_the_role():
    purposes = [None, "any", "maskable any", "maskable", "monochrome", "fizz", 7]
    body = json.dumps(
        {"icons": [{"src": f"{n}.png", "purpose": p} for n, p in enumerate(purposes)]}
    )
    candidates = read_manifest(body.encode("utf-8-sig"), URL)
    roles = {item.url[-5]: item.role for item in candidates}
    assert roles == dict.fromkeys("0126", "ordinary") | {"3": "maskable", "4": "mask"}
    assert read_manifest(b"[" * 100_000, URL) == []


VALUES = st.recursive(
    st.none() | st.integers() | st.text(st.characters()),
    lambda inner: (
        st.lists(inner)
        | st.dictionaries(st.sampled_from(["src", "sizes", "purpose", "type"]), inner)
    ),
    max_leaves=8,
)


@given(VALUES)
def test_any_manifest_result_is_serializable(icons):
    assert msgspec.json.encode(read_manifest(json.dumps({"icons": icons}).encode(), URL))


@pytest.mark.parametrize(
    ("seed", "expected"),
    [
        ("A.test", "https://a.test/ http://a.test/ https://www.a.test/ http://www.a.test/"),
        ("www.a.test/P?q#f", "https://www.a.test/P?q http://www.a.test/P?q"),
        ("HTTP://a.test", "http://a.test/"),
        ("nas:8080", "https://nas:8080/ http://nas:8080/"),
        ("10.0.0.1:80", "http://10.0.0.1/"),
        ("www.a.test:443", "https://www.a.test/"),
        ("::1", "https://[::1]/ http://[::1]/"),
        ("//www.a.test", "https://www.a.test/ http://www.a.test/"),
    ],
)
def test_seed_expands_to_start_urls_in_order(seed, expected):
    assert urls.parse_seed(seed).urls == tuple(expected.split())


@pytest.mark.parametrize(
    "seed",
    [
        "",
        "a b",
        "42",
        "3.14",
        "me@a.test",
        "file:///x",
        "javascript:x",
        "a..test",
        "*.a.test",
        "a.test:99999",
    ],
)
def test_invalid_seed_is_rejected(seed):
    with pytest.raises(ValueError, match=r"The entry|Only http"):
        urls.parse_seed(seed)


@given(st.text("ab.:/@[]#?%\\ é1") | st.text())
def test_any_seed_is_parsed_or_rejected(seed):
    try:
        start_urls, error_message = urls.parse_seed(seed).urls, ""
    except ValueError as error:
        start_urls, error_message = (), str(error)
    assert start_urls or error_message.startswith(("The entry", "Only http"))
    assert all(urls.resolve_url(url, url) == url for url in start_urls)


def test_site_key_ignores_case_only_in_scheme_and_host():
    assert urls.normalize_site_key("HTTP://A.test/#top") == urls.normalize_site_key("http://a.test")
    for seed in ("a.test?id=", "https://a.test?id=", "a.test/", "a.test?next=http://"):
        assert urls.normalize_site_key(seed + "A") != urls.normalize_site_key(seed + "a")


@pytest.mark.parametrize(
    ("host", "parent"),
    [
        ("a.b.example.co.uk", "example.co.uk"),
        ("docs.alice.github.io", "alice.github.io"),
        ("wiki.corp.lan", "corp.lan"),
        ("example.co.uk", None),
        ("alice.github.io", None),
        ("s3.amazonaws.com", None),
        ("10.0.0.1", None),
        ("nas", None),
    ],
)
def test_a_parent_is_never_a_public_suffix(host, parent):
    assert urls.get_parent_domain(host) == parent


@given(st.sampled_from(["", "http://", "https://", "ftp://"]), st.text("ab:@/#?%!", max_size=6))
def test_a_password_is_always_removed(scheme, tail):
    assert "SECRET" not in sanitize_seed(f"{scheme}user:SECRET{tail}@a.test/")


def test_an_at_sign_in_a_path_is_not_a_password():
    assert sanitize_seed("https://a.test:8443/@user") == "https://a.test:8443/@user"


def test_options_are_parsed_from_strings():
    options = Options.parse(
        {"png_sizes": "32, 64", "max_age": "1.5h", "data_uri": "Yes", "fallbacks": ""}
    )
    assert (options.png_sizes, options.max_age, options.data_uri, options.fallbacks) == (
        (32, 64),
        5400,
        True,
        (),
    )
    assert (
        options.settings_digest
        == Options.parse({"png_sizes": [32, 64], "data_uri": True, "timeout": 3}).settings_digest
    )
    assert options.settings_digest != Options().settings_digest


@pytest.mark.parametrize(
    "invalid_option",
    [
        {"size": -1},
        {"keep": "some"},
        {"strategies": "pages"},
        {"strategies": "no.such"},
        {"strategies": ""},
        {"timeout": 0},
        {"allow_networks": "ten"},
        {"user_agent": "a\r\nb: c"},
        {"google_url": "https://a.test"},
        {"ca_file": "/no/such"},
    ],
)
def test_invalid_option_error_names_the_option(invalid_option):
    with pytest.raises(InputError, match=f"^{next(iter(invalid_option))}="):
        Options.parse(invalid_option)
