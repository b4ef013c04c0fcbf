"""Sanitising an SVG: removing active content and external references."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import tinycss2
from lxml import etree

# Lazy, because it imports ssl and urllib, and few files need it.
lazy from w3lib.url import parse_data_uri

from faviconcrawl.core import limits
from faviconcrawl.images.formats import NotAnIconError

Element = etree._Element

SVG = "{http://www.w3.org/2000/svg}"
_ACTIVE_NAMESPACES = ("{http://www.w3.org/1999/xhtml}", "{http://www.w3.org/1998/Math/MathML}")
_ACTIVE_ELEMENTS = {"script", "foreignobject", "handler", "listener", "iframe", "embed", "object"}
_ACTIVE_ELEMENTS |= {"link", "meta", "base", "img", "audio", "video", "form", "include"}
_ANIMATIONS = {"set", "animate", "animatecolor", "animatetransform", "animatemotion"}
_URL_ATTRIBUTES = {"href", "src", "base", "ping", "action", "formaction"}
_SAFE_DATA_URI = re.compile(
    r"data:(?:im(?:g|age)/(?:png|jpe?g|gif|webp|avif|bmp|x-icon|vnd\.microsoft\.icon)|font/[\w.+-]+"
    r"|application/(?:x-)?font[\w.+-]*|application/octet-stream)[;,]",
    re.I,
)
# A declaration that can be read as ASCII is not in UTF-16, and browsers read the file as UTF-8.
_UTF16_DECLARATION = re.compile(rb"<\?xml[^>]{0,100}utf-16", re.I)
_INVALID_XML_CHARACTER = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_FETCHING_FUNCTIONS = {"url", "src", "image", "image-set", "-webkit-image-set", "expression"}
# Only a CSS escape can disguise those names. `url(#id)` is the most common case, and is safe.
_MAY_FETCH = re.compile(r"[@\\]|src|image|expression|url(?!\(#[\w.-]+\))", re.I)
_TOO_DEEP = f"SVG nested deeper than the limit of {limits.MAX_SVG_DEPTH}"


def parse_svg(data: bytes) -> Element:
    data = data.removeprefix(b"\xef\xbb\xbf").lstrip()
    encoding = "utf-8" if _UTF16_DECLARATION.match(data) else None
    parser = etree.XMLParser(encoding=encoding, resolve_entities="internal", no_network=True)  # type: ignore[arg-type]
    try:
        root = etree.fromstring(data, parser)
    except etree.XMLSyntaxError as error:
        if "depth" in str(error):
            raise NotAnIconError(_TOO_DEEP) from None
        raise NotAnIconError("malformed SVG" if b"<svg" in data else "not an image") from None
    if root.tag != f"{SVG}svg":
        raise NotAnIconError("markup, not an SVG image")
    if root.xpath("boolean(" + "/*" * (limits.MAX_SVG_DEPTH + 1) + ")"):
        raise NotAnIconError(_TOO_DEEP)
    return root


def has_unsafe_visible_content(root: Element) -> bool:
    """Return whether sanitising would remove content that is meant to be displayed."""
    return any(map(_has_visible_html, root.iter(f"{SVG}foreignObject"))) or any(
        _sanitize_attribute(element, "href", str(url)) is None
        for element in root.iter(f"{SVG}image", f"{SVG}use")
        for name, url in element.items()
        if _get_local_name(str(name)) == "href"
    )


def _has_visible_html(foreign: Element) -> bool:
    # Illustrator stores private data under an extension, and Figma adds an empty box for a blur.
    return not foreign.get("requiredExtensions") and any(
        (element.text or "").strip()
        or (element.attrib and not element.get("style", "").startswith("backdrop-filter"))
        for element in foreign.iterdescendants(etree.Element)
    )


def serialize_svg(root: Element) -> bytes:
    return etree.tostring(root, encoding="utf-8")


def sanitize_svg(root: Element) -> bool:
    """Sanitise the tree in place. Return whether it was modified."""
    document = root.getroottree()
    is_modified = bool(document.xpath("boolean(//processing-instruction('xml-stylesheet'))"))
    is_modified |= _has_unsafe_dtd(document)
    for element in list(root.iter(etree.Element)):
        if _is_active(element):
            if (parent := element.getparent()) is not None:
                parent.remove(element)
            is_modified = True
            continue
        for name, value in element.items():
            if (safe := _sanitize_attribute(element, str(name), str(value))) != value:
                is_modified = True
                if safe is None:
                    del element.attrib[name]
                else:
                    element.set(name, safe)
        if _get_local_name(element.tag) == "style":
            css = str(element.xpath("string()"))
            # Browsers skip a style's child elements, which could split a url( in two.
            if (safe := _sanitize_css(css)) != css or len(element.findall("*")):
                del element[:]
                element.text, is_modified = safe, True
    if is_modified:
        etree.strip_tags(root, etree.ProcessingInstruction, etree.Comment)
    return is_modified


def _has_unsafe_dtd(document: Any) -> bool:
    system_url = document.docinfo.system_url
    if system_url and not system_url.startswith("http://www.w3.org/"):
        return True
    if (subset := document.docinfo.internalDTD) is None:
        return False
    # A default attribute value could be an event handler that the tree does not show.
    has_defaults = b"<!ATTLIST" in etree.tostring(document)
    return has_defaults or any(entity.system_url for entity in subset.iterentities())


@lru_cache(maxsize=256)
def _get_local_name(name: str) -> str:
    return name.rpartition("}")[2].rpartition(":")[2].strip().lower()


def _is_active(element: Element) -> bool:
    name = _get_local_name(element.tag)
    if name in _ANIMATIONS:
        target = _get_local_name(element.get("attributeName", ""))
        return target in _URL_ATTRIBUTES or target.startswith("on")
    return name in _ACTIVE_ELEMENTS or element.tag.startswith(_ACTIVE_NAMESPACES)


def _sanitize_attribute(element: Element, name: str, value: str) -> str | None:
    name = _get_local_name(name)
    if name.startswith("on"):
        return None
    if name in _URL_ATTRIBUTES:
        is_image = _get_local_name(element.tag) in ("image", "feimage")
        return value if _is_internal_reference(value, is_image) else None
    return _sanitize_css(value)


def _is_internal_reference(reference: str, is_image: bool = False) -> bool:
    reference = reference.strip()
    if reference.startswith("#") or not reference:
        return not (is_image and "/" in reference)  # resvg would read that as a file's path
    if is_image and reference.lower().startswith("data:image/svg+xml"):
        try:
            return not sanitize_svg(parse_svg(decode_data_uri(reference)))
        except ValueError, NotAnIconError:
            return False
    return bool(_SAFE_DATA_URI.match(reference))


def decode_data_uri(uri: str) -> bytes:
    """Return the payload of a `data:` URI, or raise ValueError."""
    return parse_data_uri(uri).data


def _sanitize_css(css: str) -> str:
    if ("(" not in css and "@" not in css) or not _MAY_FETCH.search(css):
        return css
    tokens = tinycss2.parse_component_value_list(css)
    return serialize_css(tokens) if _remove_external_references(tokens) else css


def serialize_css(nodes: Iterable[Any]) -> str:
    """Serialise CSS, replacing the characters that an escape can encode but XML forbids."""
    return _INVALID_XML_CHARACTER.sub("_", tinycss2.serialize(nodes))


def _remove_external_references(tokens: list[Any]) -> bool:
    """Drop imports and replace external references with `none`. Return True if there were any."""
    kept, changed, importing = [], False, False
    for token in tokens:
        importing |= token.type == "at-keyword" and token.lower_value == "import"
        if importing:
            changed, importing = True, token != ";"
        elif not all(map(_is_internal_reference, _list_references(token))):
            changed = True
            kept += tinycss2.parse_component_value_list("none")
        else:
            children = getattr(token, "content", getattr(token, "arguments", []))
            changed |= _remove_external_references(children)
            kept.append(token)
    tokens[:] = kept
    return changed


def _list_references(token: Any) -> Iterable[str]:
    if token.type == "url":
        return [token.value]
    if token.type == "function" and token.lower_name in _FETCHING_FUNCTIONS:
        return [item.value for item in token.arguments if item.type == "string"] or ["?"]
    return []
