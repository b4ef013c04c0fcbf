"""Generate the images and the filler markup of simulated sites."""

import io
import random
import struct
import zlib
from functools import cache

from PIL import Image, ImageDraw


@cache
def _draw_image(image_id: int, width: int, height: int) -> Image.Image:
    rng = random.Random(image_id)
    image = Image.new("RGBA", (1024, 1024))
    draw = ImageDraw.Draw(image)
    draw.rounded_rectangle((20, 20, 1004, 1004), 180, fill=tuple(rng.randbytes(3)))
    for _ in range(5):
        x, y, diameter = rng.randrange(100, 600), rng.randrange(100, 600), rng.randrange(100, 330)
        draw.ellipse((x, y, x + diameter, y + diameter), fill=tuple(rng.randbytes(3)))
    return image.resize((width, height), Image.Resampling.LANCZOS)


@cache
def _encode_image(image_id: int, extension: str, width: int, height: int) -> bytes:
    image, buffer = _draw_image(image_id, width, height), io.BytesIO()
    if extension == "ico":
        sizes = [(px, px) for px in (16, 32, 48) if px <= width]
        image.save(buffer, "ICO", sizes=sizes, bitmap_format="bmp")
    elif extension == "jpg":
        image.convert("RGB").save(buffer, "JPEG", quality=92)
    else:
        image.save(buffer, "PNG")
    return buffer.getvalue()


def generate_image_file(
    image_id: int, extension: str, width: int, height: int, unique_tag: str
) -> bytes:
    """Encode image `image_id`, embedding `unique_tag` so that no other site has the same bytes."""
    if extension == "svg":
        color = random.Random(image_id).randbytes(3).hex()
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 64 64"><desc>{unique_tag}</desc>'
            f'<rect width="64" height="64" rx="12" fill="#{color}"/>'
            '<path d="M14 50 32 12l18 38h-9l-9-20-9 20z" fill="#fff"/></svg>'
        ).encode()
    data = _encode_image(image_id, extension, width, height)
    if extension != "png":
        return data + unique_tag.encode()
    text = b"tEXtSource\0" + unique_tag.encode()
    chunk = struct.pack(">I", len(text) - 4) + text + struct.pack(">I", zlib.crc32(text))
    return data[:33] + chunk + data[33:]


@cache
def generate_filler_markup() -> tuple[str, str]:
    """Return (head, body) markup with the tag density and compression ratio of a real page."""
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlucm", k=rng.randrange(3, 10))) for _ in range(900)]

    def sample_words(count: int, separator: str = " ") -> str:
        return separator.join(rng.choices(words, k=count))

    head = "".join(
        f'<meta name="{sample_words(1)}" content="{sample_words(6)}">\n'
        f'<link rel="stylesheet" href="/{sample_words(3, "/")}.css">\n'
        f"<script>var {sample_words(1)}={{{sample_words(90, ':1,')}:1}};</script>\n"
        for _ in range(600)
    )
    body = "".join(
        f'<div class="{sample_words(2)}">'
        f'<a href="/{sample_words(2, "/")}"><span>{sample_words(3)}</span></a>'
        f"<p>{sample_words(14)}</p></div>\n"
        for _ in range(7000)
    )
    return head, body


def truncate_lines(text: str, max_length: float) -> str:
    """Return the complete lines within the first `max_length` characters of `text`."""
    return text[: text.rfind("\n", 0, int(max_length)) + 1]
