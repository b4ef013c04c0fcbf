"""Collecting the rules of an SVG's style sheets that apply in one colour scheme."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

import cssselect2
import tinycss2

from faviconcrawl.images.svg_cleaning import serialize_css

# Media queries see an icon-sized viewport, whatever the output size.
VIEWPORT_PIXELS = 64
_WIDTH = re.compile(r"(min|max)-(?:width|height):([\d.]+)(?:px)?")
_TRUE_FEATURES = {"screen", "all", "color", "prefers-reduced-motion:no-preference"}


class Declaration(NamedTuple):
    name: str
    value: str
    is_important: bool


class StyleRules:
    def __init__(self, scheme: str) -> None:
        self._scheme = scheme
        self.matcher = cssselect2.Matcher()  # Each selector's payload is its declarations.
        self.last_keyframes: dict[str, list[Declaration]] = {}  # by the animation's name
        self.embeds_fonts = False

    def add_sheet(self, css: str, media: str) -> None:
        if self._matches_media(tinycss2.parse_component_value_list(media)):
            self._add_block(tinycss2.parse_stylesheet(css, skip_comments=True), None)

    def _add_block(self, nodes: list[Any], selector: str | None) -> None:
        """Add the rules in `nodes`. `selector` belongs to the enclosing rule, if any."""
        if selector and (declarations := _extract_declarations(nodes)):
            with suppress(cssselect2.SelectorError):  # A browser drops the whole rule too.
                for compiled in cssselect2.compile_selector_list(selector):
                    if compiled.pseudo_element is None:
                        self.matcher.add_selector(compiled, declarations)
        for node in nodes:
            if node.type == "qualified-rule":
                nested_selector = _resolve_nested_selector(node.prelude, selector)
                self._add_block(_parse_contents(node.content), nested_selector)
            elif node.type == "at-rule" and node.content:
                self._add_at_rule(node, selector)

    def _add_at_rule(self, rule: Any, selector: str | None) -> None:
        name, prelude = rule.lower_at_keyword, tinycss2.serialize(rule.prelude).strip()
        if name == "font-face":
            self.embeds_fonts |= "data:" in tinycss2.serialize(rule.content)
        elif name.endswith("keyframes"):
            for frame in _parse_contents(rule.content):
                if frame.type == "qualified-rule" and _is_final_keyframe(frame):
                    self.last_keyframes[prelude] = parse_declarations(frame.content)
        elif (
            name == "layer"
            or (name == "supports" and not prelude.lower().startswith("not"))
            or (name == "media" and self._matches_media(rule.prelude))
        ):
            self._add_block(_parse_contents(rule.content), selector)

    def _matches_media(self, query: list[Any]) -> bool:
        """Return whether a media query matches a screen in this colour scheme."""
        is_match, is_negated = True, False
        for token in query:
            word = token.lower_value if token.type == "ident" else None
            if token == "," or word == "or":
                if is_match != is_negated:
                    return True
                is_match, is_negated = True, False
            elif word == "not":
                is_negated = True
            elif token.type == "() block":
                if any(item.type == "() block" for item in token.content):
                    is_match &= self._matches_media(token.content)
                else:
                    feature = "".join(tinycss2.serialize(token.content).lower().split())
                    is_match &= self._matches_feature(feature)
            elif word and word not in ("only", "and"):
                is_match &= self._matches_feature(word)
        return is_match != is_negated

    def _matches_feature(self, feature: str) -> bool:
        if width := _WIDTH.fullmatch(feature):
            pixels = int(width[2].partition(".")[0] or 0)
            return pixels <= VIEWPORT_PIXELS if width[1] == "min" else pixels >= VIEWPORT_PIXELS
        return feature in _TRUE_FEATURES or feature == f"prefers-color-scheme:{self._scheme}"


def _extract_declarations(nodes: list[Any]) -> list[Declaration]:
    return [
        Declaration(
            node.name if node.name.startswith("--") else node.lower_name,
            serialize_css(node.value).strip(),
            node.important,
        )
        for node in nodes
        if node.type == "declaration"
    ]


def parse_declarations(css: str | list[Any]) -> list[Declaration]:
    return _extract_declarations(_parse_contents(css))


def _parse_contents(css: str | list[Any]) -> list[Any]:
    return list(tinycss2.parse_blocks_contents(css, skip_comments=True))


def _is_final_keyframe(keyframe: Any) -> bool:
    return bool(re.search(r"\bto\b|100%", tinycss2.serialize(keyframe.prelude), re.I))


def _resolve_nested_selector(prelude: list[Any], parent: str | None) -> str:
    selector = str(tinycss2.serialize(prelude))
    if parent is None:
        return selector
    if "&" in selector:
        return selector.replace("&", f":is({parent})")
    return ",".join(f":is({parent}) {part}" for part in selector.split(","))
