"""Icon selection. Each test is a small site and its expected icon."""

import base64
import hashlib
import json
from urllib.parse import quote

import pytest
from PIL import Image

from faviconcrawl import Candidate
from faviconcrawl.core.options import COMMON_PATHS
from faviconcrawl.discovery import labels, ranking
from tests.support.images import build_png_with_declared_size, encoded, ico, picture, png, svg
from tests.support.web import Response, link, page, redirect

BIG, SMALL, TINY, ICO = png(192), png(32, color="green"), png(16, color="red"), ico(16)
OG = '<meta property="og:image" content="/og.png">'
DARK, LIGHT = "(prefers-color-scheme: dark)", "(prefers-color-scheme: light)"
OTHER_SMALL = png(32, color="purple")


def build_manifest(*icons):
    return json.dumps({"icons": icons}).encode()


def build_refresh_page(content, head=""):
    return page(f'<meta http-equiv="Refresh" content="{content}">{head}')


# Each case has a site's routes and the path of its expected icon.
SITES = {
    "base": ({"/": page('<base href="/s/">' + link("i.png")), "/s/i.png": BIG}, "/s/i.png"),
    "base after the link": (
        {"/": page(link("i.png") + '<base href="/s/">'), "/s/i.png": BIG},
        "/s/i.png",
    ),
    "relative to the final URL": (
        {
            "/": redirect("/gate/in.html"),
            "/gate/in.html": page(link("art/i.png")),
            "/gate/art/i.png": BIG,
        },
        "/gate/art/i.png",
    ),
    "backslashes and spaces": (
        {"/": page(link(" \\a b\\i.png\n")), "/a%20b/i.png": BIG},
        "/a%20b/i.png",
    ),
    "meta refresh": (
        {"/": build_refresh_page("0; URL='/in/'"), "/in/": page(link("i.png")), "/in/i.png": BIG},
        "/in/i.png",
    ),
    "refresh header": (
        {
            "/": Response("", headers={"Refresh": "0;/in"}),
            "/in": page(link("/i.png")),
            "/i.png": BIG,
        },
        "/i.png",
    ),
    "refresh loop": (
        {
            "/": build_refresh_page("0;url=/a"),
            "/a": build_refresh_page("0;url=/"),
            "/favicon.ico": ICO,
        },
        "/favicon.ico",
    ),
    "slow refresh": (
        {
            "/": build_refresh_page("60;url=/bye", link("/i.png")),
            "/bye": page(link("/o.png")),
            "/i.png": BIG,
            "/o.png": BIG,
        },
        "/i.png",
    ),
    "refresh to a 404": (
        {"/": build_refresh_page("0;url=/gone", link("/i.png")), "/i.png": BIG},
        "/i.png",
    ),
    "manifest": (
        {
            "/": page(link("/m/app.json", "manifest")),
            "/m/app.json": build_manifest({"src": "a.png", "purpose": "any maskable"}),
            "/m/a.png": BIG,
        },
        "/m/a.png",
    ),
    "maskable only": (
        {
            "/": page(link("/app.json", "manifest")),
            "/app.json": build_manifest({"src": "a.png", "purpose": "maskable"}),
            "/a.png": BIG,
            "/favicon.ico": ICO,
        },
        "/favicon.ico",
    ),
    "upper-case markup": (
        {"/": '<LINK REL="Icon  SHORTCUT" HREF=/k.png>', "/k.png": BIG},
        "/k.png",
    ),
    "incorrect sizes": (
        {
            "/": page(
                link("/a.png", sizes="192x192")
                + link("/b.png", sizes="big")
                + link("/c.png", sizes="16×16")
            ),
            "/a.png": TINY,
            "/b.png": SMALL,
            "/c.png": BIG,
        },
        "/c.png",
    ),
    "in the body": ({"/": page(body="<p>x</p>" * 9000 + link("/i.png")), "/i.png": BIG}, "/i.png"),
    "after a stray div": ({"/": page("<div></div>" + link("/i.png")), "/i.png": BIG}, "/i.png"),
    "after 800 KB of script": (
        {"/": page(f"<script>'</head>'{' x' * 400_000}</script>" + link("/i.png")), "/i.png": BIG},
        "/i.png",
    ),
    "tile": (
        {"/": page('<meta name="msapplication-TileImage" content="/t.png">'), "/t.png": BIG},
        "/t.png",
    ),
    "fluid": ({"/": page(link("/f.png", "fluid-icon")), "/f.png": BIG}, "/f.png"),
    "mask icon": (
        {"/": page(link("/m.svg", "mask-icon") + link("/i.png")), "/m.svg": svg(), "/i.png": SMALL},
        "/i.png",
    ),
    "og:image ranks below favicon.ico": (
        {"/": page(OG), "/og.png": png(1200, 630), "/favicon.ico": ICO},
        "/favicon.ico",
    ),
    "og:image alone": ({"/": page(OG), "/og.png": png(1200, 630)}, "/og.png"),
    "logo before og:image": ({"/": page(OG), "/og.png": BIG, "/logo.png": SMALL}, "/logo.png"),
    "light and dark": (
        {"/": page(link("/d.png", media=DARK) + link("/l.png")), "/d.png": BIG, "/l.png": SMALL},
        "/l.png",
    ),
    "dark alone": (
        {"/": page(link("/d.png", media=DARK) + OG), "/d.png": SMALL, "/og.png": BIG},
        "/d.png",
    ),
    "not for dark themes": (
        {
            "/": page(link("/l.png", media=f"not all and {DARK}")),
            "/l.png": SMALL,
            "/favicon.ico": ICO,
        },
        "/l.png",
    ),
    "the last of equal links": (
        {"/": page(link("/a.png") + link("/b.png")), "/a.png": SMALL, "/b.png": OTHER_SMALL},
        "/b.png",
    ),
    "the last of equal links, one with sizes": (
        {
            "/": page(link("/a.png") + link("/b.png", sizes="32x32")),
            "/a.png": SMALL,
            "/b.png": OTHER_SMALL,
        },
        "/b.png",
    ),
    "the last of large links": (
        {
            "/": page(link("/a.png") + link("/b.png")),
            "/a.png": BIG,
            "/b.png": png(192, color="red"),
        },
        "/b.png",
    ),
    "the first link, if it is larger": (
        {"/": page(link("/a.png") + link("/b.png")), "/a.png": SMALL, "/b.png": TINY},
        "/a.png",
    ),
    "the first link, if the last is broken": (
        {"/": page(link("/a.png") + link("/b.png")), "/a.png": SMALL},
        "/a.png",
    ),
    "nearly square": ({"/": page(link("/i.png")), "/i.png": png(120, 116)}, "/i.png"),
    "square outranks wide": (
        {"/": page(link("/w.png") + link("/s.png")), "/w.png": png(600, 200), "/s.png": TINY},
        "/s.png",
    ),
    "declared outranks conventional": (
        {"/": page(link("/i.png")), "/i.png": TINY, "/favicon.ico": ico(64)},
        "/i.png",
    ),
    "touch icon outranks a small one": (
        {"/": page(link("/i.png")), "/i.png": SMALL, "/apple-touch-icon-precomposed.png": BIG},
        "/apple-touch-icon-precomposed.png",
    ),
    "touch icon outranks favicon.ico": (
        {"/favicon.ico": ICO, "/apple-touch-icon.png": BIG},
        "/apple-touch-icon.png",
    ),
    "common path": ({"/": page(), "/static/favicon.ico": ICO}, "/static/favicon.ico"),
    "page 500": (
        {"/": Response(page(link("/i.png")), 500), "/i.png": BIG, "/favicon.ico": ICO},
        "/favicon.ico",
    ),
}


