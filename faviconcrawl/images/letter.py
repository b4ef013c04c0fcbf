"""Generating a placeholder icon from a site's first letter."""

import colorsys
import unicodedata
import zlib
from html import escape
from itertools import takewhile


def build_letter_svg(name: str) -> bytes:
    """Return an SVG, so that the client's fonts render any script. `name` sets the colour."""
    name = name or "?"
    indexes = (index for index, char in enumerate(name) if unicodedata.category(char)[0] in "LNS")
    start = next(indexes, 0)
    marks = takewhile(lambda char: unicodedata.category(char)[0] == "M", name[start + 1 :])
    letter = name[start].title()[0] + "".join(marks)
    hue = zlib.crc32(name.encode()) % 360 / 360
    color = bytes(round(255 * part) for part in colorsys.hls_to_rgb(hue, 0.36, 0.55)).hex()
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 128 128">'
        f'<rect width="128" height="128" rx="24" fill="#{color}"/>'
        '<text x="64" y="91" font-family="sans-serif" font-size="76" text-anchor="middle"'
        f' fill="#fff">{escape(letter)}</text></svg>'
    ).encode()
