"""Continuing a run that was interrupted."""

import logging
from contextlib import closing, suppress
from datetime import datetime

from faviconcrawl.core.causes import Cause, Status
from faviconcrawl.core.interception import Interceptor
from faviconcrawl.core.options import Options
from faviconcrawl.core.records import Observation
from faviconcrawl.core.rows import get_age_seconds
from faviconcrawl.seeds.overrides import Overrides
from faviconcrawl.storage import migrations
from faviconcrawl.storage.database import RunDatabase, StoredSite
from faviconcrawl.storage.directory import DAMAGED_DIRECTORY, OutputDirectory
from faviconcrawl.storage.icon_store import IconStore
from faviconcrawl.storage.state import DamagedError, RunInfo

logger = logging.getLogger(__name__)

# Our own network, resolver or clock can cause these, and a dead process cannot say whether it did.
_LOCAL_STATUSES = (
    Status.DNS_ERROR,
    Status.CONNECT_ERROR,
    Status.TLS_ERROR,
    Status.TIMEOUT,
    Status.ADDRESS_REFUSED,
    Status.INTERNAL_ERROR,
)
_MAX_REPEATS = 3  # so that a run that is stopped regularly still advances


def open_unfinished_database(
    directory: OutputDirectory, unfinished: RunInfo, *, origins_only: bool
) -> RunDatabase | None:
    """Return None if it is missing or damaged. Its sites are then visited again."""
    path, scratch = directory.root / unfinished.path, directory.scratch
    if not path.exists():
        return None  # The run began on another machine. Its cluster's parts are still of use.
    try:
        path = migrations.migrate_database(path, unfinished, scratch, origins_only=origins_only)
        with closing(RunDatabase(path)) as database:
            database.check_integrity()
    except DamagedError as error:
        directory.quarantine_file(unfinished.path)
        message = "The unfinished run's database is damaged (%s), and is now in %s/."
        logger.warning(message, error, DAMAGED_DIRECTORY)
        return None
    return RunDatabase(path)


def explain_mismatch(
    unfinished: RunInfo, database: RunDatabase, current: RunInfo, options: Options
) -> str | None:
    """Return why the unfinished run, whose `database` it is, cannot be resumed, or None."""
    query = "SELECT checked_at FROM main.sites WHERE is_visited ORDER BY id DESC LIMIT 1"
    active_at = unfinished.last_active_at
    with suppress(TypeError, ValueError):  # There is no observation, or it is damaged.
        active_at = min(active_at, database.query_value(query), key=_get_distance_seconds)
    if _get_distance_seconds(active_at) > options.resume_within:
        return f"it is too old: it was last active at {active_at} (FAVICON_RESUME_WITHIN)"
    digest = migrations.compute_settings_digest(options, unfinished.database_format)
    if (unfinished.settings_digest, unfinished.cluster_run) != (digest, current.cluster_run):
        return "the settings differ"
    return "the shard differs" if unfinished.shard != current.shard else None


def is_repeated_command(published: RunInfo, current: RunInfo, options: Options) -> bool:
    is_recent = _get_distance_seconds(published.last_active_at) <= options.resume_within
    return is_recent and published.command_digest == current.command_digest


def reset_to_observations(
    database: RunDatabase, icons: IconStore, overrides: Overrides, interceptor: Interceptor
) -> None:
    """Keep only the observations that are still valid. Everything else is derived again."""
    for table in ("removed", "history", "gallery", "retired", "missing", "about"):
        database.execute(f"DELETE FROM main.{table}")
    database.delete_sites("NOT is_visited OR site NOT IN (SELECT site FROM main.entries)")
    database.execute("DELETE FROM main.repeats WHERE site NOT IN (SELECT site FROM main.entries)")
    for stored in database.iter_sites("1"):
        observation = _load_valid_observation(stored, icons, overrides)
        if observation is None or (
            _may_be_local_failure(observation, interceptor) and _count_repeat(database, stored.site)
        ):
            database.delete_sites("site = ?", stored.site)
        elif stored.payload.record:
            database.delete_sites("site = ?", stored.site)
            database.add_observation(stored.site, stored.position, observation, is_visited=True)
    # The list may have been edited.
    database.execute("CREATE TEMP TABLE positions (site TEXT PRIMARY KEY, position) WITHOUT ROWID")
    database.execute("INSERT INTO positions SELECT site, min(position) FROM entries GROUP BY site")
    database.execute(
        """UPDATE main.sites SET change = NULL, is_reported = 0,
           position = (SELECT position FROM positions WHERE site = sites.site)"""
    )


def _get_distance_seconds(timestamp: str) -> float:
    return abs(get_age_seconds(timestamp))


def _may_be_local_failure(observation: Observation, interceptor: Interceptor) -> bool:
    row = observation.row
    is_second_best = row.status is Status.OK and bool(observation.state.failed_urls)
    is_intercepted = row.cause is Cause.INTERCEPTED or interceptor.matches_visit(observation)
    return row.status in _LOCAL_STATUSES or is_second_best or is_intercepted


def _count_repeat(database: RunDatabase, site: str) -> bool:
    """Return False if the site's visit has been repeated too often."""
    count = database.query_value("SELECT repeat_count FROM main.repeats WHERE site = ?", site) or 0
    database.execute("INSERT OR REPLACE INTO main.repeats VALUES (?, ?)", (site, count + 1))
    return count < _MAX_REPEATS


def _load_valid_observation(
    stored: StoredSite, icons: IconStore, overrides: Overrides
) -> Observation | None:
    try:
        observation = stored.payload.to_observation()
        datetime.fromisoformat(observation.row.checked_at or "")
    except TypeError, ValueError:  # SQLite's integrity check does not look inside a value.
        return None
    row, state = observation.row, observation.state
    is_valid = (
        (row.icon is not None or row.status is not Status.OK)  # A migration may not know the icon.
        and state.override_digest == overrides.get_digest(stored.site)
        and not state.abort_cause
        and not icons.find_damaged_files(row)
    )
    return observation if is_valid else None
