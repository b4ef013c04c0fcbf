"""Resolving an SVG's CSS cascade into presentation attributes for resvg.

resvg supports no media queries, variables or animations, and few selectors and colours.
"""

import math
import re
from collections import defaultdict
from functools import cache
from operator import attrgetter
from typing import Any, cast

import cssselect2
import tinycss2
from lxml import etree

from faviconcrawl.images.css_colors import UnknownColorError, normalize_color
from faviconcrawl.images.css_rules import Declaration, StyleRules, parse_declarations
from faviconcrawl.images.svg_cleaning import SVG, Element, serialize_css

type Properties = dict[str, str]

_COLOR_PROPERTIES = {"fill", "stroke", "color", "stop-color", "flood-color", "lighting-color"}
_BACKGROUNDS = {"background", "background-color"}
# resvg reads these only in `style`, and the geometry only as attributes.
_STYLE_ONLY_PROPERTIES = {"font", "font-kerning", "isolation", "marker", "mix-blend-mode"}
_GEOMETRY = {
    "rect": {"x", "y", "width", "height", "rx", "ry"},
    "image": {"x", "y", "width", "height"},
    "circle": {"cx", "cy", "r"},
    "ellipse": {"cx", "cy", "rx", "ry"},
    "path": {"d"},
}
_XML_ATTRIBUTES = {"id", "href", "style", "points", "dx", "dy", "offset", "x1", "x2", "y1", "y2"}
_XML_ATTRIBUTES = _XML_ATTRIBUTES.union(*_GEOMETRY.values())
_PROPERTY_NAME = re.compile(r"[a-z][a-z-]*")
_DEGREES_PER_UNIT = {"deg": 1, "rad": 180 / math.pi, "turn": 360, "grad": 0.9}
_TRANSFORMS = {"translatex": "translate({} 0)", "translatey": "translate(0 {})"}
_TRANSFORMS |= {"scalex": "scale({} 1)", "scaley": "scale(1 {})"}
_TRANSFORMS |= {name.lower(): name + "({})" for name in ("skewX", "skewY", "matrix", "rotate")}
_TRANSFORMS |= {"translate": "translate({})", "scale": "scale({})", "rotatez": "rotate({})"}
_MAX_VARIABLE_DEPTH = 16


def resolve_styles(root: Element, scheme: str) -> bool:
    """Convert all CSS to attributes, in place. Return whether all visible CSS is supported."""
    rules = StyleRules(scheme)
    sheets = list(root.iter(f"{SVG}style"))
    for sheet in sheets:
        if sheet.get("type", "").strip().lower() in ("", "text/css"):
            rules.add_sheet(str(sheet.xpath("string()")), sheet.get("media", ""))
        sheet.clear()
    cascade = _Cascade(rules, scheme)
    # Match all selectors first, because they may test attributes that the cascade rewrites.
    for wrapper in cssselect2.ElementWrapper.from_xml_root(root).iter_subtree() if sheets else ():
        for *_, declarations in rules.matcher.match(wrapper):
            cascade.matched[wrapper.etree_element] += declarations
    cascade.apply_styles(root, {})
    has_text = root.find(f".//{SVG}text") is not None
    return cascade.is_supported and not (rules.embeds_fonts and has_text)


