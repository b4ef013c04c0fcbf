"""Validating an image file and measuring its size, colour, perceptual hash and legibility."""

from msgspec import Struct
from PIL import Image

from faviconcrawl.images import accent, decoding, phash, themes
from faviconcrawl.images.formats import NotAnIconError, detect_format

# Lazy, so that only the sandbox loads the SVG libraries.
lazy from faviconcrawl.images import svg_cleaning, svg_drawing

SVG_SAMPLE_PIXELS = 48  # the side length at which an SVG is rendered for analysis
_SAMPLE_PIXELS = 64
_PALETTE_PIXELS = 16


class Inspection(Struct, array_like=True):
    format: str
    width: int | None
    height: int | None
    color: str | None = None
    phash: str | None = None
    shape: bytes = b""
    legible_on: list[str] = []
    faithful: bool = True
    sanitized: bytes | None = None


def inspect_image(data: bytes, *, sandboxed: bool) -> Inspection:
    format = detect_format(data)
    if format == "svg" and sandboxed:
        return _inspect_svg(data)
    image = decoding.decode_image(data, sandboxed=sandboxed)
    if image.size == (1, 1):
        raise NotAnIconError("only 1×1")
    return _measure_image(image, format, *image.size)


def _inspect_svg(data: bytes) -> Inspection:
    root = svg_cleaning.parse_svg(data)
    loses_content = svg_cleaning.has_unsafe_visible_content(root)
    sanitized = svg_cleaning.serialize_svg(root) if svg_cleaning.sanitize_svg(root) else None
    size = svg_drawing.get_declared_size(root)
    if size == (1, 1) and root.get("width") and root.get("height"):
        raise NotAnIconError("only 1×1")
    width, height = (max(1, round(length)) for length in size) if size else (None, None)
    renderer = svg_drawing.SvgRenderer(root, "light")
    result = _measure_image(renderer.render_image(SVG_SAMPLE_PIXELS), "svg", width, height)
    is_blank = result.phash is None
    # An emoji renders blank on a machine without its font, but is still a valid icon.
    if is_blank and not renderer.text:
        raise NotAnIconError("fully transparent")
    if svg_drawing.uses_color_scheme(root):
        dark_image = svg_drawing.SvgRenderer(root, "dark").render_image(SVG_SAMPLE_PIXELS)
        result.legible_on = [theme for theme in result.legible_on if theme == "light"]
        result.legible_on += [theme for theme in measure_legibility(dark_image) if theme == "dark"]
    result.faithful = not loses_content and not is_blank and renderer.is_faithful()
    result.sanitized = sanitized
    return result


def _measure_image(
    image: Image.Image, format: str, width: int | None, height: int | None
) -> Inspection:
    result = Inspection(format, width, height)
    if sample := _sample_image(image):
        palette = _sample_palette(sample)
        result.color = accent.find_accent_color(palette, min_alpha=128)
        # A thin or translucent icon may have no opaque pixel in the downsampled palette.
        if result.color is None:
            result.color = accent.find_accent_color(accent.count_colors(sample), min_alpha=1)
        result.phash, result.shape = phash.compute_phash_and_shape(sample)
        result.legible_on = themes.list_legible_themes(sample, palette)
    return result


def measure_legibility(image: Image.Image) -> list[str]:
    sample = _sample_image(image)
    return themes.list_legible_themes(sample, _sample_palette(sample)) if sample else []


def _sample_palette(sample: Image.Image) -> accent.Palette:
    return accent.count_colors(sample.resize((_PALETTE_PIXELS,) * 2, Image.Resampling.NEAREST))


def _sample_image(image: Image.Image) -> Image.Image | None:
    """Crop transparent margins and downsample, so that the cost is independent of the size."""
    if (box := image.getbbox()) is None:
        return None
    size = min(_SAMPLE_PIXELS, box[2] - box[0]), min(_SAMPLE_PIXELS, box[3] - box[1])
    return image.resize(size, Image.Resampling.NEAREST, box)
