"""Opening a local, remote or compressed input file as text."""

import gzip
import io
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, cast

from w3lib.encoding import read_bom

from faviconcrawl.core import limits, urls
from faviconcrawl.core.errors import InputError
from faviconcrawl.core.remote import is_url, open_filesystem
from faviconcrawl.core.sanitize import sanitize_seed
lazy from faviconcrawl.core.download import download_file

REPLACEMENT_CHARACTER = "\ufffd"  # replaces bytes that are invalid in the file's encoding

_SIGNATURE_BYTES = 16
_BLOCK_CHARACTERS = 65536
_UNSUPPORTED_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an Excel or Word file",
    b"%PDF": "a PDF",
    b"{\\rtf": "rich text",
    b"\xfd7zXZ": "an xz archive",
    b"7z\xbc\xaf": "a 7z archive",
    b"(\xb5/\xfd": "a zstd archive",
    b"BZh9": "a bzip2 archive",
    b"SQLite format": "a database",
}


@contextmanager
def open_text(source: str, encoding: str | None = None) -> Iterator[IO[str]]:
    """Open `source`, which is a path, a URL, or `-` for standard input.

    A byte order mark overrides `encoding`, which defaults to UTF-8.
    """
    name = sanitize_seed(source) if urls.is_http_url(source) else source
    name = "standard input" if source == "-" else name
    try:
        with ExitStack() as stack:
            stream = _decompress_stream(_open_seekable(source, stack), name, stack)
            start = stream.read(_SIGNATURE_BYTES)
            for signature, kind in _UNSUPPORTED_FORMATS.items():
                if start.startswith(signature):
                    raise InputError(f"{name} is {kind}. Save it as CSV or plain text.")
            bom_encoding, bom = read_bom(start)
            stream.seek(len(bom or b""))
            yield io.TextIOWrapper(stream, bom_encoding or encoding or "utf-8", "replace", "")
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        cause = "there is no such file" if isinstance(error, FileNotFoundError) else cause
        raise InputError(f"Cannot read {name}: {cause}.") from None


def iter_lines(text: IO[str]) -> Iterator[str]:
    return chain.from_iterable(_iter_blocks(text))


def _iter_blocks(text: IO[str]) -> Iterator[IO[str]]:
    """Yield blocks of whole lines, so that the length limit is checked once per block."""
    max_length = limits.MAX_LINE_CHARACTERS
    while block := text.read(_BLOCK_CHARACTERS):
        if len(rest := text.readline(max_length)) == max_length:
            raise InputError(
                f"The list has a line longer than the limit of {max_length:,} characters."
            )
        yield io.StringIO(block + rest, newline="")


def _open_seekable(source: str, stack: ExitStack) -> IO[bytes]:
    """Return a seekable stream, because a zip archive has its index at the end."""
    stream: IO[bytes] | None = None
    if source == "-":
        stream = sys.stdin.buffer
    elif not is_url(source):
        stream = stack.enter_context(Path(source).open("rb"))  # noqa: SIM115
    elif not urls.is_http_url(source):
        filesystem, path = open_filesystem(source)
        stream = stack.enter_context(filesystem.open(path, "rb"))
    if stream and source != "-" and stream.seekable():
        return stream
    spool = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    if stream:
        shutil.copyfileobj(stream, spool)
    else:
        download_file(source, spool)
    spool.seek(0)
    return spool


def _decompress_stream(stream: IO[bytes], name: str, stack: ExitStack) -> IO[bytes]:
    signature = stream.read(4)
    stream.seek(0)
    if signature.startswith(b"\x1f\x8b"):
        return cast("IO[bytes]", stack.enter_context(gzip.GzipFile(mode="rb", fileobj=stream)))
    if signature not in (b"PK\x03\x04", b"PK\x05\x06"):
        return stream
    archive = stack.enter_context(zipfile.ZipFile(stream))
    members = [
        member
        for member in archive.namelist()
        if not member.endswith("/") and not Path(member).name.startswith(".")
    ]
    if {"[Content_Types].xml", "mimetype"} & set(members):
        raise InputError(f"{name} is a workbook or a document. Save the list as CSV.")
    if len(members) != 1:
        names = ", ".join(members[:10]) or "nothing"
        raise InputError(f"{name} must hold one file, and holds {names}. Unpack the list first.")
    try:
        return stack.enter_context(archive.open(members[0]))
    except (RuntimeError, NotImplementedError) as error:  # encrypted, or an unknown method
        raise InputError(f"Cannot unpack {name}: {error}.") from None
