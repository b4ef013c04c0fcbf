"""Finding the previous run's database, or rebuilding it from the published reports."""

import logging
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from faviconcrawl.core.records import Rules
from faviconcrawl.core.rows import IconChange, Row, format_timestamp
from faviconcrawl.core.urls import normalize_site_key
from faviconcrawl.core.visits import VisitState
from faviconcrawl.storage import migrations
from faviconcrawl.storage.database import RunDatabase
from faviconcrawl.storage.directory import DAMAGED_DIRECTORY, OutputDirectory
from faviconcrawl.storage.history import History
from faviconcrawl.storage.sealing import is_sealed
from faviconcrawl.storage.state import (
    DATABASE_FORMAT,
    STATE_FILE,
    DamagedError,
    RunInfo,
    State,
    check_timestamps,
)

logger = logging.getLogger(__name__)


class HistoryLine(IconChange, frozen=True):
    seed: str


class _Summary(msgspec.Struct):
    """The part of summary.json that the next run compares itself with."""

    started_at: str
    finished_at: str
    seconds: float
    rows: int
    icons: int
    status: dict[str, int]
    run: int = 0

    def __post_init__(self) -> None:
        check_timestamps(self.started_at)


def fetch_database(
    directory: OutputDirectory, run: RunInfo, scratch: Path, *, origins_only: bool = False
) -> Path:
    """Return a published run's database: local, intact and in today's format."""
    path = directory.root / run.path
    if not is_sealed(path):
        with suppress(FileNotFoundError):
            path = directory.store.fetch_file(run.path, scratch / path.name)
        has_digest = run.database_format > 1
        if not (is_sealed(path) if has_digest else path.exists()):
            raise DamagedError("it is missing, or does not match its digest")
    path = migrations.migrate_database(path, run, scratch, origins_only=origins_only)
    with closing(RunDatabase(path, read_only=True)) as database:
        database.check_schema()
    return path


def load_previous_database(directory: OutputDirectory, *, origins_only: bool) -> Path | None:
    """Return the database of `directory.state.published`. The directory must be locked."""
    state, store, scratch = directory.state, directory.store, directory.scratch
    if state.published:
        with suppress(DamagedError):
            return fetch_database(directory, state.published, scratch, origins_only=origins_only)
    elif state.unfinished or not (
        directory.has_damaged_state or directory.list_databases() or store.has_file("report.jsonl")
    ):
        return None
    lost_path = state.published.path if state.published else STATE_FILE
    problem = "damaged" if store.has_file(lost_path) else "missing"
    kept_paths = {run.path for run in (state.unfinished, *state.retained) if run} - {lost_path}
    unusable = [path for path in directory.list_databases() if path not in kept_paths]
    unusable += [STATE_FILE] if directory.has_damaged_state else []
    for path in unusable:
        directory.quarantine_file(path)
    database = rebuild_database(directory, origins_only=origins_only)
    outcome = "It was rebuilt from the published report"
    if database is None:
        outcome = "There is no report to rebuild it from, so this run starts without a past"
    note = f" What could not be used is in {DAMAGED_DIRECTORY}/." if unusable else ""
    logger.warning("%s in %s is %s. %s.%s", lost_path, directory.location, problem, outcome, note)
    return database


def has_shown_reports(directory: OutputDirectory, unfinished: RunInfo) -> bool:
    """Return whether a run of an earlier format crashed after it made its reports visible."""
    if unfinished.database_format == DATABASE_FORMAT:  # `State.incoming` records that.
        return False
    summary, published = _read_summary(directory), directory.state.published
    if not (summary and summary["started_at"] == unfinished.started_at):
        return False
    # Both runs may have started in the same second.
    return not (published and summary.items() <= (published.summary or {}).items())


def rebuild_database(directory: OutputDirectory, *, origins_only: bool) -> Path | None:
    """Make the visible reports the published run.

    Only validators, miss counts, the baseline and the records of unlisted sites are lost.
    """
    state = directory.state
    unfinished = None if state.is_delivering else state.unfinished
    if not directory.store.has_file("report.jsonl"):
        directory.save_state(State(unfinished=unfinished))
        return None
    summary, known_run = _read_summary(directory), unfinished or state.published
    run = RunInfo(
        sequence=state.published.sequence if state.published else summary["run"] if summary else 0,
        started_at=summary["started_at"] if summary else format_timestamp(),
        settings_digest="",
        rules=Rules(0, 0),
        shard_count=known_run.shard_count if known_run else None,
        summary=summary,
    )
    upgrader = migrations.RowUpgrader(origins_only)  # Any release may have written the reports.
    with closing(RunDatabase.create(directory.scratch / "rebuilt.sqlite")) as database:
        for position, row in enumerate(_iter_lines(directory, "report.jsonl", Row)):
            is_own = row.icon is not None and row.icon.shared_by is not None
            record = migrations.infer_record(row, VisitState(tier=0 if is_own else None))
            site = normalize_site_key(row.seed)
            upgrader.add_record(database, site, position, record, is_visited=False)
            entry = position, upgrader.upgrade_seed(row.seed), row.rank, upgrader.upgrade_site(site)
            database.execute("INSERT INTO entries VALUES (?, ?, ?, ?)", entry)
        history = History(database)
        for line in _iter_lines(directory, "history.jsonl", HistoryLine):
            upgrader.add_change(history, line.seed, line, False)
        for gallery in directory.store.list_children("gallery"):
            database.add_paths("gallery", directory.store.list_children(gallery))
        database.seal_run(run)
    path = database.path.rename(directory.root / run.path)
    directory.store.persist_files([run.path])
    directory.save_state(replace(state, published=run, unfinished=unfinished))
    return path


def _read_summary(directory: OutputDirectory) -> dict[str, Any] | None:
    with suppress(ValueError):
        data = directory.store.read_file("summary.json") or b""
        return msgspec.structs.asdict(msgspec.json.decode(data, type=_Summary))
    return None


def _iter_lines[T](directory: OutputDirectory, name: str, line_type: type[T]) -> Iterator[T]:
    """A damaged line is skipped."""
    decode = msgspec.json.Decoder(line_type).decode
    with suppress(FileNotFoundError), directory.store.open_file(name) as lines:
        for line in lines:
            with suppress(ValueError):
                yield decode(line)
