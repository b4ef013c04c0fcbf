"""Normalising CSS colours to the syntax that resvg supports."""

import re
from typing import Any

import tinycss2
from tinycss2 import color4

# tinycss2 reads every colour space but converts few. ColorAide takes 0.1 s to import.
lazy from coloraide import Color

_NORMALIZED_COLOR = re.compile(r"#[0-9a-fA-F]{3}|#[0-9a-fA-F]{6}|none|inherit|currentColor")
_PAINT_KEYWORDS = {"none", "inherit", "context-fill", "context-stroke"}
# The system colours that icons use, as Chromium has them in a light scheme and in a dark one.
_SYSTEM_COLORS = {"canvas": ("#fff", "#121212"), "canvastext": ("#000", "#fff")}


class UnknownColorError(Exception):
    """A colour function that browsers may support and this module does not."""


def normalize_color(css: str, *, is_dark: bool) -> str | None:
    """Convert `oklch(53.5% 0.195 260.5)` to `#1f64dcff`. Return None for an invalid colour."""
    if _NORMALIZED_COLOR.fullmatch(css):
        return css
    return _normalize_token(tinycss2.parse_one_component_value(css, skip_comments=True), is_dark)


def _normalize_token(token: Any, is_dark: bool) -> str | None:
    if token.type == "ident" and token.lower_value in _PAINT_KEYWORDS:
        return str(token.lower_value)
    if token.type == "ident" and token.lower_value in _SYSTEM_COLORS:
        return _SYSTEM_COLORS[token.lower_value][is_dark]
    try:
        color = color4.parse_color(token)
    except ValueError:  # for an empty `color()`
        return None
    if color is None:
        return _evaluate_function(token, is_dark) if token.type == "function" else None
    if isinstance(color, str):
        return "currentColor"
    if color.space in ("srgb", "hsl", "hwb"):
        return "#" + bytes(round(255 * min(max(part, 0), 1)) for part in color.to("srgb")).hex()
    return _format_hex(_parse_color(token.serialize()))


def _evaluate_function(function: Any, is_dark: bool) -> str | None:
    arguments: list[list[Any]] = [[]]
    for token in function.arguments:
        if token == ",":
            arguments.append([])
        elif token.type not in ("whitespace", "comment"):
            arguments[-1].append(token)
    try:
        if function.lower_name == "light-dark":
            return _normalize_token(arguments[is_dark][0], is_dark)
        if function.lower_name == "color-mix":
            return _evaluate_color_mix(arguments, is_dark)
    except LookupError, ValueError, ZeroDivisionError:
        raise UnknownColorError from None
    if any(token.type in ("function", "ident") for part in arguments for token in part):
        raise UnknownColorError  # such as `calc()`, or `rgb(from …)`
    return None


def _evaluate_color_mix(arguments: list[list[Any]], is_dark: bool) -> str:
    (_, space), *parts = arguments
    first_color, second_color = (
        _parse_color(_normalize_token(token, is_dark) or "")
        for part in parts
        for token in part
        if token.type != "percentage"
    )
    percentages = [[token.value for token in part if token.type == "percentage"] for part in parts]
    default = 100 - percentages[1][0] if percentages[1] else 50
    first = percentages[0][0] if percentages[0] else default
    second = percentages[1][0] if percentages[1] else 100 - first
    mixed = first_color.mix(second_color, second / (first + second), space=space.lower_value)
    return _format_hex(mixed)


def _parse_color(css: str) -> Any:
    try:
        return Color(css)
    except ValueError:
        raise UnknownColorError from None


def _format_hex(color: Any) -> str:
    """Format as sRGB, clipping out-of-gamut colours as Chromium does."""
    return str(color.convert("srgb").to_string(hex=True, alpha=True, fit="clip"))
