"""Starting or resuming a run in an output directory, and storing its observations."""

import hashlib
import logging
import secrets
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from faviconcrawl.core.errors import InputError
from faviconcrawl.core.interception import Interceptor
from faviconcrawl.core.options import Options
from faviconcrawl.core.records import Observation, Rules
from faviconcrawl.core.rows import Change, Row, format_timestamp
from faviconcrawl.core.run_clock import RunClock
from faviconcrawl.runs import counting, derivation, publishing, resuming
from faviconcrawl.runs.reconcile import RunStatistics
from faviconcrawl.seeds.overrides import Overrides
from faviconcrawl.seeds.patterns import SitePatterns
from faviconcrawl.seeds.seed_list import Entry, SeedList
from faviconcrawl.storage import recovery
from faviconcrawl.storage.database import RunDatabase
from faviconcrawl.storage.directory import OutputDirectory
from faviconcrawl.storage.file_store import convert_storage_errors
from faviconcrawl.storage.icon_store import IconStore, RowFile
from faviconcrawl.storage.state import DATABASE_FORMAT, RunInfo, State

logger = logging.getLogger(__name__)


class Run:
    """Holds the directory's lock until it is closed.

    With `shard_run`, it merges that run's `merged_runs`: it has their settings, and no resume.
    """

    def __init__(
        self,
        location: str,
        options: Options,
        seed_list: SeedList,
        *,
        shard_run: RunInfo | None = None,
    ) -> None:
        self.options, self._seed_list = options, seed_list
        self.only, self.overrides = seed_list.only, Overrides(options.overrides)
        self.previous: RunInfo | None = None
        self.previous_path: Path | None = None  # of its database, in today's format
        self.is_resumed = False
        self.is_published = False  # A crash came after that, so only its feeds are left to store.
        self.has_migrated_source = False  # whether it takes rows from an earlier format
        try:
            self.forgotten = SitePatterns(options.forget)
        except ValueError as error:
            raise InputError(f"FAVICON_FORGET is not valid. {error}") from None
        self.info = RunInfo(
            started_at=shard_run.started_at if shard_run else format_timestamp(),
            settings_digest=(shard_run or options).settings_digest,
            rules=shard_run.rules if shard_run else Rules.from_options(options),
            shard=seed_list.shard,
            cluster_run=seed_list.cluster_run,
            merged_runs=shard_run.merged_runs if shard_run else [],
            has_origins_only=seed_list.has_origins_only,
        )
        with convert_storage_errors(location, InputError), ExitStack() as resources:
            self.directory = OutputDirectory(location)
            resources.callback(self.directory.release_lock)
            self.icons = resources.enter_context(closing(IconStore(self.directory.store)))
            self.directory.acquire_lock()
            publishing.settle_publication(self.directory, self.icons)
            self._open_database(may_resume=shard_run is None)
            self._resources = resources.pop_all()
        self.start_times: list[str] = self.directory.state.start_times
        if self.previous and not self.start_times:  # It is of an earlier format, or was rebuilt.
            self.start_times = [self.previous.started_at]

    @cached_property
    def clock(self) -> RunClock:
        return RunClock.from_start_times(self.info.started_at, self.start_times)

    def _open_database(self, *, may_resume: bool) -> None:
        """The list is read in one transaction, so that a refusal or a crash changes nothing."""
        directory, options, origins_only = self.directory, self.options, self.info.has_origins_only
        previous = recovery.load_previous_database(directory, origins_only=origins_only)
        self.journal_offset, state = directory.get_journal_size(), directory.state
        unfinished = state.unfinished if may_resume and not state.is_delivering else None
        database = unfinished and resuming.open_unfinished_database(
            directory, unfinished, origins_only=origins_only
        )
        has_observations = database is not None
        with closing(database or RunDatabase.create(directory.scratch / "next.sqlite")) as database:
            self._attach_previous(database, previous)
            database.replace_entries(chain.from_iterable(self._seed_list.batches))
            self._identify_run(state)
            if (
                previous
                and self.previous
                and state.is_delivering
                and resuming.is_repeated_command(self.previous, self.info, options)
            ):
                self.info, self.is_resumed, self.is_published = self.previous, True, True
                self.database = RunDatabase(previous, read_only=True)
                self.database.attach_previous(None)
                return
            self._validate_list(database)
            mismatch = unfinished and resuming.explain_mismatch(
                unfinished, database, self.info, options
            )
            if mismatch:
                logger.warning("An unfinished run is replaced by a new one, because %s.", mismatch)
                database.delete_sites("1")
                database.execute("DELETE FROM main.repeats")
            elif unfinished:
                self._continue_run(unfinished)
            if unfinished:
                resuming.reset_to_observations(
                    database, self.icons, self.overrides, self.info.interceptor
                )
            database.commit()
            if mismatch:
                database.erase_deleted_data()
        is_abandoned = mismatch or not has_observations
        if unfinished and is_abandoned and recovery.has_shown_reports(directory, unfinished):
            previous = recovery.rebuild_database(directory, origins_only=origins_only)
        directory.start_run(self.info, database.path)
        self.database = RunDatabase(directory.root / self.info.path)
        self.database.keeps_merge_data = self.info.shard is not None
        self._attach_previous(self.database, previous)

    def _identify_run(self, state: State) -> None:
        """A rollback does not free a sequence number, so that a later run is always the newer."""
        info, options = self.info, self.options
        known_run = self.previous or state.unfinished
        info.dataset_id = (known_run and known_run.dataset_id) or secrets.token_hex(4)
        info.sequence = 1 + max((run.sequence for run in state.list_runs()), default=0)
        info.list_digest = self._seed_list.digest
        command = (
            *(info.list_digest, info.settings_digest, info.shard, info.cluster_run),
            *(info.merged_runs, self.only, options.compute_digest("overrides", "forget")),
        )
        info.command_digest = hashlib.sha256(repr(command).encode()).hexdigest()[:12]

    def _attach_previous(self, database: RunDatabase, path: Path | None) -> None:
        database.attach_previous(path)
        self.previous_path = path
        if path:
            # The sealed database is the authority, because state/ledger.json has no digest.
            sealed_run = database.load_previous_run()
            self.previous = sealed_run or self.directory.state.published
            # One without a settings digest was rebuilt from reports of any format.
            self.has_migrated_source |= not (sealed_run and sealed_run.settings_digest)

    def _continue_run(self, unfinished: RunInfo) -> None:
        self.is_resumed = True
        self.info.started_at, self.info.shard_count = unfinished.started_at, unfinished.shard_count
        self.info.active_at, self.info.interceptor = format_timestamp(), unfinished.interceptor
        if unfinished.database_format == DATABASE_FORMAT:
            self.info.name = unfinished.name  # A cluster's parts know the run by its name.
        else:
            self.has_migrated_source = True

    def _validate_list(self, database: RunDatabase) -> None:
        if self.forgotten:
            site = next(filter(self.forgotten.match, database.iter_listed_sites()), None)
            if site:
                raise InputError(f"FAVICON_FORGET names {site}. Take it out of the list first.")
        if not (self.has_same_list() or self.options.allow_shrink):
            counting.reject_trial_list(database, self.directory.location)

    def has_same_list(self) -> bool:
        previous, current = self.previous, self.info
        return previous is None or (
            (previous.list_digest, previous.shard) == (current.list_digest, current.shard)
        )

    def add_interceptor(self, interceptor: Interceptor) -> None:
        """It is saved at once, because a resumed run may no longer be able to find it."""
        if (combined := self.info.interceptor | interceptor) != self.info.interceptor:
            self.info.interceptor = combined
            self.directory.set_unfinished(self.info)

    def add_observation(
        self, entry: Entry, observation: Observation, *, preview: bool
    ) -> Row | None:
        """Store what a visit saw. With `preview`, return its row if nothing can change that."""
        position, seed, rank, site = entry
        state = replace(
            observation.state,
            override_digest=self.overrides.get_digest(site),
            dataset_id=self.info.dataset_id,
            sequence=self.info.sequence,
        )
        observation = Observation(replace(observation.row, seed=seed, rank=rank), state)
        row = self._preview_row(site, observation) if preview else None
        self.database.add_observation(
            site, position, observation, is_visited=True, is_reported=row is not None
        )
        return row

    def _preview_row(self, site: str, observation: Observation) -> Row | None:
        """Return None if the row depends on the rest of the run, as in a mass change."""
        query = "SELECT unlisted_at FROM previous.sites WHERE site = ?"
        if self.info.interceptor.matches_visit(observation) or self.database.query_value(
            query, site
        ):
            return None
        previous = derivation.load_intact_record(self.database.load_payload(site), self.icons)
        icon, old = observation.row.icon, previous.row.icon if previous else None
        is_unchanged = icon and old and icon.sha256 == old.sha256
        if observation.has_own_icon and not is_unchanged and self._may_have_mass_change:
            return None
        rules, statistics = self.info.rules, self.get_statistics()
        row = derivation.derive_record(observation, previous, self.icons, rules, statistics).row
        # The run may yet show that the stale icon is not the site's.
        return None if observation.has_own_icon and row.change is Change.STALE else row

    @cached_property
    def _may_have_mass_change(self) -> bool:
        query = "SELECT total(is_own) >= ? OR count(mass_change_icon) FROM previous.sites"
        return bool(self.database.query_value(query, derivation.MIN_MASS_CHANGE_HOSTS))

    def get_statistics(self) -> RunStatistics:
        return RunStatistics(self.clock, interceptor_icons=self.info.interceptor.icons)

    def iter_damaged_sites(
        self, condition: str, *arguments: object, restore: Callable[[str], bool] = lambda _: False
    ) -> Iterator[tuple[str, list[RowFile]]]:
        """Yield the sites that meet the condition and have damaged files, with those files.

        `restore` is tried first on a modified path, and returns whether its file is intact now.
        """
        verified_at = self.previous.files_verified_at if self.previous else 0
        for site, paths in self.database.iter_paths(condition, *arguments):
            is_unmodified = all(
                self.icons.is_unmodified(path, verified_at) or restore(path)
                for path in paths.split()
            )
            payload = None if is_unmodified else self.database.load_payload(site, "main")
            if payload and (files := self.icons.find_damaged_files(payload.to_record().row)):
                yield site, files

    def close(self) -> None:
        with suppress(sqlite3.Error):  # It is already closed, or the disk is full.
            self.database.commit()
        self.database.close()
        self._resources.close()
