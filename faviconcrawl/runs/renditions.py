"""Storing what is made from a row's icon: its PNGs, plain and for each theme, and its data URI."""

from contextlib import suppress

from msgspec.structs import replace

from faviconcrawl.core.records import RenditionOptions
from faviconcrawl.core.rows import Icon, Row
from faviconcrawl.images.formats import NotAnIconError
from faviconcrawl.images.render import render_icon
from faviconcrawl.storage.icon_store import IconStore

# Lazy, so that the main process of a pool loads no image library unless it has to draw.
lazy from faviconcrawl.images.icons import build_data_uri, compute_features

# For themes without FAVICON_PNG_SIZES: sharp at 16 and 32 CSS pixels on a dense screen.
DEFAULT_THEME_SIZES = (64,)


def add_renditions(
    row: Row, store: IconStore, options: RenditionOptions | None, *, redraw: bool = False
) -> Row:
    """Write the PNGs that `store` lacks, and return a row that names exactly those of `options`."""
    if row.icon is None or options is None:
        return row
    icon = replace(row.icon, png={}, png_light={}, png_dark={}, upscaled=[], data_uri=None)
    plain_row, failures = replace(row, icon=icon, dark_icon=None), []
    variant_row = replace(row, icon=None)

    def store_pngs(source: Row, sizes: tuple[int, ...], theme: str | None) -> dict[str, str]:
        paths = {}
        try:
            for size in sizes:
                path = _get_png_path(source, size, theme)
                if redraw or not store.has_png(path):
                    store.write_file(path, render_icon(source, size, theme, store.read_file))
                paths[str(size)] = path
        except NotAnIconError as error:
            failures.append(f"No PNG could be made: {error}.")
        return paths

    png, themed = store_pngs(plain_row, options.png_sizes, None), {}
    for theme in options.themes:
        sizes = options.png_sizes or DEFAULT_THEME_SIZES
        has_variant = theme == "dark" and row.dark_icon is not None
        variant_paths = store_pngs(variant_row, sizes, theme) if has_variant else {}
        themed[theme] = variant_paths or store_pngs(plain_row, sizes, theme)
    data = store.read_file(icon.path) if options.data_uri and icon.path else None
    icon = replace(
        icon,
        png=png,
        png_light=themed.get("light", {}),
        png_dark=themed.get("dark", {}),
        upscaled=[size for size in map(int, png) if _is_upscaled(icon, size)],
        data_uri=build_data_uri(data, icon.format) if data else None,
    )
    if failures and failures[-1] not in (row.detail or ""):  # Reconciling may repeat this step.
        row = replace(row, detail=f"{row.detail or ''} {failures[-1]}".strip())
    return replace(row, icon=icon)


def refresh_features(row: Row, store: IconStore) -> Row:
    """Compute the colour, perceptual hash and legibility of an icon again, from its stored file."""
    if row.icon and row.icon.path:
        with suppress(NotAnIconError):
            features = compute_features(store.read_file(row.icon.path) or b"")
            return replace(row, icon=replace(row.icon, **features))
    return row


def _is_upscaled(icon: Icon, size: int) -> bool:
    return icon.format != "svg" and max(icon.width or 0, icon.height or 0) < size


def _get_png_path(row: Row, size: int, theme: str | None) -> str:
    """A theme that needs no background shares the plain file, but an SVG may have dark rules.

    One site's icon may be another's dark variant, which gets no background, so the names differ.
    """
    icon, is_variant = row.icon or row.dark_icon, row.icon is None
    assert icon
    has_dark_rules = icon.format == "svg" and theme == "dark"
    is_plain = theme is None or ((is_variant or theme in icon.legible_on) and not has_dark_rules)
    suffix = "" if is_plain else f"-{theme}{'-variant' if is_variant else ''}"
    return f"png/{size}/{icon.sha256[:2]}/{icon.sha256}{suffix}.png"
