"""SVGs are rendered as in Chromium, or are marked as not faithful.

The expected pixels are Chromium's.
"""

import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from faviconcrawl.images import svg_cleaning, svg_styles
from tests.support.images import decode_icon, encoded, picture, png, rendition, sha256, svg
from tests.support.web import link, page

LIME, BLUE, TRANSPARENT = (0, 255, 0, 255), (30, 100, 220, 255), (0, 0, 0, 0)
WHITE = (255, 255, 255, 255)
BOX = 'viewBox="0 0 64 64"'
MISSING_GLYPH = "\U0001fbf0"


def build_rect(attributes=""):
    return f'<rect width="64" height="64" {attributes}/>'


def build_styled_svg(css, body=None):
    return svg(f"<style>{css}</style>{body or build_rect()}")


def wrap_image(data, media_type):
    uri = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
    return svg(f'<image width="64" height="64" href="{uri}"/>')


def render_center_pixel(data, theme=None):
    return rendition(data, 64, theme, is_variant=True).getpixel((32, 32))


@pytest.mark.parametrize(
    ("color", "expected"),
    [
        ("oklch(53.5% 0.195 260.5)", BLUE),
        ("hsl(218deg 76% 49%)", BLUE),
        ("rgb(30 100 220 / 100%)", BLUE),
        ("color(display-p3 0 1 0)", LIME),
        ("color-mix(in srgb, red 25%, blue)", (64, 0, 191, 255)),
        ("rebeccapurple", (102, 51, 153, 255)),
        ("currentcolor", WHITE),
        ("nonsense", LIME),
        ("#12345", LIME),
        ("color()", LIME),
    ],
)
def test_css_color_renders_as_in_chromium(color, expected):
    data = svg(build_rect(f'fill="{color}"'), f'{BOX} fill="lime" color="#ffff"')
    assert render_center_pixel(data) == pytest.approx(expected, abs=2)


GREEN = build_rect('fill="lime"')
WHITE_MASK = '<mask id="a">' + build_rect('fill="#fff"') + "</mask>"
ALL_LIME = {
    "variable": build_styled_svg(":root{--c:lime} rect{fill:var(--c)}"),
    "variable's default": build_styled_svg("rect{fill:var(--missing, lime)}"),
    "nearest variable": build_styled_svg("rect{--c:lime;fill:var(--c)} svg{--c:red}"),
    "variable that names itself": build_styled_svg("svg{fill:lime} rect{--c:var(--c);fill:var(--c)}"),
    "scheme": build_styled_svg("@media (prefers-color-scheme: light){rect{fill:lime}} @media (prefers-color-scheme:dark){rect{fill:red}}"),
    "other media": build_styled_svg("@media print,(min-width:600px){rect{fill:red}}", GREEN),
    "light-dark": build_styled_svg("rect{fill:light-dark(lime, red)}"),
    "wide colour": build_styled_svg("rect{fill:red;fill:color(display-p3 0 1 0)}"),
    "important": build_styled_svg("rect{fill:lime!important}", build_rect('style="fill:red"')),
    "selector": build_styled_svg("rect:not(.a):nth-of-type(1){fill:lime} rect{fill:red}"),
    "nesting": build_styled_svg("svg{rect{fill:lime}}"),
    "geometry": build_styled_svg("circle{r:20px;cx:32px;cy:32px;fill:lime}", "<circle/>"),
    "transform": build_styled_svg("rect{transform:translateX(-64px) rotate(0turn)}", build_rect('x="64" fill="lime"')),
    "filter on the root": build_styled_svg(":root{filter:invert(1)}", build_rect('fill="#f0f"')),
    "fade-in": build_styled_svg("rect{opacity:0;animation:f 1s forwards}@keyframes f{to{opacity:1}}", GREEN),
    "SMIL fade-in": svg(f'<g opacity="0">{GREEN}<animate attributeName="opacity" to="1" dur="1s" fill="freeze"/></g>'),
    "one id twice": svg(f'{WHITE_MASK}<clipPath id="a">{build_rect()}</clipPath><g mask="url(#a)">{GREEN}</g>'),
    "a mask as a clip": svg(f'{WHITE_MASK}<g clip-path="url(#a)">{GREEN}</g>'),
    "missing filter": svg(f'<g filter="url(#none)">{GREEN}</g>'),
    "symbol's transform": svg(f'<symbol id="s" overflow="visible" transform="translate(-99)">{GREEN}</symbol><use href="#s" x="99"/>'),
    "isolation": svg(GREEN, 'viewBox="10 10 50 40" style="isolation:isolate"'),
    "false UTF-16": b'<?xml version="1.0" encoding="utf-16"?>' + svg(GREEN),
    "mislabelled picture": wrap_image(png(color="lime"), "image/jpeg"),
    "embedded BMP": wrap_image(encoded(picture(color="lime"), "BMP"), "image/bmp"),
    "Illustrator's data": svg(f'<switch><foreignObject requiredExtensions="ai"><p>data</p></foreignObject>{GREEN}</switch>'),
    "script": svg(GREEN + "<script>run()</script>"),
}  # fmt: skip


