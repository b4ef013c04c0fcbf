"""Builders for small image files."""

import asyncio
import hashlib
import random
import struct
import zlib
from io import BytesIO

from PIL import Image, ImageDraw

from faviconcrawl.images import icons


def picture(width=32, height=None, color="navy"):
    height = height or width
    image = Image.new("RGBA", (width, height), color)
    ImageDraw.Draw(image).ellipse((0, 0, width // 3, height // 3), fill="white")
    return image


def logo(seed, side=128):
    """Draw random shapes on a transparent background. Each `seed` gives a dissimilar image."""
    rng, image = random.Random(seed), Image.new("RGBA", (256, 256))
    draw = ImageDraw.Draw(image)
    for _ in range(7):
        x, y, width, height = (rng.randrange(*span) for span in [(8, 170)] * 2 + [(30, 80)] * 2)
        shape = rng.choice([draw.ellipse, draw.rectangle])
        shape((x, y, x + width, y + height), tuple(rng.randrange(200) for _ in "rgb"))
    return image.resize((side, side), Image.Resampling.LANCZOS)


def encoded(image, format="PNG", **options):
    buffer = BytesIO()
    (image.convert("RGB") if format in ("JPEG", "BMP") else image).save(buffer, format, **options)
    return buffer.getvalue()


def png(width=32, height=None, color="navy"):
    return encoded(picture(width, height, color))


def ico(*sizes, color="maroon"):
    sizes = sizes or (16,)
    frames = [(size, size) for size in sizes]
    return encoded(picture(max(sizes), color=color), "ICO", sizes=frames, bitmap_format="bmp")


def build_ico_from_entries(*entries, kind=1):
    """Build an ICO file from (size declared in the directory, image bytes) entries."""
    directory, offset = b"", 6 + 16 * len(entries)
    for declared_size, data in entries:
        directory += struct.pack(
            "<BBBBHHII", declared_size % 256, declared_size % 256, 0, 0, 1, 32, len(data), offset
        )
        offset += len(data)
    return (
        struct.pack("<HHH", 0, kind, len(entries))
        + directory
        + b"".join(data for _, data in entries)
    )


def svg(body='<rect width="64" height="64" fill="teal"/>', attributes='viewBox="0 0 64 64"'):
    namespaces = 'xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink"'
    return f"<svg {namespaces} {attributes}>{body}</svg>".encode()


def build_png_with_declared_size(side):
    data = png(8)
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def decode_icon(data):
    """Decode `data`. Return the Icon and the bytes that would be stored for it."""
    return asyncio.run(icons.decode_icon_file(data, None, "test"))


def rendition(data, size=32, theme=None, **options):
    result = icons.render_png(data, size, theme, **options)
    return Image.open(BytesIO(result))


def sha256(data):
    return hashlib.sha256(data).hexdigest()
