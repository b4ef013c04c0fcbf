"""Reading and decompressing a body, no further than its limit."""

import tempfile
from collections.abc import AsyncIterator, Callable
from compression import zstd
from contextlib import suppress
from typing import IO, Any, NamedTuple

import brotli
from isal import isal_zlib

from faviconcrawl.core import limits
from faviconcrawl.core.causes import Cause
from faviconcrawl.http import resources
from faviconcrawl.http.errors import FetchError
from faviconcrawl.http.messages import FetchRequest, Headers, get_header

ACCEPT_ENCODING = "gzip, br"
_DECOMPRESSION_ERRORS: tuple[Any, ...] = (isal_zlib.error, brotli.error, zstd.ZstdError)
_PAGE_TYPES = ("html", "xml", "plain", "json")
_MAX_MEMORY_BYTES = 64 * 1024


class IncomingResponse(NamedTuple):
    """A response whose headers have arrived. `close` aborts an unfinished transfer."""

    status: int
    headers: Headers
    chunks: AsyncIterator[bytes]
    close: Callable[[], object] | None = None


class Body:
    """A body as it arrives. A large one waits on disk, so that slow transfers cost no memory."""

    truncated_by: FetchError | None = None
    size = 0
    _spool: IO[bytes] | None = None

    def __init__(self, incoming: IncomingResponse, request: FetchRequest) -> None:
        self.incoming, self._request, resource = incoming, request, request.resource
        self._chunks: list[bytes] = []
        headers = incoming.headers
        length = get_header(headers, b"content-length") or ""
        is_known = length.isdecimal() and b"transfer-encoding" not in headers
        self._length = float(length) if is_known else float("inf")
        self._limit = (
            resource.max_bytes if 200 <= incoming.status < 300 else limits.MAX_ERROR_PAGE_BYTES
        )
        if request.method == "HEAD":
            self._length = 0
        elif resource is resources.PAGE:
            media_type = (get_header(headers, b"content-type") or "html").lower()
            if not any(word in media_type for word in _PAGE_TYPES):
                self._length = 0
        elif resource is resources.ICON and is_known and self._length > resource.max_bytes:
            self._length, self.truncated_by = 0, self._make_size_error()

    async def receive_chunks(self) -> None:
        if not self._length or self.incoming.status == 304:
            return
        async for chunk in self.incoming.chunks:
            self._chunks.append(chunk)
            self.size += len(chunk)
            if self.size > self._limit or self.size >= self._length:
                return
            if self.size > _MAX_MEMORY_BYTES:
                self._move_to_disk()

    def load_bytes(self) -> bytes:
        """Return the body, decompressed and truncated at the limit."""
        if self._spool:
            self._spool.seek(0)
            self._chunks.insert(0, self._spool.read())
        body, self._chunks = b"".join(self._chunks), []
        if codings := self.incoming.headers.pop(b"content-encoding", None):
            for coding in codings[0].lower().split(b",")[::-1][:2]:
                with suppress(*_DECOMPRESSION_ERRORS):  # The header is wrong; keep the bytes.
                    body = _decompress_body(body, coding.strip(), self._limit + 1)
        if max(self.size, len(body)) > self._limit:
            self.truncated_by = self._make_size_error()
        return body[: self._limit]

    def close(self) -> None:
        if self.incoming.close:
            self.incoming.close()
        if self._spool:
            self._spool.close()

    def _move_to_disk(self) -> None:
        """What a full disk does not take stays in memory, so that no site fails for it."""
        with suppress(OSError):
            self._spool = self._spool or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            while self._chunks:
                rest = self._chunks[0][self._spool.write(self._chunks[0]) :]
                self._chunks[:1] = [rest] if rest else []

    def _make_size_error(self) -> FetchError:
        url, resource = self._request.url, self._request.resource
        limit = limits.format_size(resource.max_bytes)
        return FetchError(Cause.RESPONSE_TOO_LARGE, url, resource=resource.name, limit=limit)


def _decompress_body(data: bytes, coding: bytes, max_bytes: int) -> bytes:
    if coding in (b"gzip", b"x-gzip"):
        return isal_zlib.decompressobj(31).decompress(data, max_bytes)
    if coding == b"deflate":  # with or without its zlib wrapper
        wrapped = int.from_bytes(data[:2]) % 31 == 0
        return isal_zlib.decompressobj(15 if wrapped else -15).decompress(data, max_bytes)
    if coding == b"br":
        return bytes(brotli.Decompressor().process(data, output_buffer_limit=max_bytes))
    return zstd.ZstdDecompressor().decompress(data, max_bytes) if coding == b"zstd" else data
