"""The one function that gives a row's icon as a PNG: in a crawl, lookup, export or service."""

import hashlib
import re
import sys
from collections.abc import Callable
from contextlib import suppress

from cachebox import LRUCache

from faviconcrawl.core.limits import MIB
from faviconcrawl.core.rows import Icon, Row
from faviconcrawl.core.version import __version__
from faviconcrawl.images.formats import NotAnIconError
from faviconcrawl.storage.icon_store import is_intact_png
lazy from faviconcrawl.images.icons import render_png
lazy from faviconcrawl.storage.migrations import is_format_1_icon

MAX_PNG_SIZE = 1024
_IMAGE_PATH = re.compile(r"(?:icons|png)(?:/[\w-]+)+\.\w+")

type ReadFile = Callable[[str], bytes | None]

# The largest PNG, of just over 4 MiB, must fit.
_cache: LRUCache[object, bytes] = LRUCache(
    32 * MIB, getsizeof=lambda _, png: sys.getsizeof(png) + 300
)


def render_icon(row: Row, size: int, theme: str | None, read_file: ReadFile) -> bytes:
    """Return a square PNG that is legible in `theme`. Raises NotAnIconError.

    It is the stored rendition if there is one, else drawn from the site's variant for `theme`,
    else from its icon. An icon that has `data` needs no file.
    """
    icon, variant = row.icon, row.dark_icon if theme == "dark" else None
    if icon and (path := icon.get_renditions(theme).get(str(size))):
        is_outdated = icon.format == "svg" and is_format_1_icon(icon)
        if not is_outdated and is_intact_png(stored := read_image(path, read_file)):
            return stored
    if variant:
        with suppress(*[NotAnIconError] if icon else []):
            return render_png(_read_icon(variant, read_file), size, theme, is_variant=True)
    return render_png(_read_icon(icon, read_file), size, theme)


def render_cached(key: object, render: Callable[[], bytes]) -> bytes | None:
    """Return the PNG for `key`, or None if it cannot be drawn, which can take seconds to learn."""
    if (png := _cache.get(key)) is None:
        try:
            png = render()
        except NotAnIconError:
            png = b""
        _cache[key] = png
    return png or None


def compute_render_key(*inputs: object) -> str:
    """Return a short name for the PNG that this release draws from `inputs`."""
    return hashlib.sha256(repr((__version__, inputs)).encode()).hexdigest()[:24]


def read_image(path: str | None, read_file: ReadFile) -> bytes:
    """A report may come from anywhere, and must not lead a reader to any file but an image."""
    return (read_file(path) if path and _IMAGE_PATH.fullmatch(path) else None) or b""


def _read_icon(icon: Icon | None, read_file: ReadFile) -> bytes:
    if icon and (data := getattr(icon, "data", None) or read_image(icon.path, read_file)):
        return bytes(data)
    raise NotAnIconError("the file is missing")
