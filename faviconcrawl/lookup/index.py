"""lookup.sqlite: each site's line offset in report.jsonl, its icon hashes, and its history.

The file is immutable. It stores the report's fingerprint and a checksum of each line, so that a
lookup cannot return another run's row.
"""

import os
import sqlite3
import struct
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from isal.isal_zlib import crc32
from msgspec import json

from faviconcrawl.core import urls
from faviconcrawl.core.rows import CandidateResult, Icon, IconChange, Row
from faviconcrawl.core.sanitize import sanitize_change
from faviconcrawl.lookup.matching import ROLE_SEED, list_row_keys, score_spelling
from faviconcrawl.storage.migrations import is_format_1_icon

INDEX_FILE = "lookup.sqlite"
INDEX_FORMAT = 1
HASH_RECORD = struct.Struct("<QQII")  # A hash, then the LineLocation of its row.

_SCHEMA = f"""
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    PRAGMA user_version = {INDEX_FORMAT};
    CREATE TABLE about (fingerprint TEXT, wanted_size INT, deepest INT);
    CREATE TABLE run (name TEXT);  -- absent before row format 3
    CREATE TABLE keys (
        key TEXT,
        role INT,
        seed TEXT,  -- in the role SEED, how the seed is spelt, if not as the key; else empty
        has_icon INT, start INT, length INT, checksum INT,
        PRIMARY KEY (key, role, seed)
    ) WITHOUT ROWID;
    CREATE TABLE hashes (records BLOB);
    CREATE TABLE unhashed (path TEXT, start INT, length INT, checksum INT);
    CREATE TABLE history (start INTEGER PRIMARY KEY, changes BLOB);
    CREATE TEMP TABLE unsorted AS SELECT * FROM keys;
"""
_VALUES_PER_INSERT = 896  # SQLite before 3.32 binds at most 999, and a row adds up to 28.
_HASH_BYTES_PER_INSERT = 1024 * 1024
_SAMPLE_COUNT, _SAMPLE_BYTES = 16, 4096
_decode_history = json.Decoder(list[IconChange]).decode


class LineLocation(NamedTuple):
    """A line of report.jsonl."""

    start: int
    length: int
    checksum: int


class IndexEntry(NamedTuple):
    role: int
    seed: str
    has_icon: bool
    location: LineLocation

    def score_match(self, url: str) -> tuple[object, ...]:
        return score_spelling(url, self.seed), self.has_icon, -self.location.start


def compute_fingerprint(report_fd: int) -> str:
    """Identify a report by its size and samples, which a copy preserves, unlike timestamps."""
    size, checksum = os.fstat(report_fd).st_size, 0
    for sample in range(_SAMPLE_COUNT + 1):
        start = max(0, size - _SAMPLE_BYTES) * sample // _SAMPLE_COUNT
        checksum = crc32(os.pread(report_fd, _SAMPLE_BYTES, start), checksum)
    return f"{size:x}-{checksum:08x}"


def list_comparable_icons(row: Row) -> list[Icon | CandidateResult]:
    """Return the icons of `row` that a similarity search compares, the best first."""
    icons: list[Icon | CandidateResult] = []
    if row.icon and row.icon.source != "letter":
        icons.append(row.icon)
    if row.dark_icon:
        icons.append(row.dark_icon)
    # The best candidate usually duplicates `row.icon`. A social card is not an icon.
    best_sha256 = row.icon.sha256 if row.icon else None
    for candidate in row.candidates:
        if candidate.format and candidate.sha256 != best_sha256 and candidate.source != "social":
            icons.append(candidate)
    return icons


def parse_hash(phash: str | None, sha256: str | None) -> int:
    """Return `phash` as an integer, or a prefix of `sha256` so that exact copies still match."""
    return int(phash or (sha256 or "0")[:16], 16)


