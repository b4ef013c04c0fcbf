"""The results of `--fetch`, including misses, in a SQLite file of bounded size."""

import logging
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from faviconcrawl.core.errors import InputError
from faviconcrawl.core.records import Record
from faviconcrawl.lookup.results import Result, build_stored_result

logger = logging.getLogger(__name__)

_CACHE_FILE = "fetched.sqlite"
_SCHEMA = """
    PRAGMA auto_vacuum = FULL;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA wal_autocheckpoint = 32;
    PRAGMA journal_size_limit = 0;
    CREATE TABLE IF NOT EXISTS visits (key TEXT UNIQUE, visit BLOB);
"""
_USED_BYTES_QUERY = """SELECT (page_count - freelist_count) * page_size
                 FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
_DELETE_OLDEST_QUERY = "DELETE FROM visits WHERE rowid = (SELECT min(rowid) FROM visits)"


class CachedVisit(msgspec.Struct, frozen=True):
    record: Record
    files: dict[str, bytes]  # Keyed by the icon's SHA-256.
    expires: float  # A Unix timestamp.

    def to_result(self) -> Result:
        row = self.record.row.with_paths("best", lambda _: None)
        return build_stored_result(row, None, lambda icon: self.files[icon.sha256])


class DiskCache:
    """Safe across threads and processes. A full disk or a corrupt file only causes cache misses."""

    def __init__(self, directory: str | os.PathLike[str] | None, max_bytes: int) -> None:
        if not directory:
            cache_home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
            directory = Path(cache_home, "faviconcrawl/service")
        self._path = Path(directory).expanduser().absolute() / _CACHE_FILE
        self._max_bytes, self._lock = max_bytes, threading.Lock()
        self._last_error = ""
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._recreate_if_corrupt():
                self._open_database()
        except (OSError, sqlite3.Error) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise InputError(f"Cannot keep a cache in {directory}: {reason}.") from None

    def load_visit(self, key: str) -> CachedVisit | None:
        """Return the visit even if it has expired, because a stale icon is better than none."""
        entry = None
        with self._open_transaction():
            entry = self._db.execute("SELECT visit FROM visits WHERE key = ?", (key,)).fetchone()
        try:
            return msgspec.msgpack.decode(entry[0], type=CachedVisit) if entry else None
        except msgspec.DecodeError:  # Another release wrote it.
            return None

    def store_visit(self, key: str, visit: CachedVisit) -> None:
        data = msgspec.msgpack.encode(visit)
        if len(data) < self._max_bytes:
            with self._open_transaction():
                self._db.execute("INSERT OR REPLACE INTO visits VALUES (?, ?)", (key, data))
                self._evict_oldest()

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _open_database(self) -> None:
        self._path.touch(0o600)  # The file discloses which sites were requested.
        self._db = sqlite3.connect(self._path, check_same_thread=False)
        self._db.executescript(_SCHEMA)
        with self._db:
            self._evict_oldest()

    def _evict_oldest(self) -> None:
        while self._db.execute(_USED_BYTES_QUERY).fetchone()[0] > self._max_bytes:
            if not self._db.execute(_DELETE_OLDEST_QUERY).rowcount:
                return

    @contextmanager
    def _open_transaction(self) -> Iterator[None]:
        """Log and suppress errors, so that the caller continues as if the cache were empty."""
        with self._lock:
            try:
                with self._recreate_if_corrupt(), self._db:
                    yield
            except (OSError, sqlite3.Error) as error:
                if str(error) != self._last_error:
                    logger.warning("Cannot use the cache in %s: %s.", self._path.parent, error)
                self._last_error = str(error)

    @contextmanager
    def _recreate_if_corrupt(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError:  # I/O and lock errors are subclasses.
                raise
            self._db.close()
            for file in self._path.parent.glob(f"{_CACHE_FILE}*"):
                file.unlink(missing_ok=True)
            self._open_database()
