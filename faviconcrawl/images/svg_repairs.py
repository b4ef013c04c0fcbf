"""Rewriting SVG constructs that browsers accept and resvg does not."""

import base64
import re
from io import BytesIO

from lxml import etree

from faviconcrawl.core.rows import MEDIA_TYPES
from faviconcrawl.images import decoding
from faviconcrawl.images.formats import NotAnIconError, detect_format
from faviconcrawl.images.svg_cleaning import SVG, Element, decode_data_uri

_HREFS = ("href", "{http://www.w3.org/1999/xlink}href")
_REFERENCED_TAGS = {"clip-path": f"{SVG}clipPath", "mask": f"{SVG}mask", "filter": f"{SVG}filter"}
_REFERENCE = re.compile(r"""url\(\s*["']?#([^"')\s]*)["']?\s*\)""")
_RESVG_FORMATS = ("png", "jpeg", "gif", "webp", "svg")


def repair_svg(root: Element) -> bool:
    """Repair in place, after `resolve_styles`. Return whether resvg supports every element."""
    by_id: dict[str, Element] = {}
    for element in root.iter(etree.Element):
        # For a duplicate id, a browser uses the first element and resvg the last.
        if (id := element.get("id")) and by_id.setdefault(id, element) is not element:
            del element.attrib["id"]
    is_supported = True
    for element in root.iter(etree.Element):
        for name, tag in _REFERENCED_TAGS.items():
            if reference := _REFERENCE.fullmatch(element.get(name, "")):
                target = by_id.get(reference[1])
                if target is None or target.tag != tag:
                    del element.attrib[name]  # resvg would hide the element.
        if element.tag == f"{SVG}image":
            _repair_image(element)
        elif element.tag == f"{SVG}svg" and "isolation" in (style := element.get("style", "")):
            # resvg would render nothing.
            element.set("style", style.replace("isolation:isolate", ""))
        elif element.tag == f"{SVG}use":
            _repair_use(element, by_id)
        is_supported &= not _needs_browser(element)
    return is_supported


def finish_animations(root: Element) -> None:
    """Set each attribute to the final value of its SMIL animation, such as a fade-in."""
    for animation in root.iter(f"{SVG}animate", f"{SVG}set"):
        target, name = animation.getparent(), animation.get("attributeName", "")
        value = animation.get("values", "").strip("; ").rpartition(";")[2] or animation.get("to")
        is_persistent = animation.get("fill") == "freeze" or animation.get("dur") is None
        # Any other `begin` value waits for an event, such as a click.
        autostarts = re.match(r"\s*[\d.]|.*\.(?:begin|end)", animation.get("begin", "0"))
        is_attribute = re.fullmatch(r"[a-z][a-zA-Z\d-]*", name) and name != "style"
        targets_parent = is_attribute and not any(map(animation.get, _HREFS))
        if target is not None and value and is_persistent and autostarts and targets_parent:
            target.set(name, value.strip())


def _repair_use(use: Element, by_id: dict[str, Element]) -> None:
    """Copy a symbol's transform, which resvg ignores, to the `use` element."""
    symbol = by_id.get(next(filter(None, map(use.get, _HREFS)), "").removeprefix("#"))
    if symbol is not None and symbol.tag == f"{SVG}symbol" and symbol.get("transform"):
        x, y = (str(use.attrib.pop(name, "0")).removesuffix("px") for name in "xy")
        outer, inner = use.get("transform", ""), symbol.get("transform")
        use.set("transform", f"{outer} translate({x} {y}) {inner}")


def _repair_image(image: Element) -> None:
    """Correct an embedded image's media type: browsers sniff the content, resvg does not."""
    for name in _HREFS:
        if not (href := image.get(name, "").strip()).startswith("data:"):
            continue
        try:
            data = decode_data_uri(href)
            if (format := detect_format(data)) not in _RESVG_FORMATS:
                decoded = decoding.decode_image(data, sandboxed=True)
                decoded.save(png := BytesIO(), "PNG", compress_level=1)
                data, format = png.getvalue(), "png"
        except ValueError, NotAnIconError:
            del image.attrib[name]
            continue
        # The sanitiser inspected only the embedded images that are declared as SVG.
        if format == "svg" and not href.startswith("data:image/svg+xml"):
            del image.attrib[name]
        else:
            encoded = base64.b64encode(data).decode()
            image.set(name, f"data:{MEDIA_TYPES[format]};base64,{encoded}")


def _needs_browser(element: Element) -> bool:
    clip = element.get("clip-path", "")
    return (
        ("(" in clip and not clip.startswith("url("))
        or (element.get("transform-box") == "fill-box" and "transform" in element.attrib)
        or (element.get("vector-effect") == "non-scaling-stroke" and _has_stroke(element))
        or ("pathLength" in element.attrib and element.get("stroke-dasharray", "none") != "none")
        or "(" in element.get("background-image", "")
    )


def _has_stroke(element: Element) -> bool:
    strokes = (item.get("stroke") for item in (element, *element.iterancestors()))
    return next(filter(None, strokes), "none") != "none"
