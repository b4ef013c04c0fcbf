"""Writing a run's rows to local feeds exactly once, however often the run is resumed."""

import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec
from scrapy.settings import BaseSettings
from w3lib.url import file_uri_to_path

from faviconcrawl.core.errors import InputError
from faviconcrawl.core.remote import is_url
from faviconcrawl.storage.directory import OutputDirectory

_SAMPLE_BYTES = 1024


class _AppendMarker(msgspec.Struct):
    """What an unfinished run has appended to a feed. It is saved before the feed is touched."""

    run: str
    start: int  # the feed's size before the run added anything
    last_start: int  # its size before the latest write
    end: int  # its size once that write is complete
    sample: bytes  # the first bytes that the run added

    def matches_feed(self, feed: Path) -> bool:
        """It does not if the user has since replaced the feed, or added to it."""
        if not (feed.is_file() and self.last_start <= feed.stat().st_size <= self.end):
            return False
        with feed.open("rb") as file:
            file.seek(self.start)
            return self.sample.startswith(file.read(len(self.sample)))


class FeedFiles:
    """A resumed run exports all its rows again, so what it appended earlier is truncated first."""

    def __init__(self, directory: OutputDirectory, run: str) -> None:
        self._marker_directory, self._run = directory.root / "state/feeds", run
        state = directory.state
        self._published = state.published and not state.is_delivering and state.published.name
        self._should_write, self._has_all_rows = True, True  # for batches, which come mid-run

    def set_outcome(self, *, is_published: bool, is_limited: bool) -> None:
        """Record how the spider ended. After a CLOSESPIDER_* limit, feeds get the rows so far."""
        self._should_write, self._has_all_rows = is_published or is_limited, is_published

    def write_feed(self, feed: Path, rows: IO[bytes], mode: str) -> None:
        if not self._should_write:
            return
        feed.parent.mkdir(parents=True, exist_ok=True)
        is_regular = feed.is_file() or not feed.exists()  # it may be a pipe or a terminal
        if is_regular and mode != "wb":
            mode = self._prepare_append(feed, rows, mode)
        rows.seek(0)
        size = feed.stat().st_size if mode == "ab" and feed.is_file() else 0
        try:
            with feed.open(mode) as file:
                shutil.copyfileobj(rows, file)
                if is_regular:
                    file.flush()
                    os.fsync(file.fileno())
        except OSError:
            if size:  # A full disk must not leave half a row for the next run to append to.
                os.truncate(feed, size)
            raise

    def remove_markers(self) -> None:
        """The run is finished, so what it appended is final."""
        shutil.rmtree(self._marker_directory, ignore_errors=True)

    def _prepare_append(self, feed: Path, rows: IO[bytes], mode: str) -> str:
        feed_digest = hashlib.sha256(bytes(feed)).hexdigest()[:20]
        marker_file = self._marker_directory / f"{feed_digest}.json"
        previous = self._read_marker(marker_file, feed)
        if previous is None and mode == "xb" and feed.exists():
            raise FileExistsError(feed)
        if previous and self._has_all_rows:
            os.truncate(feed, previous.start)
        elif previous and feed.stat().st_size < previous.end:
            os.truncate(feed, previous.last_start)

        size = feed.stat().st_size if feed.exists() else 0
        end = size + rows.seek(0, os.SEEK_END)
        rows.seek(0)
        if previous and size > previous.start:
            marker = _AppendMarker(self._run, previous.start, size, end, previous.sample)
        else:
            marker = _AppendMarker(self._run, size, size, end, rows.read(_SAMPLE_BYTES))
        self._marker_directory.mkdir(exist_ok=True)
        with (draft := marker_file.with_suffix(".tmp")).open("wb") as file:
            file.write(msgspec.json.encode(marker))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(marker_file)
        return "ab"

    def _read_marker(self, marker_file: Path, feed: Path) -> _AppendMarker | None:
        with suppress(FileNotFoundError, msgspec.DecodeError):
            marker = msgspec.json.decode(marker_file.read_bytes(), type=_AppendMarker)
            is_final = marker.run == self._published and feed.stat().st_size >= marker.end
            if not is_final and marker.matches_feed(feed):
                return marker
        return None


def check_feeds(settings: BaseSettings) -> None:
    """Scrapy would find out at the end of the run, and exit with 0."""
    directory = settings["FEED_TEMPDIR"]
    if directory and not (Path(directory).is_dir() and os.access(directory, os.W_OK)):
        raise InputError(f"FEED_TEMPDIR={directory} is not a writable directory.")
    for uri in map(str, settings.getdict("FEEDS")):
        if uri.startswith("file:"):
            uri = file_uri_to_path(uri)
        elif is_url(uri) or uri.startswith("stdout:"):
            continue
        path = Path(uri).absolute()
        nearest = next(parent for parent in (path, *path.parents) if parent.exists())
        if nearest.is_dir() == (nearest == path) or not os.access(nearest, os.W_OK):
            raise InputError(f"Cannot write the feed {uri}.")
