"""A finished run database holds its own digest, so that even one changed byte is detected.

The digest is in the four bytes of SQLite's header that are left to the user (`user_version`).
"""

from pathlib import Path

import mmh3

_START, _END = 60, 64
_BLOCK_BYTES = 1024 * 1024


def seal_file(path: Path) -> None:
    digest = _read_digests(path)[1]
    with path.open("r+b") as file:
        file.seek(_START)
        file.write(digest)


def is_sealed(path: Path) -> bool:
    try:
        stored, actual = _read_digests(path)
    except FileNotFoundError:
        return False
    return stored == actual


def _read_digests(path: Path) -> tuple[bytes, bytes]:
    """Return the digest that the file stores, and that of its content."""
    with path.open("rb", buffering=0) as file:
        header = file.read(_END)
        digest = mmh3.mmh3_x64_128(header[:_START])
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
    return header[_START:], digest.digest()[: _END - _START]
