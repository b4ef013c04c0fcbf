"""Which earlier runs a new run retains, and which files it removes."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from faviconcrawl.storage.database import RunDatabase
from faviconcrawl.storage.directory import OutputDirectory
from faviconcrawl.storage.recovery import fetch_database
from faviconcrawl.storage.state import DATABASE_FORMAT, DamagedError, RunInfo, generate_run_name

type SiteFilter = Callable[[str], bool]

_MAX_PATHS_IN_MEMORY = 50_000
_TABLES_WITH_SITES = ("entries", "sites", "removed", "history", "retired", "missing", "repeats")
# The columns that name the files which a run needs, or which a run that it retains needs.
_PATH_COLUMNS = {"gallery": "path", "sites": "paths", "history": "paths", "retired": "paths"}
_CREATE_CANDIDATES = "CREATE TEMP TABLE candidates (path PRIMARY KEY) WITHOUT ROWID"


class Retention:
    """For the run in `database`, which is about to be published. Its history must be complete.

    `previous_path` is the published run's database, in today's format.
    """

    def __init__(
        self,
        directory: OutputDirectory,
        database: RunDatabase,
        previous_path: Path | None,
        is_forgotten: SiteFilter | None,
    ) -> None:
        self._directory, self._database = directory, database
        self._previous_path, self._is_forgotten = previous_path, is_forgotten
        database.execute(_CREATE_CANDIDATES)

    def retain_runs(self, count: int) -> list[RunInfo]:
        """Return up to `count` earlier runs, fill the table `retired`, and list the garbage."""
        state, database = self._directory.state, self._database
        previous_sequence = state.published.sequence if state.published else 0
        ancestors = [run for run in state.list_runs() if run.sequence <= previous_sequence]
        retained = list(filter(None, map(self._remove_forgotten_sites, ancestors[:count])))
        for run in state.retained:
            if run.sequence > previous_sequence:  # It was rolled back.
                self._mark_files_of_run(run)
        oldest_sequence = retained[-1].sequence if retained else previous_sequence + 1
        self._record_retired_files(previous_sequence, oldest_sequence)
        garbage = _find_garbage(database, self._directory.iter_journal(), "main")
        # The galleries name every site. A rollback writes its gallery again.
        query = "SELECT paths FROM main.retired WHERE site IS NULL AND ?"
        galleries = database.query_paths(query, bool(self._is_forgotten))
        self._directory.save_garbage(chain(garbage, galleries))
        return retained

    def _record_retired_files(self, previous_sequence: int, oldest_sequence: int) -> None:
        execute = self._database.execute
        execute("INSERT INTO main.retired SELECT * FROM previous.retired")
        self._expire_files(f"sequence < {oldest_sequence}")
        # These stay even if their run is not retained, so that its readers have time to finish.
        execute(
            f"""INSERT INTO main.retired SELECT site, {previous_sequence}, p.paths
                FROM previous.sites p LEFT JOIN main.sites s USING (site)
                WHERE p.paths != '' AND p.paths IS NOT s.paths
                UNION ALL SELECT NULL, {previous_sequence}, path FROM previous.gallery"""
        )
        if self._is_forgotten:
            self._expire_files("is_forgotten(site)")

    def _expire_files(self, condition: str) -> None:
        database, rows = self._database, f"FROM main.retired WHERE {condition}"
        database.add_paths("temp.candidates", database.query_paths(f"SELECT paths {rows}"))
        database.execute(f"DELETE {rows}")

    def _mark_files_of_run(self, run: RunInfo) -> None:
        with suppress(DamagedError), closing(self._open_run(run)) as other:
            for table, column in _PATH_COLUMNS.items():
                paths = other.query_paths(f"SELECT {column} FROM {table}")
                self._database.add_paths("temp.candidates", paths)

    def _remove_forgotten_sites(self, run: RunInfo) -> RunInfo | None:
        """Return `run`, a copy without the forgotten sites, or None if it cannot be retained."""
        if self._is_forgotten is None:
            return run
        is_migrated = run.database_format < DATABASE_FORMAT
        try:
            with closing(self._open_run(run)) as source:
                source.define_forgotten_sites(self._is_forgotten)
                queries = (
                    f"SELECT 1 FROM {name} WHERE is_forgotten(site)" for name in _TABLES_WITH_SITES
                )
                if not (is_migrated or any(map(source.query_value, queries))):
                    return run
        except DamagedError:
            return None
        # A new file, so that the state stays valid until this run replaces it.
        copy = replace(run, file_name=generate_run_name(), database_format=DATABASE_FORMAT)
        draft = Path(shutil.copyfile(source.path, self._directory.scratch / "erased.sqlite"))
        with closing(RunDatabase(draft)) as database:
            database.define_forgotten_sites(self._is_forgotten)
            database.delete_sites("is_forgotten(site)")
            for table in _TABLES_WITH_SITES:
                database.execute(f"DELETE FROM {table} WHERE is_forgotten(site)")
            database.execute("DELETE FROM entries WHERE site NOT IN (SELECT site FROM sites)")
            database.execute("DELETE FROM about")
            database.erase_deleted_data()
            database.seal_run(copy)
        draft.replace(self._directory.root / copy.path)
        return copy

    def _open_run(self, run: RunInfo) -> RunDatabase:
        directory = self._directory
        path = self._previous_path if run is directory.state.published else None
        return RunDatabase(
            path or fetch_database(directory, run, directory.scratch), read_only=True
        )


def find_unused_files(database: RunDatabase, written_paths: Iterable[str]) -> Iterator[str]:
    """For a run that is discarded: yield those of its files that the previous run does not need."""
    database.execute(_CREATE_CANDIDATES)
    return _find_garbage(database, written_paths, "previous")


def _find_garbage(
    database: RunDatabase, written_paths: Iterable[str], source: str
) -> Iterator[str]:
    """Yield the files that were written or have expired, unless `source` names them."""
    database.add_paths("temp.candidates", written_paths)
    sample = set(database.query_paths("SELECT path FROM candidates LIMIT ?", _MAX_PATHS_IN_MEMORY))
    may_be_garbage = sample.__contains__ if len(sample) < _MAX_PATHS_IN_MEMORY else None
    for table, column in _PATH_COLUMNS.items():
        if database.query_value("SELECT 1 FROM candidates"):
            named = database.query_paths(f"SELECT {column} FROM {source}.{table}")
            query = "DELETE FROM candidates WHERE path = ?"
            database.connection.executemany(query, zip(filter(may_be_garbage, named)))
    return database.query_paths("SELECT path FROM candidates")