class IndexWriter:
    """Indexes a report's lines in order. If `path` is None, the index is deleted on closing."""

    def __init__(self, path: Path | None, target_size: int) -> None:
        if path:
            path.unlink(missing_ok=True)
        self.database = sqlite3.connect(path or "", check_same_thread=False)
        self.database.executescript(_SCHEMA)
        self._target_size = target_size
        self._offset = self._max_path_depth = 0
        self._key_values: list[str | int] = []  # The flattened rows of the table `unsorted`.
        self._hashes = bytearray()

    def add_row(self, row: Row, history: Sequence[IconChange], line: bytes) -> None:
        start, length, checksum = self._offset, len(line), crc32(line)
        self._offset += length
        has_icon = int(row.icon is not None)
        for key, role in list_row_keys(row):
            has_other_spelling = role == ROLE_SEED and row.seed != key
            seed = urls.normalize_site_key(row.seed) if has_other_spelling else ""
            self._key_values += (key, role, seed, has_icon, start, length, checksum)
            if "/" in key:
                self._max_path_depth = max(self._max_path_depth, key.count("/"))
        for icon in list_comparable_icons(row):
            if is_format_1_icon(icon):
                entry = (icon.path, start, length, checksum)
                self.database.execute("INSERT INTO unhashed VALUES (?, ?, ?, ?)", entry)
            else:
                value = parse_hash(icon.phash, icon.sha256)
                self._hashes += HASH_RECORD.pack(value, start, length, checksum)
        if history:
            changes = json.encode(history)
            self.database.execute("INSERT INTO history VALUES (?, ?)", (start, changes))
        if len(self._key_values) >= _VALUES_PER_INSERT:
            self._insert_keys()
        if len(self._hashes) >= _HASH_BYTES_PER_INSERT:
            self._insert_hashes()

    def skip_line(self, line: bytes) -> None:
        self._offset += len(line)

    def finish_index(self, report: Path, run_name: str) -> None:
        """Commit the index of `report`, which must contain every added line."""
        self.database.execute("INSERT INTO run VALUES (?)", (run_name,))
        with report.open("rb") as file:
            self.commit_index(compute_fingerprint(file.fileno()))

    def commit_index(self, fingerprint: str) -> None:
        self._insert_keys()
        self._insert_hashes()
        # Among rows with the same primary key, keep the first that has an icon.
        self.database.execute(
            """INSERT OR IGNORE INTO keys SELECT * FROM unsorted
               ORDER BY key, role, seed, has_icon DESC, start"""
        )
        metadata = (fingerprint, self._target_size, self._max_path_depth)
        self.database.execute("INSERT INTO about VALUES (?, ?, ?)", metadata)
        self.database.commit()

    def close(self) -> None:
        self.database.close()

    def _insert_keys(self) -> None:
        # One statement for many rows binds about twice as fast as `executemany`.
        if self._key_values:
            values = ",".join(["(?,?,?,?,?,?,?)"] * (len(self._key_values) // 7))
            self.database.execute(f"INSERT INTO unsorted VALUES {values}", self._key_values)
            self._key_values.clear()

    def _insert_hashes(self) -> None:
        self.database.execute("INSERT INTO hashes VALUES (?)", (self._hashes,))
        self._hashes = bytearray()


class Index:
    """A thread-safe reader. Any method raises `sqlite3.DatabaseError` if the file is corrupt."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._lock = database, threading.Lock()
        metadata = self._fetch_rows("SELECT * FROM about")
        if not metadata or self._fetch_rows("PRAGMA user_version") != [(INDEX_FORMAT,)]:
            raise sqlite3.DatabaseError(f"its format is not {INDEX_FORMAT}")
        self.fingerprint: str = metadata[0][0]
        self.target_size: int = metadata[0][1]  # FAVICON_SIZE, which explains candidates' outcomes.
        self.max_path_depth: int = metadata[0][2]  # The segment count of the deepest seed's path.
        has_run = self._fetch_rows("SELECT 1 FROM sqlite_master WHERE name = 'run'")
        names = self._fetch_rows("SELECT name FROM run") if has_run else []
        # None if rows may need upgrading.
        self.run_name: str | None = names[0][0] if names else None

    def get_entries(self, key: str) -> list[IndexEntry]:
        query = "SELECT role, seed, has_icon, start, length, checksum FROM keys WHERE key = ?"
        return [
            IndexEntry(role, seed or key, has_icon, LineLocation(*location))
            for role, seed, has_icon, *location in self._fetch_rows(query, key)
        ]

    def get_history(self, location: LineLocation) -> list[IconChange]:
        rows = self._fetch_rows("SELECT changes FROM history WHERE start = ?", location.start)
        changes = _decode_history(rows[0][0]) if rows else []
        return changes if self.run_name else list(map(sanitize_change, changes))

    def iter_hash_blocks(self) -> Iterator[bytes]:
        """Yield arrays of HASH_RECORD. One query per array lets lookups proceed in between."""
        for (rowid,) in self._fetch_rows("SELECT rowid FROM hashes"):
            yield self._fetch_rows("SELECT records FROM hashes WHERE rowid = ?", rowid)[0][0]

    def list_unhashed_icons(self) -> list[tuple[str, LineLocation]]:
        """Return the path of each icon in row format 1, and the location of its row."""
        rows = self._fetch_rows("SELECT * FROM unhashed")
        return [(path, LineLocation(*location)) for path, *location in rows]

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _fetch_rows(self, query: str, *parameters: object) -> list[Any]:
        with self._lock:
            return self._database.execute(query, parameters).fetchall()
