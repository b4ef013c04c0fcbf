"""The sites that wait until later in the run. They are on disk, so that memory stays flat."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct, msgpack

from faviconcrawl.core.errors import CrawlError
from faviconcrawl.crawl.messages import DeferReason
from faviconcrawl.items import SiteItem
from faviconcrawl.seeds.seed_list import Entry


class QueuedSite(Struct, frozen=True):
    """A site, and what has happened to it so far in this run."""

    entry: Entry
    reason: DeferReason | None = None  # why it was last deferred
    key: str = ""  # the limiter's key for which it waits, if any
    requeue_count: int = 0
    first_item: SiteItem | None = None  # set for a second visit
    was_silent: bool = False  # No server responded to the first visit.


_decode_site = msgpack.Decoder(QueuedSite).decode


class DelayedQueue:
    """It need not survive a crash: these sites have no observation, so a resume visits them."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()  # by key, without zeros
        self._connection = sqlite3.connect("", isolation_level=None)
        self._connection.executescript(
            """PRAGMA journal_mode = OFF;
               CREATE TABLE sites (key TEXT, ready_at REAL, site BLOB);
               CREATE INDEX by_time ON sites (key, ready_at)"""
        )

    def push_site(self, site: QueuedSite, ready_at: float) -> None:
        with _convert_errors():
            values = site.key, ready_at, msgpack.encode(site)
            self._connection.execute("INSERT INTO sites VALUES (?, ?, ?)", values)
        self.counts[site.key] += 1

    def pop_site(self, key: str, now: float) -> QueuedSite | None:
        """Remove and return the earliest site of `key` that is ready at `now`."""
        query = "SELECT rowid, site FROM sites WHERE key = ? AND ready_at <= ? ORDER BY ready_at"
        with _convert_errors():
            found = self._connection.execute(f"{query} LIMIT 1", (key, now)).fetchone()
            if found is None:
                return None
            self._connection.execute("DELETE FROM sites WHERE rowid = ?", (found[0],))
        self.counts[key] -= 1
        if not self.counts[key]:
            del self.counts[key]
        return _decode_site(found[1])

    def close(self) -> None:
        self._connection.close()


@contextmanager
def _convert_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        message = f"Deferred sites cannot be kept in the temporary directory: {error}."
        raise CrawlError(message) from None
