"""The icons and renditions in an output directory, named by their hashes."""

import errno
import hashlib
import os
import threading
import time
from pathlib import Path

from msgspec.structs import replace

from faviconcrawl.core.records import Observation
from faviconcrawl.core.rows import CandidateResult, Icon, Row
from faviconcrawl.storage.file_store import SCRATCH_DIRECTORY, FileStore

JOURNAL_FILE = "state/written.log"

type RowFile = tuple[str, Icon | CandidateResult | None]  # a path, and its icon (None: a rendition)


def get_icon_path(part: Icon | CandidateResult) -> str:
    assert part.sha256
    extension = "jpg" if part.format == "jpeg" else part.format
    return f"icons/{part.sha256[:2]}/{part.sha256}.{extension}"


def is_intact_icon(part: Icon | CandidateResult, data: bytes) -> bool:
    return hashlib.sha256(data).hexdigest() == (part.stored_sha256 or part.sha256)


def is_intact_png(data: bytes) -> bool:
    """Return whether a rendition is complete, without decoding it."""
    return data.startswith(b"\x89PNG") and data.endswith(b"IEND\xaeB`\x82")


def _is_unmodified(status: os.stat_result, verified_at: float) -> bool:
    """A `verified_at` in the future came from a wrong clock, and proves nothing."""
    return status.st_size > 0 and status.st_mtime < verified_at <= time.time()


class IconStore:
    """Several processes and threads may write to the same directory."""

    def __init__(self, store: FileStore) -> None:
        self._store, self._local = store, store.local
        self._root = str(store.root)
        self._journal: int | None = None

    def write_file(self, path: str, data: bytes) -> None:
        """The file appears atomically."""
        self._append_to_journal(path)
        draft = f"{self._root}/{SCRATCH_DIRECTORY}/{threading.get_native_id()}"
        with open(draft, "wb") as file:  # noqa: PTH123
            file.write(data)
        target = f"{self._root}/{path}"
        try:
            os.rename(draft, target)  # noqa: PTH104
        except FileNotFoundError:
            Path(target).parent.mkdir(parents=True, exist_ok=True)
            Path(draft).rename(target)

    def copy_file(self, path: str, data: bytes, source: FileStore) -> None:
        """Write what was read from `source`. On one disk, a hard link saves the time and space."""
        if not self._link_file(path, source):
            self.write_file(path, data)

    def link_unmodified_file(self, path: str, source: FileStore, verified_at: float) -> bool:
        """Link, without reading it, a file that was intact in `source` at `verified_at`."""
        try:
            status = os.stat(f"{source.root}/{path}")  # noqa: PTH116
        except OSError:
            return False
        return _is_unmodified(status, verified_at) and self._link_file(path, source)

    def read_file(self, path: str) -> bytes | None:
        data = self._local.read_file(path)
        return self._store.read_file(path) if data is None else data

    def has_icon(self, part: Icon | CandidateResult) -> bool:
        path = get_icon_path(part)
        if (data := self._local.read_file(path)) is not None:
            return is_intact_icon(part, data)
        size = self._store.get_remote_size(path)
        return size is not None and (size == part.bytes or bool(part.stored_sha256 and size))

    def has_png(self, path: str) -> bool:
        if (data := self._local.read_file(path)) is not None:
            return is_intact_png(data)
        return bool(self._store.get_remote_size(path))

    def is_unmodified(self, path: str, verified_at: float) -> bool:
        """Return, without reading it, whether a file is as it was at `verified_at`."""
        try:
            status = os.stat(f"{self._root}/{path}")  # noqa: PTH116
        except FileNotFoundError, NotADirectoryError:
            return bool(self._store.get_remote_size(path))
        return _is_unmodified(status, verified_at)

    def find_damaged_files(self, row: Row) -> list[RowFile]:
        parts = {part.path: part for part in row.list_stored_parts()}
        return [
            (path, parts.get(path))
            for path in row.collect_paths()
            if not (self.has_icon(parts[path]) if path in parts else self.has_png(path))
        ]

    def drop_damaged_paths[T: Observation](self, record: T) -> T:
        """Return `record` itself if its files are intact, or else a copy without the others."""
        damaged = {path for path, _ in self.find_damaged_files(record.row)}
        if not damaged:
            return record

        def filter_renditions(icon: Icon) -> Icon:
            png, png_light, png_dark = (
                {size: path for size, path in paths.items() if path not in damaged}
                for paths in (icon.png, icon.png_light, icon.png_dark)
            )
            return replace(icon, png=png, png_light=png_light, png_dark=png_dark)

        row = record.row.with_paths("all", lambda part: None if part.path in damaged else part.path)
        return replace(record, row=replace(row, icon=row.icon and filter_renditions(row.icon)))

    def close(self) -> None:
        if self._journal is not None:
            os.close(self._journal)
            self._journal = None
        self._store.close()

    def _link_file(self, path: str, source: FileStore) -> bool:
        self._append_to_journal(path)
        try:
            os.link(f"{source.root}/{path}", f"{self._root}/{path}")
        except OSError:
            return False
        return True

    def _append_to_journal(self, path: str) -> None:
        """A file is journalled before it is written, so that the clean-up knows that it is ours."""
        if self._journal is None:
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
            self._journal = os.open(f"{self._root}/{JOURNAL_FILE}", flags, 0o666)
        line = f"\n{path}".encode()  # The break comes first, to end a line that a full disk cut.
        if os.write(self._journal, line) < len(line):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
