"""One published run, kept open so that it stays readable while the next run replaces it."""

import logging
import os
import sqlite3
import time
import weakref
from contextlib import suppress
from pathlib import Path

import msgspec
from isal.isal_zlib import crc32

from faviconcrawl.core.errors import InputError
from faviconcrawl.core.options import Options
from faviconcrawl.core.rows import ROW_FORMAT, IconChange, Row
from faviconcrawl.images.render import read_image
from faviconcrawl.lookup import matching
from faviconcrawl.lookup.index import (
    INDEX_FILE,
    Index,
    IndexWriter,
    LineLocation,
    compute_fingerprint,
)
from faviconcrawl.lookup.matching import Match
from faviconcrawl.lookup.results import Result, build_stored_result
from faviconcrawl.storage.file_store import FileStore
from faviconcrawl.storage.migrations import RowUpgrader
from faviconcrawl.storage.recovery import HistoryLine

logger = logging.getLogger(__name__)

_REPORT = "report.jsonl"
# A run renames the index before the report, so they can mismatch briefly.
_OPEN_DELAYS_SECONDS = (0, 0.01, 0.04, 0.15, 0.3)
_decode_row = msgspec.json.Decoder(Row).decode
_decode_change = msgspec.json.Decoder(IconChange).decode


class ReportMismatchError(Exception):
    """The report's content differs from what the index expects."""


def get_signature(file: str | int) -> tuple[int, int, int]:
    """Return a value that changes when `file` is replaced or modified."""
    status = os.stat(file)  # noqa: PTH116
    return status.st_ino, status.st_size, status.st_mtime_ns


class Snapshot:
    """An open report and its index. Both are closed when the last reference is dropped."""

    def __init__(self, store: FileStore, index_error: str | None = None) -> None:
        """Open the published index, or build a temporary one if there is an `index_error`."""
        self._store, self._report_fd = store, _open_report(store.root)
        self.phash_cache: dict[str | None, str | None] = {}  # By path, for icons in row format 1.
        close_report = weakref.finalize(self, os.close, self._report_fd)
        try:
            self.signature = get_signature(self._report_fd)
            if index_error is None:
                self.index = _open_published_index(store.root, self._report_fd)
            else:
                self.index = _build_temporary_index(store.root, self._report_fd, index_error)
        except BaseException:
            close_report()
            raise
        weakref.finalize(self, self.index.close)

    def find_line(self, url: str) -> tuple[LineLocation, Match] | None:
        if (target := matching.parse_url(url)) is None:
            return None
        for key, match in matching.iter_lookup_keys(target.urls[0], self.index.max_path_depth):
            if entries := self.index.get_entries(key):
                best = entries[0]
                if len(entries) > 1 and entries[1].role == matching.ROLE_SEED:
                    seeds = (entry for entry in entries if entry.role == matching.ROLE_SEED)
                    best = max(seeds, key=lambda entry: entry.score_match(url.strip()))
                is_moved = match == "host" and best.role >= matching.ROLE_REDIRECT
                return best.location, "moved" if is_moved else match
        return None

    def find_result(self, url: str) -> Result | None:
        if (line := self.find_line(url)) is None:
            return None
        location, match = line
        row = self.read_row(location)
        return build_stored_result(row, match, lambda icon: self.read_image(icon.path))

    def find_history(self, url: str) -> list[IconChange]:
        line = self.find_line(url)
        return self.index.get_history(line[0]) if line else []

    def read_row(self, location: LineLocation) -> Row:
        line = os.pread(self._report_fd, location.length, location.start)
        if crc32(line) != location.checksum:
            raise ReportMismatchError(f"{_REPORT} has changed at byte {location.start}")
        row = _decode_row(line)
        return row if self.index.run_name else RowUpgrader().upgrade_row(row)

    def read_image(self, path: str | None) -> bytes:
        return read_image(path, self._store.read_file)


def open_snapshot(store: FileStore) -> Snapshot:
    """Open the published run, with a temporary index if the published one is unusable."""
    for delay in _OPEN_DELAYS_SECONDS:
        time.sleep(delay)
        try:
            return Snapshot(store)
        except ReportMismatchError as error:
            index_error = str(error)
        except sqlite3.DatabaseError as error:
            index_error = str(error) if store.has_file(INDEX_FILE) else "it is missing"
            break
    return Snapshot(store, index_error)


def _open_report(directory: Path) -> int:
    try:
        return os.open(directory / _REPORT, os.O_RDONLY)
    except FileNotFoundError, NotADirectoryError:
        raise InputError(f"{directory} holds no {_REPORT}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {directory / _REPORT}: {error.strerror}.") from None


def _open_published_index(directory: Path, report_fd: int) -> Index:
    fingerprint = compute_fingerprint(report_fd)
    # With `immutable`, SQLite takes no lock, so the directory may be read-only.
    uri = f"{(directory / INDEX_FILE).as_uri()}?mode=ro&immutable=1"
    database = sqlite3.connect(uri, uri=True, check_same_thread=False)
    try:
        index = Index(database)
        if index.fingerprint != fingerprint:
            raise ReportMismatchError("it belongs to another report")
    except BaseException:
        database.close()
        raise
    return index


def _build_temporary_index(directory: Path, report_fd: int, index_error: str) -> Index:
    """Index the whole report. A reader never writes to `directory`, which may be in use."""
    _reject_newer_format(directory)
    writer = IndexWriter(None, Options.size)
    histories, row_count, corrupt_count = _read_histories(directory), 0, 0
    with open(report_fd, "rb", closefd=False) as lines:
        for line in lines:
            try:
                row = _decode_row(line)
                writer.add_row(row, list(map(_decode_change, histories.get(row.seed, ()))), line)
                row_count += 1
            except ValueError:
                writer.skip_line(line)
                corrupt_count += 1
    if corrupt_count and not row_count:
        writer.close()
        raise InputError(f"{directory / _REPORT} is corrupt, or is not a report of this release.")
    writer.commit_index(compute_fingerprint(report_fd))
    logger.warning(
        "%s cannot be used (%s), so the whole report was read. The next run writes a new index.%s",
        directory / INDEX_FILE,
        index_error,
        f" Corrupt lines left out: {corrupt_count:,}." if corrupt_count else "",
    )
    return Index(writer.database)


def _reject_newer_format(directory: Path) -> None:
    try:
        summary = msgspec.json.decode((directory / "summary.json").read_bytes())
        is_newer = summary["row_format"] > ROW_FORMAT
    except OSError, ValueError, LookupError, TypeError:  # A copy need not have the summary.
        return
    if is_newer:
        raise InputError(f"{directory} was written by a newer release of faviconcrawl. Upgrade.")


def _read_histories(directory: Path) -> dict[str, list[bytes]]:
    """Return the lines of history.jsonl by seed. Row format 1 has no such file."""
    decode = msgspec.json.Decoder(HistoryLine).decode
    histories: dict[str, list[bytes]] = {}
    with suppress(FileNotFoundError), (directory / "history.jsonl").open("rb") as lines:
        for line in lines:
            with suppress(ValueError):
                histories.setdefault(decode(line).seed, []).append(line)
    return histories
