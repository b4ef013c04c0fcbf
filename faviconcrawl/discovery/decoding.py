"""Decoding each icon file once, regardless of how many sites share it."""

import hashlib
from functools import partial

from cachebox import LRUCache
from msgspec import Struct

from faviconcrawl.core import limits
from faviconcrawl.core.rows import Icon
from faviconcrawl.core.single_flight import SingleFlight
from faviconcrawl.core.tracebacks import ExceptionReport
from faviconcrawl.core.visits import Validators
from faviconcrawl.http.clocks import SiteTimer
from faviconcrawl.http.errors import FetchError
from faviconcrawl.images import icons
from faviconcrawl.images.formats import NotAnIconError
from faviconcrawl.images.sandbox import ResourceLimitError

_CACHE_BYTES = 2 * limits.MIB
_ENTRY_BYTES = 1024  # an estimate, excluding a sanitized SVG


class IconDownload(Struct, frozen=True):
    """An icon, or the reason why there is none. After a 304 an icon has no `data`."""

    icon: Icon | None = None
    data: bytes | None = None
    validators: Validators | None = None
    reason: str = ""
    failure: FetchError | None = None
    rejected_file: tuple[int, icons.Hashes] | None = None  # size and hashes, if it did not decode
    exception: ExceptionReport | None = None  # an unexpected one, from the decoder


class IconDecoder:
    """Shared by the visits of one event loop. The only data it caches is small sanitized SVGs."""

    def __init__(self) -> None:
        self._cache: LRUCache[bytes, IconDownload] = LRUCache(
            _CACHE_BYTES, getsizeof=lambda _, result: _estimate_size(result)
        )
        self._single_flight: SingleFlight[IconDownload] = SingleFlight()

    async def decode_icon(self, data: bytes, timer: SiteTimer) -> IconDownload:
        """Decode `data` to an icon that has no `url`, `source` or `label` yet."""
        if len(data) > limits.MAX_ICON_BYTES:
            limit = limits.format_size(limits.MAX_ICON_BYTES)
            return IconDownload(reason=f"larger than the limit of {limit}")
        key = hashlib.sha256(data).digest()
        if (result := self._cache.get(key)) is None:
            result = await self._single_flight.run(key, partial(_decode_file, data, timer))
            if _estimate_size(result) <= _CACHE_BYTES // 8:
                self._cache[key] = result
        return IconDownload(result.icon, result.data or data) if result.icon else result


async def _decode_file(data: bytes, timer: SiteTimer) -> IconDownload:
    """Return a cache entry. Its `data` is set only to the replacement for an unsafe SVG."""
    try:
        icon, storable_data = await icons.decode_icon_file(data, None, "")
    except NotAnIconError as error:
        if isinstance(error, ResourceLimitError):
            timer.charge(limits.MAX_IMAGE_CPU_SECONDS)
        file = len(data), icons.compute_hashes(data)
        return IconDownload(reason=str(error), rejected_file=file, exception=error.exception)
    return IconDownload(icon, storable_data if icon.stored_sha256 else None)


def _estimate_size(result: IconDownload) -> int:
    return _ENTRY_BYTES + len(result.data or b"")
