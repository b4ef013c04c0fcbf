"""Testing an icon's legibility on light and dark backgrounds, and drawing a background tile."""

from functools import lru_cache
from typing import NamedTuple

from PIL import Image, ImageDraw

from faviconcrawl.images.accent import Palette

type Color = tuple[int, int, int]

_GRID_SIZE = 24
_ROW_BITS = 8 * _GRID_SIZE  # A mask is an integer with one byte, 0 or 1, per pixel.
_INNER_COLUMNS = int.from_bytes(bytes([0, *[1] * (_GRID_SIZE - 2), 0]) * _GRID_SIZE)
_OPACITY_TABLE = bytes(alpha >= 144 for alpha in range(256))
_GREY_TILE_COLOR = (138, 141, 145)


class _Background(NamedTuple):
    color: Color
    contrast_tables: list[bytes]  # per channel, the levels that contrast with `color`
    tile_color: Color


def _build_background(color: Color, distances: Color, tile_color: Color) -> _Background:
    tables = [
        bytes(abs(level - background_level) >= distance for level in range(256))
        for background_level, distance in zip(color, distances, strict=True)
    ]
    return _Background(color, tables, tile_color)


# Channels are compared separately, because luminance alone would reject red on black and yellow on
# white, which are legible. Blue needs the greatest distance: the eye is least sensitive to it.
_BACKGROUNDS = {
    "light": _build_background((255, 255, 255), distances=(70, 55, 140), tile_color=(32, 33, 36)),
    "dark": _build_background((32, 33, 36), distances=(85, 50, 118), tile_color=(241, 243, 244)),
}


def list_legible_themes(sample: Image.Image, palette: Palette) -> list[str]:
    """Return the themes in which the icon is legible."""
    return [
        theme
        for theme, background in _BACKGROUNDS.items()
        if _is_clearly_legible(palette, background)
        or _is_legible(*_compute_masks(sample, background))
    ]


def _is_clearly_legible(palette: Palette, background: _Background) -> bool:
    """Test the common cases quickly: nearly all pixels contrast, or a tile has a glyph."""
    reds, greens = background.contrast_tables[:2]
    visible = foreground = transparent = 0
    for count, (red, green, _, alpha) in palette:
        if alpha < 64:
            transparent += count
            continue
        foreground += count
        if alpha > 224 and (greens[green] or reds[red]):
            visible += count
    return visible > foreground * (0.75 if transparent else 0.04)


def _compute_masks(sample: Image.Image, background: _Background) -> tuple[int, int, int]:
    """Return the masks of opaque pixels, contrasting ones, and those contrasting without blue."""
    small = sample.resize((_GRID_SIZE, _GRID_SIZE), Image.Resampling.NEAREST)
    flattened = Image.new("RGB", small.size, background.color)
    flattened.paste(small, mask=small)
    levels = flattened.tobytes()
    red, green, blue = (
        int.from_bytes(levels[channel::3].translate(table))
        for channel, table in enumerate(background.contrast_tables)
    )
    opaque = int.from_bytes(small.tobytes("raw", "A").translate(_OPACITY_TABLE))
    return opaque, red | green | blue, red | green


def _is_legible(opaque: int, visible: int, visible_without_blue: int) -> bool:
    if not visible:
        return False
    foreground = opaque | visible
    visible_ratio = visible.bit_count() / foreground.bit_count()
    between_columns = foreground << 8 & foreground >> 8 & _INNER_COLUMNS
    between_rows = foreground << _ROW_BITS & foreground >> _ROW_BITS
    outline = foreground & ~(between_columns & between_rows)
    outline_ratio = (visible & outline).bit_count() / outline.bit_count()
    thinness = outline.bit_count() / foreground.bit_count()
    # The eye resolves no fine detail in blue, so thin dark blue lines vanish on a dark background.
    if thinness >= 0.9 and visible_without_blue.bit_count() < 0.5 * visible.bit_count():
        return False
    if visible_ratio >= 0.62 or outline_ratio >= 0.6:
        return True
    # A black tile may blend into a dark background, provided that its glyph is visible.
    if foreground.bit_count() >= 0.93 * _GRID_SIZE**2:
        return visible_ratio >= 0.015
    # So may a disc or a shield. But if the visible part is beside the invisible one, as with black
    # letters over an orange line, part of the logo is missing. A single opaque shape is
    # recognisable by its glyph even if that reaches the edge.
    max_outline_ratio = (0.9 if thinness < 0.19 else 0.6) * visible_ratio
    return visible_ratio >= 0.05 and outline_ratio < max_outline_ratio


def choose_tile_color(theme: str, legible_themes: list[str]) -> Color | None:
    """Return None if no tile is needed. A part black, part white icon needs a grey tile."""
    if theme in legible_themes:
        return None
    return _BACKGROUNDS[theme].tile_color if legible_themes else _GREY_TILE_COLOR


@lru_cache(maxsize=16)
def draw_tile(side: int, color: Color) -> Image.Image:
    """Return a rounded square. The result is cached: copy it before modifying it."""
    scale = 4 if side <= 256 else 2  # Pillow does not antialias, so supersample.
    shape = Image.new("L", (scale * side,) * 2)
    box = (0, 0, shape.width - 1, shape.height - 1)
    ImageDraw.Draw(shape).rounded_rectangle(box, shape.width // 5, 255)
    image = Image.new("RGBA", (side, side), color)
    image.putalpha(shape.reduce(scale))
    return image