@pytest.mark.parametrize("name", SITES)
def test_expected_icon_is_selected(web, find, name):
    routes, path = SITES[name]
    site = web.site(routes)
    result = find(site, retry=False)
    assert (result.status, result.icon.url, result.icon.data) == (
        "ok",
        site.origin + path,
        routes[path],
    )
    assert [item.url for item in result.candidates if item.outcome == "best"] == [result.icon.url]


JPEG = encoded(picture(200), "JPEG")
NOT_ICONS = {
    "empty file": b"",
    "fully transparent": encoded(Image.new("RGBA", (16, 16))),
    "only 1×1": png(1),
    "corrupt or truncated jpeg": JPEG[: len(JPEG) // 2],
    "HTTP 404": Response(BIG, 404),
    "HTML, not an image": page(body=svg().decode()),
    "60000×60000 is over the limit of 25,000,000 pixels": build_png_with_declared_size(60_000),
    "SVG nested deeper than the limit of 128": svg("<g>" * 5000 + "</g>" * 5000),
}


@pytest.mark.parametrize("reason", NOT_ICONS)
def test_search_continues_after_an_invalid_candidate(web, find, reason):
    result = find(web.site({"/favicon.ico": NOT_ICONS[reason], "/icon.png": BIG}))
    assert result.icon.data == BIG
    assert result.candidates[0].outcome == reason


def test_a_single_page_app_has_no_icon(web, find):
    result = find(web.site({"*": page(body=svg().decode())}))
    assert (result.status, result.icon) == ("no_icon", None)
    assert "HTML, not an image" in result.detail


def test_404_page_status_is_recorded_with_or_without_an_icon(web, find):
    found, empty = find(web.site({"/favicon.ico": ICO})), find(web.site())
    assert (found.status, found.page_status) == ("ok", 404)
    assert (empty.status, empty.page_status) == ("no_icon", 404)


def test_a_short_link_gets_its_destinations_icon(web, find):
    destination = web.site({"/story": page(), "/favicon.ico": ICO})
    shortener = web.site({"/x": redirect(destination.url + "story"), "/favicon.ico": BIG})
    assert find(shortener.url + "x").icon.url == destination.url + "favicon.ico"


def test_a_short_link_to_a_dead_site_does_not_get_the_shorteners_icon(web, find):
    shortener = web.site({"/x": redirect("https://gone.test/"), "/favicon.ico": BIG})
    assert find(shortener.url + "x").status == "dns_error"


def test_a_deep_page_falls_back_on_the_root_but_keeps_its_own_icon(web, find):
    site = web.site(
        {
            "/": page(link("/root.png")),
            "/a/b": page(),
            "/app/": page(link("i.png")),
            "/root.png": BIG,
            "/apple-touch-icon.png": BIG,
            "/app/i.png": TINY,
        }
    )
    assert find(site.url + "a/b").icon.url == site.url + "root.png"
    assert find(site.url + "app/").icon.data == TINY


def test_protocol_relative_url_is_resolved(web, find):
    cdn = web.site({"/i.png": BIG})
    assert find(web.site({"/": page(link(f"//{cdn.server}/i.png"))})).icon.url == cdn.url + "i.png"


def test_data_url_is_decoded_and_abbreviated_in_candidates(web, find):
    noise = encoded(Image.effect_noise((180, 180), 90))
    shape = svg('<path d="M0,0 L64,0 L0,64"/>')
    for data, text in [
        (noise, "data:image/png;base64," + base64.encodebytes(noise).decode()),
        (shape, "data:image/svg+xml," + quote(shape, safe=",")),
    ]:
        result = find(web.site({"/": page(link("data:,") + link(text))}))
        assert result.icon.data == data
        assert [len(item.url) < 100 for item in result.candidates] == [True]


def test_only_the_smallest_sufficient_candidate_is_requested(web, find):
    sizes = (16, 32, 512, 192, 144)
    head = (
        "".join(link(f"/{size}.png", sizes=f"{size}x{size}") for size in sizes)
        + link("/m", "manifest")
        + OG
    )
    site = web.site({"/": page(head)} | {f"/{size}.png": png(size) for size in sizes})
    result = find(site)
    assert site.paths == ["/", "/144.png"]
    assert [item.outcome for item in result.candidates].count("not_needed") == 5
    assert find(site, size=200).icon.width == 512
    assert find(site, size=24).icon.width == 32


def test_size_zero_selects_the_first_valid_icon(web, find):
    site = web.site({"/favicon.ico": ICO, "/apple-touch-icon.png": BIG})
    assert find(site, size=0).icon.data == ICO
    assert site.paths == ["/", "/favicon.ico"]


def test_keep_all_downloads_everything_and_chooses_the_same(web, find):
    site = web.site(
        {
            "/": page(link("/b.png") + link("/a.png")),
            "/a.png": png(128),
            "/b.png": BIG,
            "/icon.svg": svg(),
        }
    )
    result = find(site, keep="all")
    assert sorted(site.paths) == sorted(["/", "/a.png", "/b.png", "/favicon.ico", *COMMON_PATHS])
    assert result.icon.sha256 == find(site).icon.sha256
    assert [icon.url.removeprefix(site.url) for icon in result.top(3)] == [
        "a.png",
        "icon.svg",
        "b.png",
    ]


def test_common_paths_option_replaces_the_defaults(web, find):
    site = web.site({"/x/brand.png": BIG, "/icon.png": BIG})
    assert find(site, common_paths="x/brand.png").icon.data == BIG
    assert site.paths == ["/", "/favicon.ico", "/x/brand.png"]


def test_strategy_order_sets_precedence(web, find):
    site = web.site(
        {
            "/": page(link("/i.png") + OG),
            "/i.png": BIG,
            "/og.png": SMALL,
            "/favicon.ico": ICO,
            "/apple-touch-icon.png": BIG,
        }
    )
    assert find(site, strategies="favicon_ico,page,common_paths").icon.data == ICO
    assert find(site, strategies="social,page").icon.data == SMALL


def test_user_strategies_rank_in_list_order_and_their_errors_are_isolated(web, find):
    async def read_config(site):
        response = await site.fetch("/config.json")
        yield Candidate(json.loads(response.body)["logo"], size=16)

    def yield_then_raise(site):
        yield "/missing.png"
        raise KeyError("oops")

    site = web.site(
        {
            "/": page(link("/i.png")),
            "/config.json": b'{"logo": "/l.png"}',
            "/l.png": TINY,
            "/i.png": BIG,
        }
    )
    assert (
        find(site, strategies=[yield_then_raise, read_config, "page"]).icon.source == "read_config"
    )
    result = find(site, strategies=[yield_then_raise, "page", read_config])
    assert result.icon.data == BIG
    assert "yield_then_raise failed: KeyError('oops')" in result.detail


def test_tie_is_resolved_by_candidate_order_and_not_by_latency(web, find):
    site = web.site(
        {
            "/": page(link("/b.png") + link("/a.png")),
            "/a.png": Response(BIG, delay=1),
            "/b.png": png(200),
        }
    )
    result = find(site, timeout=3)
    assert [item.outcome for item in result.candidates] == ["not_needed", "best"]


def get_outcome_reasons(result):
    explain_outcome = lambda item: ranking.explain_outcome(item, result.icon, 128).removeprefix(
        "valid, but "
    )
    return {
        item.url.rpartition("/")[2]: explain_outcome(item)
        for item in result.candidates
        if item.format
    }


def test_each_unselected_candidate_has_a_reason(web, find):
    head = link("/big.png") + link("/dark.png", media=DARK) + link("/mask.svg", "mask-icon") + OG
    for name in ("copy", "equal", "small", "wide"):
        head += link(f"/{name}.png", sizes="16x16")
    files = {
        "big.png": (BIG, "best"),
        "copy.png": (BIG, "the same file"),
        "equal.png": (png(200), "no better"),
        "small.png": (SMALL, "smaller"),
        "wide.png": (png(600, 200), "not square"),
        "dark.png": (png(210), "meant for dark themes"),
        "mask.svg": (svg(), "only a silhouette"),
        "og.png": (png(220), "a preview image"),
        "logo.png": (png(230), "a last resort"),
    }
    site = web.site({"/": page(head)} | {f"/{name}": data for name, (data, _) in files.items()})
    result = find(site, keep="all")
    assert get_outcome_reasons(result) == {name: reason for name, (_, reason) in files.items()}
    phashes = {item.sha256: item.phash for item in result.candidates if item.format}
    assert phashes == {icon.sha256: icon.phash for icon in result.icons}
    assert all(phashes.values())
    site = web.site({"/": page(link("/i.png")), "/i.png": TINY, "/favicon.ico": ico(64)})
    assert get_outcome_reasons(find(site, keep="all"))["favicon.ico"] == "its source ranks lower"


TEMPLATE = png(192, color="cyan")


@pytest.fixture
def template(monkeypatch):
    """Register TEMPLATE as a template's default icon. The real files cannot be redistributed."""
    project = labels._Project("Starter", ["starter.test"])
    monkeypatch.setattr(
        labels, "_load_default_icons", lambda: {hashlib.md5(TEMPLATE).hexdigest(): project}
    )
    head = link("/logo192.png", "apple-touch-icon") + link("/app.json", "manifest")
    return lambda extra_head="": {
        "/": page(extra_head + head),
        "/app.json": build_manifest({"src": "logo192.png", "sizes": "192x192"}),
        "/logo192.png": TEMPLATE,
    }


@pytest.mark.parametrize(
    ("head", "path"),
    [
        (link("/favicon.ico"), "/favicon.ico"),
        ("", "/favicon.ico"),
        ("", "/static/favicon.ico"),
        (link("/own.png", media=DARK), "/own.png"),
    ],
)
def test_template_icon_ranks_below_any_other(web, find, template, head, path):
    result = find(web.site(template(head) | {path: SMALL}))
    assert (result.icon.data, result.icon.label) == (SMALL, None)
    assert [item.label for item in result.candidates if item.label] == ["Starter"]
    assert get_outcome_reasons(result)["logo192.png"] == "a template's default"


def test_template_icon_is_selected_as_the_only_icon_or_on_the_projects_site(web, find, template):
    alone = find(web.site(template()))
    assert (alone.status, alone.icon.data, alone.icon.label) == ("ok", TEMPLATE, "Starter")
    home = web.site(template() | {"/favicon.ico": ICO}, "starter.test")
    assert find(home).icon.data == TEMPLATE
    home.routes |= template(link("/i.svg")) | {"/i.svg": svg()}
    assert get_outcome_reasons(find(home, keep="all"))["logo192.png"] == "no better"


def test_user_label_does_not_affect_selection(web, find, tmp_path):
    (tmp_path / "labels.csv").write_text(f"{hashlib.md5(BIG).hexdigest()},A router\n")
    site = web.site({"/": page(link("/i.png")), "/i.png": BIG, "/favicon.ico": ICO})
    icon = find(site, fingerprints=tmp_path / "labels.csv").icon
    assert (icon.data, icon.label) == (BIG, "A router")


def test_unfaithful_svg_ranks_below_a_raster(web, find):
    fill = '<foreignObject width="64" height="64"><div xmlns="http://www.w3.org/1999/xhtml" style="background:red;height:100%"/></foreignObject>'
    unfaithful = svg(fill + '<rect width="4" height="4"/>')
    head = link("/i.svg") + link("/touch.png", "apple-touch-icon")
    site = web.site({"/": page(head), "/i.svg": unfaithful, "/touch.png": BIG})
    result = find(site)
    assert (result.icon.data, get_outcome_reasons(result)["i.svg"]) == (BIG, "not drawn faithfully")
    site.routes["/i.svg"] = svg()
    assert find(site).icon.format == "svg"
    alone = find(web.site({"/": page(head + OG), "/i.svg": unfaithful, "/og.png": BIG}))
    assert (alone.icon.format, alone.icon.faithful) == ("svg", False)


@pytest.mark.parametrize("url", ["javascript:x", "ftp://a.test/x", "data:,{", "about:blank"])
def test_unfetchable_links_give_no_icon(web, find, url):
    site = web.site({"/": page(link(url) + link(url, "manifest") + link("/gone.png"))})
    assert find(site).status == "no_icon"


def test_the_dark_variant_is_fetched_for_that_theme_only(web, find):
    white, black = encoded(Image.new("RGB", (64, 64), "white")), encoded(Image.new("RGB", (64, 64)))
    files = {"/i.png": BIG, "/d16.png": TINY, "/white.png": white, "/black.png": black}

    def find_icon_pair(head, themes="light,dark"):
        result = find(web.site({"/": page(head)} | files), themes=themes)
        return result.icon.data, result.dark_icon and result.dark_icon.data

    both = link("/i.png") + link("/white.png", media=DARK) + link("/d16.png", media=DARK)
    assert find_icon_pair(both) == (BIG, white)
    assert find_icon_pair(both, themes="light") == (BIG, None)
    assert find_icon_pair(link("/i.png") + link("/white.png", media=f"not {LIGHT}")) == (BIG, white)
    assert find_icon_pair(link("/black.png", media=LIGHT) + link("/white.png")) == (black, white)
    assert find_icon_pair(link("/black.png", media=LIGHT)) == (black, None)
    assert find_icon_pair(link("/black.png") + link("/d16.png")) == (black, None)
    assert find_icon_pair(link("/i.png") + link("/gone.png", media=DARK)) == (BIG, None)
    assert find_icon_pair(link("/i.png") + link("/i.png", media=DARK)) == (BIG, None)
    assert find_icon_pair(link("/white.png", media=DARK)) == (white, white)


def test_declared_sizes_are_trusted_under_a_crawl_delay(web, find):
    head = "".join(link(f"/{size}.png", sizes=f"{size}x{size}") for size in (16, 96, 32, 48))
    routes = {"/": page(head), "/robots.txt": b"User-agent: *\nCrawl-delay: 0.1"}
    routes |= {f"/{size}.png": png(size) for size in (16, 32, 48, 96)}
    site = web.site(routes | {"/apple-touch-icon.png": BIG})
    assert find(site).icon.data == BIG
    assert site.paths == ["/", "/96.png", "/apple-touch-icon.png"]
    assert find(web.site(routes | {"/96.png": None})).icon.width == 48


def test_crawl_delay_limits_the_number_of_common_paths(web, find, monkeypatch):
    monkeypatch.setattr("faviconcrawl.discovery.search._MAX_PROBE_SECONDS", 0.45)
    site = web.site({"/": page(), "/robots.txt": b"User-agent: *\nCrawl-delay: 0.1"})
    assert "Not every common path was tried" in find(site).detail
    assert site.paths == ["/", "/favicon.ico", *COMMON_PATHS[:4]]
