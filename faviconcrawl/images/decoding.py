"""Decoding raster files with Pillow, within a pixel budget, and in this process only if safe."""

import struct
import zlib
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO

from PIL import (
    AvifImagePlugin,
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    ImageFile,
    ImageOps,
    ImageSequence,
    JpegImagePlugin,
    PngImagePlugin,
    WebPImagePlugin,
)

from faviconcrawl.core import limits
from faviconcrawl.images import ico
from faviconcrawl.images.formats import NotAnIconError, detect_format

_MAX_IN_PROCESS_BYTES = 256 * 1024
_MAX_IN_PROCESS_PIXELS = 1024 * 1024
_MAX_IN_PROCESS_JPEG_SCANS = 32
# Listed explicitly: `Image.open` would try 43 formats, and some decode before any size check.
_READERS: dict[str, Callable[[BytesIO], ImageFile.ImageFile]] = {
    "png": PngImagePlugin.PngImageFile,
    "jpeg": JpegImagePlugin.JpegImageFile,
    "gif": GifImagePlugin.GifImageFile,
    "webp": WebPImagePlugin.WebPImageFile,
    "avif": AvifImagePlugin.AvifImageFile,
    "bmp": BmpImagePlugin.BmpImageFile,
}
_REQUIRED_CHUNKS = (b"IHDR", b"PLTE")
_COLOR_CHUNKS = (b"tRNS", b"gAMA", b"cHRM", b"sRGB", b"iCCP")


class SandboxRequiredError(Exception):
    """The file could be slow to decode or crash its decoder, so it must go to the sandbox."""


class _PixelBudget:
    """The maximum number of pixels that one file may decode to, summed over its frames.

    A file that exceeds the in-process budget is retried in the sandbox with the full one.
    """

    def __init__(self, sandboxed: bool) -> None:
        self._sandboxed = sandboxed
        self._remaining = limits.MAX_IMAGE_PIXELS if sandboxed else _MAX_IN_PROCESS_PIXELS

    def consume_pixels(self, width: int, height: int) -> None:
        if width * height > self._remaining:
            reason = f"{width}×{height} is over the limit of {limits.MAX_IMAGE_PIXELS:,} pixels"
            raise NotAnIconError(reason) if self._sandboxed else SandboxRequiredError
        self._remaining -= max(width * height, 1024)  # Each frame has a fixed overhead.


def decode_image(data: bytes, *, sandboxed: bool, target_size: int | None = None) -> Image.Image:
    """Decode a raster file to RGBA. `target_size` selects among an ICO's entries."""
    format, budget = detect_format(data), _PixelBudget(sandboxed)
    if not sandboxed and _needs_sandbox(data, format):
        raise SandboxRequiredError
    try:
        if format in ("ico", "cur"):
            return _decode_ico(data, budget, target_size)
        return _decode_raster(data, format, budget)
    except NotAnIconError, SandboxRequiredError:
        raise
    except Exception:  # Pillow's decoders raise many types.
        raise NotAnIconError(f"corrupt or truncated {format}") from None


def _needs_sandbox(data: bytes, format: str) -> bool:
    if format == "jpeg" and data.count(b"\xff\xda") > _MAX_IN_PROCESS_JPEG_SCANS:
        return True
    return format in ("svg", "avif", "gif", "webp") or len(data) > _MAX_IN_PROCESS_BYTES


def _decode_ico(data: bytes, budget: _PixelBudget, target_size: int | None) -> Image.Image:
    """Decode the largest valid entry, or the smallest that is at least `target_size`."""
    first_error = None
    for entry in ico.list_entries(data, target_size):
        try:
            if ico.is_png(entry.data):
                return _decode_raster(bytes(entry.data), "png", budget)
            budget.consume_pixels(entry.width, entry.height)
            return ico.decode_bitmap(entry)
        except SandboxRequiredError:
            raise
        except Exception as error:  # Another entry may still be valid.
            first_error = first_error or error
    raise first_error or NotAnIconError("corrupt or truncated ico")


def _decode_raster(data: bytes, format: str, budget: _PixelBudget) -> Image.Image:
    """Return the first visible frame as RGBA. A truncated frame is an error."""
    try:
        return _decode_first_visible_frame(data, format, budget)
    except Exception as error:
        if format != "png" or isinstance(error, NotAnIconError | SandboxRequiredError):
            raise
    # Pillow fails on a corrupt chunk that browsers skip, such as a comment or a colour profile.
    for names in (_COLOR_CHUNKS, (b"tRNS",)):
        with suppress(SyntaxError, ValueError, IndexError, struct.error):
            return _decode_first_visible_frame(_repair_png(data, names), format, budget)
    return _decode_first_visible_frame(_repair_png(data, ()), format, budget)


def _decode_first_visible_frame(data: bytes, format: str, budget: _PixelBudget) -> Image.Image:
    for frame in ImageSequence.Iterator(_READERS[format](BytesIO(data))):
        budget.consume_pixels(*frame.size)
        frame.load()
        if (image := _convert_to_rgba(frame)).getbbox(alpha_only=True):
            return image
    raise NotAnIconError("fully transparent")


def _repair_png(png: bytes, optional_chunks: tuple[bytes, ...]) -> bytes:
    """Rebuild the PNG from its intact required chunks and `optional_chunks`."""
    kept, pixels, offset = [png[:8]], [], 8
    while offset < len(png) and png[offset + 4 : offset + 8] != b"IEND":
        end = offset + 12 + int.from_bytes(png[offset : offset + 4])
        chunk, offset = png[offset:end], end
        if zlib.crc32(chunk[4:-4]) != int.from_bytes(chunk[-4:]):
            continue
        if chunk[4:8] == b"IDAT":
            pixels.append(chunk[8:-4])
        elif chunk[4:8] in _REQUIRED_CHUNKS + optional_chunks:
            kept.append(chunk)
    repaired = BytesIO()
    repaired.writelines(kept)
    # Omit the zlib checksum, which some encoders get wrong and browsers do not verify.
    PngImagePlugin.putchunk(repaired, b"IDAT", b"".join(pixels)[:-4])
    return repaired.getvalue()


def _convert_to_rgba(frame: Image.Image) -> Image.Image:
    if frame.format == "JPEG" and "exif" in frame.info:
        frame = ImageOps.exif_transpose(frame)
    if frame.mode.startswith("I"):  # A plain conversion clips 16-bit grey to white.
        frame = frame.point(lambda value: value / 256).convert("L")
    return frame if frame.mode == "RGBA" else frame.convert("RGBA")