@pytest.mark.parametrize("name", ALL_LIME)
def test_supported_svg_renders_as_in_chromium(name):
    icon, stored = decode_icon(ALL_LIME[name])
    assert (render_center_pixel(stored), icon.faithful) == (LIME, True)


def test_root_background_fills_the_image_but_not_the_padding():
    glyph = '<circle cx="32" cy="16" r="8" fill="#fff"/>'
    rendered = rendition(svg(glyph, 'viewBox="0 0 64 32" style="background:#1e64dc"'), 64)
    assert [rendered.getpixel(point) for point in [(32, 32), (2, 32), (32, 2)]] == [
        WHITE,
        BLUE,
        TRANSPARENT,
    ]


@pytest.mark.parametrize(
    "css",
    [
        "@media (prefers-color-scheme:dark){rect{fill:#fff}}",
        "@media not all and (prefers-color-scheme:light){rect{fill:#fff}}",
        "rect{@media screen and (prefers-color-scheme: dark){fill:#fff}}",
        "@media (prefers-color-scheme:dark){:root{filter:invert(100%)}}",
        ":root{color-scheme:light dark} rect{fill:light-dark(#000,#fff)}",
        ":root{color-scheme:light dark} rect{fill:currentColor}",
    ],
)
def test_color_scheme_selects_css_rules(css):
    assert (
        render_center_pixel(build_styled_svg(css), "light"),
        render_center_pixel(build_styled_svg(css), "dark"),
    ) == ((0, 0, 0, 255), WHITE)


DOT = '<circle cx="9" cy="9" r="5"/>'
HTML = '<div xmlns="http://www.w3.org/1999/xhtml" style="background:red;height:64px"/>'
UNFAITHFUL = {
    "HTML": svg(f'<foreignObject width="64" height="64">{HTML}</foreignObject>{DOT}'),
    "no font": svg(f'<text y="50" font-size="50">{MISSING_GLYPH}\U0003134a</text>'),
    "outside picture": svg(f'<image href="logo.png" width="64" height="64"/>{DOT}'),
    "CSS gradient": svg(DOT, f'{BOX} style="background:linear-gradient(red,blue)"'),
    "relative colour": svg(build_rect('fill="rgb(from red b g r)"')),
    "CSS shape": build_styled_svg("rect{clip-path:circle(40%)}"),
    "own font": build_styled_svg("@font-face{font-family:a;src:url(data:font/woff2;base64,AA)}", "<text y='9'>a</text>"),
}  # fmt: skip


@pytest.mark.parametrize("name", UNFAITHFUL)
def test_unsupported_svg_is_marked_unfaithful(name):
    assert decode_icon(UNFAITHFUL[name])[0].faithful is False


@pytest.mark.parametrize(
    ("data", "is_selected"),
    [(UNFAITHFUL["HTML"], False), (UNFAITHFUL["no font"], False), (svg(), True)],
)
def test_only_a_faithful_svg_outranks_a_touch_icon(web, find, data, is_selected):
    head = link("/a.svg") + link("/touch.png", "apple-touch-icon")
    site = web.site({"/": page(head), "/a.svg": data, "/touch.png": png(180)})
    assert find(site).icon.sha256 == sha256(data if is_selected else png(180))


def test_css_cannot_reference_a_local_file(tmp_path):
    (tmp_path / "own.png").write_bytes(png())
    image = f'<image width="64" height="64" style="href:{tmp_path}/own.png"/>'
    assert render_center_pixel(svg(DOT + image)) == TRANSPARENT


CSS_TOKENS = """rect * & , { } ; : ( ) ! important fill: background: transform: d: --a: var(--a var( red
1 50% 1e999 rgb( oklch( color( color-mix( in srgb light-dark( rotate( path( @media @keyframes to not
animation: forwards (min-width:.) \\0 " xmlns: :is( ::x a|b [ ]""".split()  # noqa: SIM905


@given(
    st.lists(st.sampled_from(CSS_TOKENS), max_size=14), st.sampled_from(["", "rect{", "rect{fill:"])
)
def test_invalid_css_does_not_affect_other_elements(tokens, start):
    css = (start + " ".join(tokens)).replace("&", "&amp;")
    root = svg_cleaning.parse_svg(
        build_styled_svg(css, build_rect() + '<circle style="fill:#0f0!important"/>')
    )
    svg_styles.resolve_styles(root, "light")
    assert root[-1].get("fill") == "#0f0"
