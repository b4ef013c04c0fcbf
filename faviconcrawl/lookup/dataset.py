"""`faviconcrawl.Dataset`. docs/library.md describes it."""

import logging
import math
import os
import sqlite3
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import msgspec

from faviconcrawl.core.errors import InputError
from faviconcrawl.core.remote import is_url
from faviconcrawl.core.rows import IconChange
from faviconcrawl.lookup import results
from faviconcrawl.lookup.results import Result
from faviconcrawl.lookup.snapshot import ReportMismatchError, Snapshot, get_signature, open_snapshot
from faviconcrawl.storage.file_store import FileStore

# Lazy, because a lookup does not need numpy.
lazy from faviconcrawl.lookup.similarity import SimilaritySearch, SimilarSite

logger = logging.getLogger(__name__)

_CORRUPTION_ERRORS = (sqlite3.DatabaseError, msgspec.DecodeError, ReportMismatchError)
_RELOAD_WAIT_SECONDS = 0.25
_RELOAD_RETRY_SECONDS = 30


class Dataset:
    """A thread-safe reader of a crawl's output directory, which reloads after each new run."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        if is_url(location := os.fspath(directory)):
            raise InputError(
                f"Lookups need a local directory, not {location}. Copy the dataset here; "
                "state/ may be omitted."
            )
        self.directory = Path(location).expanduser().absolute()
        self.store = FileStore(self.directory)
        self._snapshot: Snapshot | None = open_snapshot(self.store)
        self._signature, self._retry_at = self._snapshot.signature, math.inf
        self._reload_lock = threading.Lock()

    def __repr__(self) -> str:
        return f"Dataset({str(self.directory)!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._reload_lock:
            self._snapshot = None

    @property
    def version(self) -> str:
        """An identifier of the published run, which is equal for copies of that run."""
        index = self._get_snapshot().index
        return f"{index.run_name}-{index.fingerprint}" if index.run_name else index.fingerprint

    def lookup(self, url: str) -> Result | None:
        """Return the row that matches a URL or host, with the type of match."""
        return self._query_snapshot(lambda snapshot: snapshot.find_result(url))

    def png(self, url: str | Result, size: int = 32, theme: str | None = None) -> bytes:
        """Return a square PNG for a URL or a result of `lookup`: the icon, or else a letter."""
        results.validate_png_options(size, theme)
        result = url if isinstance(url, Result) else self.lookup(url)
        if result and (png := results.render_result(result, size, theme, self.store.read_file)):
            return png
        return results.render_letter((result.url or result.seed) if result else str(url), size)

    def history(self, url: str) -> list[IconChange]:
        """Return the changes of the site's icon within FAVICON_HISTORY_DAYS, oldest first."""
        return self._query_snapshot(lambda snapshot: snapshot.find_history(url))

    def show(self, url: str) -> dict[str, Any] | None:
        """Return the site's row with `match` and `history`, and with `why` in each candidate."""

        def describe_site(snapshot: Snapshot) -> dict[str, Any] | None:
            if (result := snapshot.find_result(url)) is None:
                return None
            return result.to_dict() | {
                "candidates": result.explain_candidates(snapshot.index.target_size),
                "match": result.match,
                "history": msgspec.to_builtins(snapshot.find_history(url)),
            }

        return self._query_snapshot(describe_site)

    def similar(
        self, icon: str | bytes | os.PathLike[str], max_distance: int | None = None
    ) -> list[SimilarSite]:
        """Return the sites whose icon is similar to a site's icon or an image, nearest first.

        A `str` is always a URL, so that untrusted input can never name a file.
        """

        def search_snapshot(snapshot: Snapshot) -> list[SimilarSite]:
            search = SimilaritySearch(snapshot, max_distance)
            return search.find_by_url(icon) if isinstance(icon, str) else search.find_by_file(icon)

        return self._query_snapshot(search_snapshot)

    def _query_snapshot[T](self, query: Callable[[Snapshot], T]) -> T:
        """Run `query`. If it detects corruption, rebuild the index and retry once."""
        snapshot = self._get_snapshot()
        try:
            return query(snapshot)
        except _CORRUPTION_ERRORS as error:
            with self._reload_lock:
                if self._snapshot is snapshot:
                    self._snapshot = Snapshot(self.store, index_error=str(error))
        try:
            return query(self._get_snapshot())
        except _CORRUPTION_ERRORS as error:
            raise InputError(f"Cannot read {self.directory}: {error}.") from None

    def _get_snapshot(self) -> Snapshot:
        try:
            signature = get_signature(f"{self.directory}/report.jsonl")
        except OSError:  # The directory is being replaced, and the open snapshot is still valid.
            signature = self._signature
        needs_reload = signature != self._signature or time.monotonic() > self._retry_at
        if needs_reload and self._reload_lock.acquire(blocking=False):
            self._signature, self._retry_at = signature, math.inf
            # A run without an index is slow to open, so the previous one serves queries meanwhile.
            loader = threading.Thread(target=self._reload_snapshot, daemon=True)
            loader.start()
            loader.join(_RELOAD_WAIT_SECONDS)
        if (snapshot := self._snapshot) is None:
            raise ValueError("The dataset is closed.")
        return snapshot

    def _reload_snapshot(self) -> None:
        try:
            if self._snapshot:
                self._snapshot = open_snapshot(self.store)
        except (InputError, OSError, sqlite3.Error) as error:
            logger.warning("Reloading failed, so the previous run stays in use. %s", error)
            self._retry_at = time.monotonic() + _RELOAD_RETRY_SECONDS
        finally:
            self._reload_lock.release()
