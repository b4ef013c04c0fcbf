"""Selecting an icon's accent colour."""

import colorsys
from collections import defaultdict
from functools import cache
from typing import cast

from PIL import Image

type Palette = list[tuple[int, tuple[int, int, int, int]]]  # the pixel count of each RGBA colour


def count_colors(image: Image.Image) -> Palette:
    return cast("Palette", image.getcolors(image.width * image.height))


def find_accent_color(palette: Palette, min_alpha: int) -> str | None:
    """Return the highest-weighted colour of the highest-weighted hue bucket.

    A saturated pixel outweighs many black or grey ones. White is selected only if there is almost
    no other colour.
    """
    totals: dict[int, float] = defaultdict(float)
    best_colors: dict[int, tuple[float, int, int, int]] = {}
    for count, (red, green, blue, alpha) in palette:
        if alpha >= min_alpha:
            bucket, weight = _classify_color(red >> 4, green >> 4, blue >> 4)
            weight *= count
            totals[bucket] += weight
            if bucket not in best_colors or weight > best_colors[bucket][0]:
                best_colors[bucket] = weight, red, green, blue
    if not totals:
        return None
    return "#" + bytes(best_colors[max(totals, key=totals.__getitem__)][1:]).hex()


@cache
def _classify_color(red: int, green: int, blue: int) -> tuple[int, float]:
    """Return the bucket and weight for 4-bit channels. Buckets: 12 hues, then grey and white."""
    lightest, darkest = max(red, green, blue), min(red, green, blue)
    chroma = lightest - darkest
    if darkest >= 13:
        return 13, 0.0005 * (16 - darkest)
    if chroma <= 2:
        return 12, 0.06 * (1 - darkest / 14)
    hue = colorsys.rgb_to_hsv(red, green, blue)[0]
    return round(12 * hue) % 12, min(1, chroma / 9) ** 2 * (1 - darkest / 14)
