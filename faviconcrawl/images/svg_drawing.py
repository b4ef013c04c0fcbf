"""Rendering a sanitised SVG as Chromium would. Use only in the sandbox."""

import copy
import re
from io import BytesIO

import resvg_py
from lxml import etree
from PIL import Image

from faviconcrawl.images import svg_repairs, svg_styles, svg_text
from faviconcrawl.images.css_rules import VIEWPORT_PIXELS
from faviconcrawl.images.formats import NotAnIconError
from faviconcrawl.images.svg_cleaning import SVG, Element

_LENGTH = re.compile(r"\s*(\d*\.?\d+(?:e\+?\d)?)\s*(px|pt|pc|mm|cm|in|r?em|)\s*")
_PIXELS_PER_UNIT: dict[str, float] = {"": 1, "px": 1, "em": 16, "rem": 16}
_PIXELS_PER_UNIT |= {"pt": 4 / 3, "pc": 16, "mm": 96 / 25.4, "cm": 96 / 2.54, "in": 96}
_HAS_PERCENTAGES = "boolean((*/@x | */@cx | */@width)[contains(., '%')])"
# On the root element, these apply to the whole image, outside its viewBox.
_EFFECTS = ("filter", "opacity", "transform", "transform-origin", "clip-path", "mask")


def get_declared_size(root: Element) -> tuple[float, float] | None:
    """Return the size from `width` and `height`, or else from the viewBox, if any."""
    width, height = (_parse_length(root.get(name, "")) for name in ("width", "height"))
    return (width, height) if width and height else _get_view_box_size(root)


def _parse_length(length: str) -> float:
    match = _LENGTH.fullmatch(length)
    return float(match[1]) * _PIXELS_PER_UNIT[match[2]] if match else 0


def _get_view_box_size(root: Element) -> tuple[float, float] | None:
    try:
        _, _, width, height = map(float, root.get("viewBox", "").replace(",", " ").split())
    except ValueError:
        return None
    return (width, height) if 0 < width < 1e9 and 0 < height < 1e9 else None


def uses_color_scheme(root: Element) -> bool:
    """Return whether the SVG may render differently in a dark colour scheme."""
    return b"color-scheme" in etree.tostring(root).lower()


class SvgRenderer:
    """An SVG resolved for one colour scheme, which can be rendered at any size."""

    def __init__(self, root: Element, scheme: str) -> None:
        root = copy.deepcopy(root)
        svg_repairs.finish_animations(root)
        is_css_supported = svg_styles.resolve_styles(root, scheme)
        self._is_supported = svg_repairs.repair_svg(root) and is_css_supported
        self.text = svg_text.extract_text(root)
        if self.text:
            svg_text.add_fallback_fonts(root)
        self._markup = etree.tostring(_pad_to_square(root), encoding="unicode")

    def is_faithful(self) -> bool:
        return self._is_supported and svg_text.has_fonts(self.text)

    def render_image(self, side: int) -> Image.Image:
        """Return an RGBA image that fits a square of `side` pixels."""
        try:
            png = resvg_py.svg_to_bytes(
                svg_string=self._markup,
                width=side,
                height=side,
                dpi=96,
                skip_system_fonts=not self.text,
            )
        except ValueError:
            raise NotAnIconError("SVG that cannot be drawn") from None
        return Image.open(BytesIO(png), formats=["PNG"]).convert("RGBA")


def _pad_to_square(root: Element) -> Element:
    """Centre the image on a square canvas, over its CSS background colour."""
    size, background = get_declared_size(root), root.get("background-color")
    if size is None and not background and not root.xpath(_HAS_PERCENTAGES):
        return root  # resvg fits the image to its content.
    width, height = size or (VIEWPORT_PIXELS, VIEWPORT_PIXELS)
    box = {"width": str(width), "height": str(height)}
    if not _get_view_box_size(root):
        root.set("viewBox", f"0 0 {width} {height}")
    effects = {name: str(value) for name in _EFFECTS if (value := root.attrib.pop(name, ""))}
    is_bare_square = width == height and not effects and not background
    # resvg rounds the outermost size to whole pixels, which would distort a tiny image.
    geometry = dict.fromkeys(box, "64") if is_bare_square else box | {"x": "0", "y": "0"}
    for name, length in geometry.items():
        root.set(name, length)
    if is_bare_square:
        return root

    root.set("overflow", "hidden")
    side = max(width, height)
    view_box = f"{(width - side) / 2} {(height - side) / 2} {side} {side}"
    square = etree.Element(f"{SVG}svg", viewBox=view_box, width="64", height="64")
    if background:
        etree.SubElement(square, f"{SVG}rect", box, fill=background)
    if "transform" in effects:
        effects.setdefault("transform-origin", f"{width / 2} {height / 2}")
    etree.SubElement(square, f"{SVG}g", effects).append(root)
    return square
