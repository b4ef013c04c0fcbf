"""Estimating a candidate's size, which affects only the download order."""

import re

from faviconcrawl.core.visits import VECTOR_SIZE

_DIMENSIONS = re.compile(r"(\d{1,5})\s?[x×*/]\s?(\d{1,5})", re.I)
_DEFAULT_SIZES = {"apple-touch-icon": 180, "android-chrome": 192, "fluid-icon": 512}


def estimate_size(
    url: str, sizes: str | None = None, media_type: str | None = None, source: str = ""
) -> int | None:
    name = url[:32] if url.startswith("data:") else url.partition("?")[0].rpartition("/")[2].lower()
    if name.endswith(".svg") or name.startswith("data:image/svg") or "svg" in (media_type or ""):
        return VECTOR_SIZE
    if source == "tile":
        return None  # Often a white glyph for a coloured tile, so it is tried after other icons.
    pairs = _DIMENSIONS.findall(sizes or "") or _DIMENSIONS.findall(name)
    return max((min(map(int, pair)) for pair in pairs), default=_DEFAULT_SIZES.get(source))
