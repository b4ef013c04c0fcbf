"""Rendering square RGBA PNGs: padded, never stretched, on a background tile if needed."""

import struct
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from io import BytesIO

from isal import isal_zlib
from PIL import Image, ImageCms

from faviconcrawl.images import decoding, inspection, themes
from faviconcrawl.images.formats import detect_format

# Lazy, so that only the sandbox loads the SVG libraries.
lazy from faviconcrawl.images import svg_cleaning, svg_drawing


def draw_rendition(
    data: bytes, size: int, theme: str | None, is_variant: bool, *, sandboxed: bool
) -> bytes:
    """Return a square PNG. `is_variant` marks the site's own file for `theme`: no tile."""
    get_image = _open_source(data, theme or "light", sandboxed)
    tile_color = None
    if theme and not is_variant:
        # Use the same input as the row's `legible_on`, so that it agrees with every size.
        tile_color = themes.choose_tile_color(theme, inspection.measure_legibility(get_image(None)))
    inner_size = size - 2 * round(size / 8) if tile_color else size
    fitted = _convert_to_srgb(_resize_to_fit(get_image(inner_size), inner_size))
    corner = (size - fitted.width) // 2, (size - fitted.height) // 2
    if tile_color:
        square = themes.draw_tile(size, tile_color).copy()
        square.alpha_composite(fitted, corner)
    else:
        square = Image.new("RGBA", (size, size))
        square.paste(fitted, corner)
    return _encode_png(square)


def _open_source(data: bytes, scheme: str, sandboxed: bool) -> Callable[[int | None], Image.Image]:
    """Return a function from an output size, or None for analysis, to the best source image."""
    format = detect_format(data)
    if format == "svg" and sandboxed:
        root = svg_cleaning.parse_svg(data)
        svg_cleaning.sanitize_svg(root)  # The file may have been edited since it was stored.
        renderer = svg_drawing.SvgRenderer(root, scheme)
        return lambda size: renderer.render_image(size or inspection.SVG_SAMPLE_PIXELS)
    if format in ("ico", "cur"):
        return lambda size: decoding.decode_image(data, sandboxed=sandboxed, target_size=size)
    image = decoding.decode_image(data, sandboxed=sandboxed)
    return lambda size: image


def _resize_to_fit(image: Image.Image, side: int) -> Image.Image:
    scale = side / max(image.size)
    width, height = (max(1, round(length * scale)) for length in image.size)
    if scale >= 1:  # Lanczos keeps detail when shrinking, but rings around edges when enlarging.
        return image.resize((width, height), Image.Resampling.BICUBIC)
    # Pillow would premultiply by itself, but then ignores `reducing_gap`, which saves most work.
    shrunk = image.convert("RGBa").resize((width, height), Image.Resampling.LANCZOS, None, 2)
    return shrunk.convert("RGBA")


def _convert_to_srgb(image: Image.Image) -> Image.Image:
    """Apply the ICC profile or else a non-default gamma, as Chromium does."""
    info, gamma = image.info, image.info.get("gamma")
    if profile := info.get("icc_profile"):
        with suppress(OSError, ImageCms.PyCMSError):  # Browsers ignore a broken profile too.
            return _build_transform(profile).apply(image)
    elif gamma and "srgb" not in info and ("chromaticity" in info or abs(2.2 * gamma - 1) > 0.05):
        linear = ((level / 255) ** (1 / gamma) for level in range(256))
        curve = [12.92 * x if x < 0.0031308 else 1.055 * x ** (1 / 2.4) - 0.055 for x in linear]
        return image.point([round(255 * level) for level in curve] * 3 + list(range(256)))
    return image


@lru_cache(maxsize=8)
def _build_transform(profile: bytes) -> ImageCms.ImageCmsTransform:
    """Cache each transform: most icons share a few profiles, and a build takes milliseconds."""
    srgb, flags = ImageCms.createProfile("sRGB"), ImageCms.Flags.NOCACHE  # shared by threads
    return ImageCms.buildTransform(BytesIO(profile), srgb, "RGBA", "RGBA", flags=flags)


def _encode_png(image: Image.Image) -> bytes:
    """Encode without filters. Pillow tries five per row, which costs more than the rendering."""
    # Each row starts with a zero byte: filter type None.
    rows = b"\0" + image.tobytes("raw", "RGBA", 4 * image.width + 1)[:-1]
    header = b"IHDR" + struct.pack(">IIBBBBB", *image.size, 8, 6, 0, 0, 0)
    chunks = (header, b"sRGB\0", b"IDAT" + isal_zlib.compress(rows), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + isal_zlib.crc32(chunk).to_bytes(4)
        for chunk in chunks
    )
