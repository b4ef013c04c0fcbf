"""An output directory: its lock, its state, and the order in which a run becomes visible."""

import fcntl
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import batched
from pathlib import Path
from typing import IO

import msgspec
from isal.isal_zlib import crc32
from msgspec.structs import replace

from faviconcrawl.core.errors import DirectoryLockedError, InputError
from faviconcrawl.core.limits import MIB
from faviconcrawl.storage.file_store import SCRATCH_DIRECTORY, open_store
from faviconcrawl.storage.icon_store import JOURNAL_FILE
from faviconcrawl.storage.migrations import parse_state
from faviconcrawl.storage.state import DATABASE_PATH, STATE_FILE, DamagedError, RunInfo, State

# In the order of publishing. report.jsonl is the commit, and the summary can signal the end.
REPORTS = (
    "lookup.sqlite",
    "report.jsonl",
    "report.csv",
    "changes.jsonl",
    "history.jsonl",
    "index.html",
    "summary.json",
)
DAMAGED_DIRECTORY = "state/damaged"

_GARBAGE_FILE = "state/garbage.log"
_OUR_PATH = re.compile(r"(icons|png/\d+)/\w\w/\w{64}[a-z-]*\.\w{3,4}|gallery/[\w-]+/[\w-]+\.js")
_REMOVAL_BATCH_SIZE = 512
_SQLITE_LOG_SUFFIXES = ("-wal", "-shm", "-journal")


