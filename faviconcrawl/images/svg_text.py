"""Font fallback for an SVG's text, and detection of missing glyphs."""

import re
import unicodedata
from functools import lru_cache
from html import escape
from io import BytesIO

import resvg_py
from lxml import etree
from PIL import Image

from faviconcrawl.images.svg_cleaning import SVG, Element

# resvg draws no text unless one of the named fonts is installed.
_SANS = "Arial, Liberation Sans, Helvetica, DejaVu Sans, Noto Sans, Noto Color Emoji"
_SERIF = f"Times New Roman, Liberation Serif, DejaVu Serif, Noto Serif, {_SANS}"
_MONOSPACE = f"DejaVu Sans Mono, Menlo, Liberation Mono, Noto Sans Mono, {_SANS}"
# Fallbacks for generic families, and for fonts that are common on desktops but not servers.
_FALLBACK_FONTS = {
    re.compile("mono|courier|consolas|menlo", re.I): _MONOSPACE,
    re.compile("sans|arial|helvetica|verdana|tahoma|segoe|roboto|system", re.I): _SANS,
    re.compile("serif|times|georgia", re.I): _SERIF,
}
_FONT = re.compile(r"\bfont:[^;]+")
_MISSING_GLYPH = "\U0010fffd"
_FIRST_EMOJI = "\U0001f000"
_MAX_CHECKED_GLYPHS = 4


def extract_text(root: Element) -> str:
    return "".join(str(text.xpath("string()")).strip() for text in root.iter(f"{SVG}text"))


def add_fallback_fonts(root: Element) -> None:
    """Extend each font list with common server fonts, ending with a browser's default."""
    root.set("font-family", root.get("font-family", ""))
    for element in root.iter(etree.Element):
        if (families := element.get("font-family")) not in (None, "inherit"):
            element.set("font-family", _expand_font_families(str(families)))
        if (weight := element.get("font-weight", "")).isdecimal():  # resvg knows only hundreds.
            element.set("font-weight", str(min(max(round(float(weight[:4]) / 100), 1), 9) * 100))
        if "font:" in (style := element.get("style", "")):
            element.set("style", _FONT.sub(lambda font: _expand_font_families(font[0]), style))


def _expand_font_families(families: str) -> str:
    names = []
    for name in filter(str.strip, families.split(",")):
        names.append(name)
        names += [fonts for pattern, fonts in _FALLBACK_FONTS.items() if pattern.search(name)]
    return ",".join([*names, _SERIF])


def has_fonts(text: str) -> bool:
    """Return whether `text` can be rendered. Test only its highest code points, for speed."""
    printable = {char for char in text if unicodedata.category(char)[0] in "LNPS"}
    return all(map(_has_glyph, sorted(printable)[-_MAX_CHECKED_GLYPHS:]))


@lru_cache(maxsize=1024)
def _has_glyph(char: str) -> bool:
    pixels = _render_glyph(char)
    if not any(pixels) or pixels == _render_glyph(_MISSING_GLYPH):
        return False
    # Browsers show an emoji in colour. A text font's outline takes the fill, which has no green.
    return char < _FIRST_EMOJI or any(pixels[1::4])


@lru_cache(maxsize=2)
def _render_glyph(char: str) -> bytes:
    png = resvg_py.svg_to_bytes(
        svg_string='<svg xmlns="http://www.w3.org/2000/svg" width="24" height="24">'
        f'<text y="18" font-size="18" font-family="{_SANS}" fill="red">{escape(char)}</text></svg>',
        dpi=96,
    )
    return Image.open(BytesIO(png), formats=["PNG"]).tobytes()
