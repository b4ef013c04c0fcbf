"""Legibility on light and dark backgrounds."""

import pytest

from faviconcrawl.images.letter import build_letter_svg
from tests.support.images import decode_icon, rendition, svg
from tests.support.shapes import ADAPTIVE, BLACK, WHITE, build_disc, rasterize_svg

BOTH_THEMES = ["light", "dark"]


def build_tile(color):
    return f'<rect width="64" height="64" fill="{color}"/>'


def build_halves(left, right):
    return f'<path d="M0 0h28v64H0z" fill="{left}"/><path d="M36 0h28v64H36z" fill="{right}"/>'


def build_hairlines(color):
    rings = "".join(f'<circle cx="32" cy="32" r="{radius}"/>' for radius in (8, 15, 22, 29))
    return f'<g fill="none" stroke="{color}" stroke-width="2.2">{rings}</g>'


LEGIBLE_ON = {
    "black glyph": (build_disc("#000"), ["light"]),
    "navy glyph": (build_disc("navy"), ["light"]),
    "white glyph": (build_disc("#fff"), ["dark"]),
    "red glyph": (build_disc("#c00"), BOTH_THEMES),
    "yellow glyph": (build_disc("#fc0"), BOTH_THEMES),
    "half-transparent black": (build_disc("#0008"), ["light"]),
    "white on a black tile": (build_tile("#000") + build_disc("#fff", 8), BOTH_THEMES),
    "black on a white tile": (build_tile("#fff") + build_disc("#000", 8), BOTH_THEMES),
    "white on a black disc": (build_disc("#000") + build_disc("#fff", 12), BOTH_THEMES),
    "white with a black outline": (build_disc("#000") + build_disc("#fff", 26), BOTH_THEMES),
    "black tile": (build_tile("#000"), ["light"]),
    "black beside orange": (build_halves("#000", "#f90"), ["light"]),
    "a white bar across a black disc": (
        build_disc("#000") + '<path d="M5 19h54v26H5z" fill="#fff"/>',
        BOTH_THEMES,
    ),
    "dim hairlines": (build_hairlines("#0b4a9e"), ["light"]),
    "bright hairlines": (build_hairlines("#e33"), BOTH_THEMES),
    "black beside white": (build_halves("#000", "#fff"), []),
}


@pytest.mark.parametrize("build_file", [svg, rasterize_svg])
@pytest.mark.parametrize("name", LEGIBLE_ON)
def test_only_an_illegible_icon_gets_a_background_tile(name, build_file):
    body, legible_on = LEGIBLE_ON[name]
    data = build_file(body)
    assert decode_icon(data)[0].legible_on == legible_on
    for size in (16, 64):
        unthemed = rendition(data, size).tobytes()
        assert [
            theme for theme in BOTH_THEMES if rendition(data, size, theme).tobytes() == unthemed
        ] == legible_on


@pytest.mark.parametrize(
    ("body", "theme", "glyph_color", "tile_color"),
    [
        (build_disc("#000"), "dark", BLACK, (241, 243, 244, 255)),
        (build_disc("#fff"), "light", WHITE, (32, 33, 36, 255)),
        (build_halves("#000", "#fff"), "dark", BLACK, (138, 141, 145, 255)),
    ],
)
def test_background_tile_is_rounded_and_the_icon_keeps_its_color(
    body, theme, glyph_color, tile_color
):
    image = rendition(rasterize_svg(body), 64, theme)
    assert (image.getpixel((20, 32)), image.getpixel((32, 2))) == (glyph_color, tile_color)
    assert (image.size, image.getpixel((0, 0))[3]) == ((64, 64), 0)


def test_adaptive_svg_is_evaluated_per_theme():
    assert decode_icon(ADAPTIVE)[0].legible_on == BOTH_THEMES
    image = rendition(ADAPTIVE, 64, "dark")
    assert (image.getpixel((32, 32)), image.getpixel((6, 6))[3]) == (WHITE, 0)


def test_letter_is_legible_on_both_themes():
    for name in ("alpha", "beta", "gamma", "delta", "iota", "omega", "lambda", "zeta"):
        assert decode_icon(build_letter_svg(name))[0].legible_on == BOTH_THEMES