class OutputDirectory:
    """Creating one only reads. `acquire_lock` must come before any change."""

    def __init__(self, location: str) -> None:
        self.location, self.store = location, open_store(location)
        self.root = self.store.root
        self.scratch, self._journal = self.root / SCRATCH_DIRECTORY, self.root / JOURNAL_FILE
        self._lock: IO[bytes] | None = None
        self.has_damaged_state = False
        self.state = self._read_state()

    def acquire_lock(self) -> None:
        if self.state == State():
            self._reject_foreign_reports()
        (self.root / "state").mkdir(parents=True, exist_ok=True)
        self._lock = (self.root / "state/lock").open("ab")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.release_lock()
            raise DirectoryLockedError(f"{self.location} is in use by another run.") from None
        self.state = self._read_state()
        self.clear_scratch()
        self.scratch.mkdir(exist_ok=True)
        self.store.build_inventory()

    def release_lock(self) -> None:
        if self._lock:
            self._lock.close()

    def list_databases(self) -> list[str]:
        """Return the path of every run database, whether the state names it or not."""
        return list(filter(DATABASE_PATH.fullmatch, self.store.list_children("state")))

    def quarantine_file(self, path: str) -> None:
        """Move a damaged file of state/, with any write-ahead log, to `DAMAGED_DIRECTORY`."""
        name = path.removeprefix("state/")
        for store in (self.store, self.store.local):
            for suffix in ("", *_SQLITE_LOG_SUFFIXES):
                if store.has_file(path + suffix):
                    target = f"{DAMAGED_DIRECTORY}/{time.time_ns()}-{name}{suffix}"
                    store.move_file(path + suffix, target)

    def start_run(self, run: RunInfo, database: Path) -> None:
        """Make `run` the unfinished one, with the closed file `database` as its database."""
        if database != (target := self.root / run.path):
            # Out of reach of `save_state`, which removes every database that it does not name.
            database = database.replace(self.scratch / "starting.sqlite")
            # SQLite would replay the log of a database that this one replaces.
            self.store.local.remove_files([run.path + suffix for suffix in _SQLITE_LOG_SUFFIXES])
        self.set_unfinished(run)  # First, because a database that nothing names looks like damage.
        database.replace(target)

    def set_unfinished(self, run: RunInfo | None) -> None:
        self.save_state(replace(self.state, unfinished=run))

    def get_journal_size(self) -> int:
        return self._journal.stat().st_size if self._journal.exists() else 0

    def iter_journal(self, offset: int = 0) -> Iterator[str]:
        """Yield the paths written since the last clean-up, or since the journal had that size."""
        with suppress(FileNotFoundError), self._journal.open(errors="replace") as lines:
            lines.seek(offset)
            yield from filter(_OUR_PATH.fullmatch, map(str.strip, lines))

    def save_garbage(self, paths: Iterable[str]) -> None:
        """List the files that the next `remove_garbage` removes, even after a crash."""
        self._replace_file(_GARBAGE_FILE, (f"{path}\n".encode() for path in paths))

    def remove_garbage(self) -> None:
        """The journal goes too, because its files are now either published or removed."""
        with suppress(FileNotFoundError), self.store.open_file(_GARBAGE_FILE) as lines:
            self.remove_files(line.decode(errors="replace").strip() for line in lines)
        self.store.remove_files([_GARBAGE_FILE])
        self._journal.unlink(missing_ok=True)

    def clear_scratch(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)

    def show_reports(self, incoming: State) -> None:
        """Replace the reports with those in `scratch`, after every file that they name is safe."""
        self.store.persist_files(self.iter_journal())
        stored_paths = {run.path for run in self.state.list_runs()}
        self.save_state(replace(self.state, incoming=incoming))
        self.store.persist_files({run.path for run in incoming.list_runs()} - stored_paths)
        self.store.replace_files(self.scratch, REPORTS)

    def read_visible_state(self) -> State:
        """Return the state to which report.jsonl belongs. Two differ only after a crash."""
        published, incoming = self.state.published, self.state.incoming
        if incoming is None or incoming.published is None:
            return self.state
        checksum = incoming.published.report_checksum
        if published and published.report_checksum == checksum:
            return self.state
        actual = 0
        with suppress(FileNotFoundError), self.store.open_file("report.jsonl") as report:
            while block := report.read(MIB):
                actual = crc32(block, actual)
            return incoming if actual == checksum else self.state
        return self.state

    def remove_files(self, paths: Iterable[str]) -> None:
        for batch in batched(filter(_OUR_PATH.fullmatch, paths), _REMOVAL_BATCH_SIZE, strict=False):
            self.store.remove_files(batch)

    def save_state(self, state: State) -> None:
        """Write the state, and then remove the databases that it no longer names."""
        # Machines that share a bucket share no lock.
        if self._read_state().published not in (None, self.state.published):
            raise DirectoryLockedError(f"Another run has published to {self.location} meanwhile.")
        self._replace_file(STATE_FILE, [msgspec.json.format(msgspec.json.encode(state))])
        replaced, self.state = self.state, state
        named = state.collect_database_paths()
        self.store.remove_files(list(replaced.collect_database_paths() - named))
        databases = filter(DATABASE_PATH.match, self.store.local.list_children("state"))
        self.store.local.remove_files(
            [path for path in databases if not path.startswith((*named,))]
        )

    def _replace_file(self, path: str, chunks: Iterable[bytes]) -> None:
        draft = self.scratch / path
        draft.parent.mkdir(exist_ok=True)
        with draft.open("wb") as file:
            file.writelines(chunks)
        self.store.replace_files(self.scratch, [path])

    def _read_state(self) -> State:
        """A damaged state reads as an empty one, from which the next run recovers."""
        self.has_damaged_state, data = False, self.store.read_file(STATE_FILE)
        try:
            return State() if data is None else parse_state(data, self.location)
        except DamagedError:
            self.has_damaged_state = True
            return State()

    def _reject_foreign_reports(self) -> None:
        names = [name for name in REPORTS if self.store.has_file(name)]
        has_our_summary = b'"row_format"' in (self.store.read_file("summary.json") or b"")
        if not names or has_our_summary or self.list_databases():
            return
        if "report.jsonl" in names:
            with self.store.open_file("report.jsonl") as report:
                if re.match(rb'\{"seed":".*"candidates":\[', report.readline(1024 * 1024)):
                    return
        raise InputError(
            f"{self.location} holds a {names[0]} that faviconcrawl did not write. "
            "Move it, or use another output directory."
        )