class _Cascade:
    def __init__(self, rules: StyleRules, scheme: str) -> None:
        self._rules, self._scheme = rules, scheme
        self._parse_inline = cache(parse_declarations)  # Editors repeat one style on many elements.
        self.matched: dict[Element, list[Declaration]] = defaultdict(list)
        self.is_supported = True

    def apply_styles(self, element: Element, inherited: Properties) -> None:
        """Style a subtree. `inherited` has variables and `color-scheme`; resvg does the rest."""
        declared = self._collect_declarations(element)
        inheritable = {n: v for n, v, _ in declared if n.startswith("--") or n == "color-scheme"}
        if inheritable:
            inherited = inherited | inheritable
            # Variables are resolved where an element is defined, not where it is used.
            self.is_supported &= element.tag != f"{SVG}use"
        schemes = inherited.get("color-scheme", "").split()
        is_dark = "dark" in schemes and (self._scheme == "dark" or "light" not in schemes)

        element.attrib.pop("background-color", "")  # Only CSS can set it.
        for name, value in cast("list[tuple[str, str]]", element.items()):
            if name == "style":
                del element.attrib[name]
            elif name in _COLOR_PROPERTIES or ("var(" in value and "href" not in name):
                del element.attrib[name]
                value = _substitute_variables(value.strip(), inherited)
                self._set_property(element, name, value, is_dark)
        for name, value, _ in declared:
            if _is_css_property(element, name):
                value = _substitute_variables(value, inherited)
                if name == "transform" or name in _XML_ATTRIBUTES:
                    value = self._convert_to_attribute(name, value)
                self._set_property(element, name, value, is_dark)
        if is_dark and element.getparent() is None and "color" not in element.attrib:
            element.set("color", "#fff")
        for child in element.iterchildren(etree.Element):
            self.apply_styles(child, inherited)

    def _collect_declarations(self, element: Element) -> list[Declaration]:
        """Return the element's declarations in ascending order of precedence."""
        declared = self.matched.get(element, [])
        if style := element.get("style"):
            declared = declared + self._parse_inline(style)
        if self._rules.last_keyframes:
            declared = declared + self._get_final_keyframes(declared)
        return sorted(declared, key=attrgetter("is_important"))

    def _get_final_keyframes(self, declared: list[Declaration]) -> list[Declaration]:
        """Return the last keyframe of each animation that retains it, such as a fade-in."""
        values = " ".join(value for name, value, _ in declared if "animation" in name)
        words = values.replace(",", " ").split()
        if "infinite" in words or {"forwards", "both"}.isdisjoint(words):
            return []
        return [each for word in words for each in self._rules.last_keyframes.get(word, [])]

    def _set_property(self, element: Element, name: str, value: str, is_dark: bool) -> None:
        """Set a property. An invalid value keeps the previous one."""
        if value.lower() in ("unset", "revert", "initial"):
            element.attrib.pop(name, "")
            if value.lower() == "initial" and name in ("fill", "stroke"):
                element.set(name, "#000" if name == "fill" else "none")
        elif name in _STYLE_ONLY_PROPERTIES:
            element.set("style", f"{element.get('style', '')}{name}:{value};")
        elif name in _BACKGROUNDS:
            if element.getparent() is None:
                self._set_background(element, value, is_dark)
        elif name in _COLOR_PROPERTIES and not value.startswith("url("):
            if color := self._resolve_color(value, is_dark):
                element.set(name, color)
        elif value:
            element.set(name, value)

    def _set_background(self, root: Element, value: str, is_dark: bool) -> None:
        for token in tinycss2.parse_component_value_list(value):
            if color := self._resolve_color(token.serialize(), is_dark):
                root.set("background-color", color)

    def _resolve_color(self, value: str, is_dark: bool) -> str | None:
        try:
            return normalize_color(value, is_dark=is_dark)
        except UnknownColorError:
            self.is_supported = False
            return None

    def _convert_to_attribute(self, name: str, value: str) -> str:
        tokens = tinycss2.parse_component_value_list(value)
        functions = [token for token in tokens if token.type == "function"]
        try:
            if name == "transform":
                return " ".join(map(_convert_transform, functions)) or "scale(1)"
            if name == "d":
                return str(functions[0].arguments[0].value)
        except LookupError, AttributeError:
            self.is_supported = False
            return ""
        return value


def _is_css_property(element: Element, name: str) -> bool:
    """Return whether CSS may set `name` on `element`. It must never set `href`."""
    if name in _XML_ATTRIBUTES:
        return name in _GEOMETRY.get(element.tag.removeprefix(SVG), ())
    return bool(_PROPERTY_NAME.fullmatch(name)) and not name.startswith("xml")


def _convert_transform(function: Any) -> str:
    """Convert a CSS transform to SVG syntax: `rotate(.5turn)` to `rotate(180)`."""
    numbers = []
    for token in function.arguments:
        if token.type == "dimension":
            numbers.append(token.value * (_DEGREES_PER_UNIT | {"px": 1})[token.lower_unit])
        elif token.type == "number":
            numbers.append(token.value)
        elif token.type not in ("whitespace", "literal"):
            raise LookupError(token.type)
    return _TRANSFORMS[function.lower_name].format(" ".join(map(str, numbers)))


def _substitute_variables(value: str, variables: Properties) -> str:
    if "var(" not in value:
        return value
    tokens = tinycss2.parse_component_value_list(value)
    try:
        return serialize_css(_expand_variables(tokens, variables, 0)).strip()
    except LookupError:
        return "unset"


def _expand_variables(tokens: list[Any], variables: Properties, depth: int) -> list[Any]:
    """Expand `var()`. Raise LookupError for an undefined or cyclic variable."""
    if depth > _MAX_VARIABLE_DEPTH:
        raise LookupError
    result = []
    for token in tokens:
        if token.type == "function" and token.lower_name == "var":
            arguments = token.arguments
            comma = arguments.index(",") if "," in arguments else len(arguments)
            name = tinycss2.serialize(arguments[:comma]).strip()
            if name not in variables and comma < len(arguments):
                value = arguments[comma + 1 :]
            else:
                value = tinycss2.parse_component_value_list(variables[name])
            result += _expand_variables(value, variables, depth + 1)
            continue
        if token.type == "function":
            token.arguments = _expand_variables(token.arguments, variables, depth)
        result.append(token)
    return result
