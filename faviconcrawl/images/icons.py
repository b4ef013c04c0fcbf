"""The package's entry points: decode and render icons, in the sandbox where necessary."""

import base64
import hashlib
from typing import Any, NamedTuple

import mmh3
import msgspec

from faviconcrawl.core.rows import MEDIA_TYPES, Icon, format_timestamp
from faviconcrawl.images import sandbox
from faviconcrawl.images.inspection import Inspection


class Hashes(NamedTuple):
    sha256: str
    md5: str
    mmh3: int


def compute_hashes(data: bytes) -> Hashes:
    """Hash a file. `mmh3` is Shodan's: MurmurHash3 of base64 with a newline after each line."""
    return Hashes(
        hashlib.sha256(data).hexdigest(),
        hashlib.md5(data, usedforsecurity=False).hexdigest(),
        mmh3.hash(base64.b64encode(data, wrapcol=76) + b"\n" if data else b""),
    )


def build_data_uri(data: bytes, format: str) -> str:
    return f"data:{MEDIA_TYPES[format]};base64,{base64.b64encode(data).decode()}"


async def decode_icon_file(data: bytes, url: str | None, source: str) -> tuple[Icon, bytes]:
    """Return the icon and the bytes that are safe to store, or raise NotAnIconError."""
    inspection = msgspec.convert(await sandbox.run_job_async("inspect", data), Inspection)
    sanitized = inspection.sanitized
    icon = Icon(
        url=url,
        source=source,
        format=inspection.format,
        width=inspection.width,
        height=inspection.height,
        bytes=len(data),
        **compute_hashes(data)._asdict(),
        fetched_at=format_timestamp(),
        stored_sha256=hashlib.sha256(sanitized).hexdigest() if sanitized else None,
        **_get_icon_fields(inspection),
    )
    return icon, sanitized or data


def render_png(
    data: bytes, size: int, theme: str | None = None, *, is_variant: bool = False
) -> bytes:
    """Return a square PNG, or raise NotAnIconError. Callers use `render.render_icon`.

    `is_variant` means that `data` is the site's own file for `theme`, so it gets no background.
    """
    return bytes(sandbox.run_job("render", data, size, theme, is_variant))


def compute_features(data: bytes) -> dict[str, Any]:
    """Return the fields of `Icon` that depend on how it is drawn, or raise NotAnIconError."""
    return _get_icon_fields(_inspect_file(data))


def compute_phash(data: bytes) -> str | None:
    """Return the file's perceptual hash, or raise NotAnIconError."""
    return _inspect_file(data).phash


def compute_shape(data: bytes) -> bytes:
    """Return the input of `is_same_shape`, empty for a blank image, or raise NotAnIconError."""
    return _inspect_file(data).shape


def _inspect_file(data: bytes) -> Inspection:
    return msgspec.convert(sandbox.run_job("inspect", data), Inspection)


def _get_icon_fields(inspection: Inspection) -> dict[str, Any]:
    names = ("color", "phash", "faithful", "legible_on")
    return {name: getattr(inspection, name) for name in names}
