"""Parsing the directory of an ICO or CUR file, and the bitmaps that it contains."""

import struct
from io import BytesIO
from typing import NamedTuple

from PIL import BmpImagePlugin, Image

from faviconcrawl.images.formats import NotAnIconError

_MAX_ENTRIES = 256
_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}


class Entry(NamedTuple):
    width: int
    height: int
    depth: int
    data: memoryview

    @property
    def side(self) -> int:
        return min(self.width, self.height)


def list_entries(data: bytes, target_size: int | None) -> list[Entry]:
    """List the entries, starting with the largest, or the smallest that is at least `target_size`.

    The directory's sizes are often wrong, so dimensions come from each entry's own header, and an
    entry ends at the next offset.
    """
    entries, view = [], memoryview(data)
    count = int.from_bytes(data[4:6], "little")
    field_offsets = range(6 + 12, 6 + 16 * min(count, _MAX_ENTRIES), 16)
    offsets = [int.from_bytes(data[start : start + 4], "little") for start in field_offsets]
    for offset in offsets:
        try:
            body = view[offset : min((start for start in offsets if start > offset), default=None)]
            if is_png(body):
                width, height, bits, colour = struct.unpack_from(">IIBB", body, 16)
                entries.append(Entry(width, height, bits * _PNG_CHANNELS[colour], body))
            else:
                header, width, height, _, depth = struct.unpack_from("<IiiHH", body)
                if 40 <= header <= 124 and width > 0 and height > 1:
                    entries.append(Entry(width, height // 2, depth, body))
        except struct.error, KeyError:
            continue
    entries.sort(key=lambda entry: (-entry.side, -entry.depth))
    if target_size:
        entries.sort(key=lambda entry: (entry.side < target_size, abs(entry.side - target_size)))
    return entries


def is_png(data: memoryview) -> bool:
    return bytes(data[:4]) == b"\x89PNG"


def decode_bitmap(entry: Entry) -> Image.Image:
    """Decode a DIB, whose declared height covers the colour data and then a 1-bit mask."""
    width, height, depth, data = entry
    patched = b"".join((data[:8], struct.pack("<i", height), data[12:]))
    bitmap = BmpImagePlugin.DibImageFile(BytesIO(patched))
    start = bitmap.tile[0].offset
    end = start + _compute_stride(width, depth) * height
    if depth == 32:
        image = Image.frombytes("RGBA", bitmap.size, data[start:end], "raw", "BGRA", 0, -1)
        if image.getbbox(alpha_only=True):
            return image
    else:
        image = bitmap.convert("RGBA")
    stride = _compute_stride(width, 1)
    # Some encoders omit the mask. Pixels that it does not cover are opaque.
    mask = bytes(data[end : end + stride * height]).ljust(stride * height, b"\0")
    transparency_mask = Image.frombytes("1", bitmap.size, mask, "raw", "1", stride, -1)
    image.putalpha(255)
    image.paste((0, 0, 0, 0), mask=transparency_mask)
    if not image.getbbox(alpha_only=True):
        raise NotAnIconError("fully transparent")
    return image


def _compute_stride(width: int, depth: int) -> int:
    return (width * depth + 31) // 32 * 4
