"""Everything that is known about earlier formats: 1 (release 0.1.0) and 2 (release 0.2.0).

An old database is never changed. Each step of `MIGRATIONS` writes a copy in the next format.
"""

import dataclasses
import hashlib
import sqlite3
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, json
from msgspec.structs import replace

from faviconcrawl.core import urls
from faviconcrawl.core.causes import Cause, Status
from faviconcrawl.core.errors import InputError
from faviconcrawl.core.options import Options, get_plugin_name
from faviconcrawl.core.records import CandidateSnapshot, Miss, Observation, Record
from faviconcrawl.core.rows import ROW_FORMAT, CandidateResult, Change, Icon, IconChange, Row
from faviconcrawl.core.sanitize import sanitize_change, sanitize_row, sanitize_seed, sanitize_text
from faviconcrawl.core.urls import normalize_site_key
from faviconcrawl.core.version import __version__
from faviconcrawl.core.visits import VisitState
from faviconcrawl.seeds.password_tables import get_origin
from faviconcrawl.storage.database import (
    RunDatabase,
    apply_change,
    convert_damage_errors,
    decode_row,
)
from faviconcrawl.storage.history import History
from faviconcrawl.storage.state import DATABASE_FORMAT, DamagedError, RunInfo, State

# The options that shaped rows in format 1, in the order of its digest.
_FORMAT_1_OPTIONS = """size keep strategies common_paths fallbacks fallback_service fallback_size
    duckduckgo_url google_url overrides png_sizes data_uri allow_networks local_seeds ca_file
    insecure_hosts legacy_tls_hosts credentials stale_days max_redirects obey_robots
    robots_user_agent user_agent headers cookies"""
# The part of format 2 that the next step reads.
_FORMAT_2_SCHEMA = """
    CREATE TABLE entries (position INTEGER PRIMARY KEY, seed TEXT, rank INT, site TEXT);
    CREATE TABLE rows (id INTEGER PRIMARY KEY, site TEXT UNIQUE, position, is_visited, change);
    CREATE TABLE records (id INTEGER PRIMARY KEY, row BLOB, memo BLOB);
    CREATE TABLE removed (position INT, site TEXT, row BLOB);
    CREATE TABLE history (site TEXT, seed TEXT, is_latest INT, step BLOB);
    CREATE TABLE gallery (path TEXT);
    CREATE TABLE retired (paths TEXT);
"""
_FORMAT_2_STALE_NOTE = "The last good icon is kept."


class _Versions(Struct):
    database_format: int = msgspec.field(name="ledger_format")
    row_format: int


class _Format1Memo(Struct):
    choice: str = ""
    tier: int | None = None
    troubles: list[str] = []


class _Format2Visit(Struct):
    """Its cached responses are left out, because only the release that stored them uses them."""

    release: str = ""
    tier: int | None = None
    failed_urls: list[str] = []
    abort_cause: str | None = None


class _Format2Site(Struct):
    settings_digest: str = ""
    override_digest: str = ""
    gave_icon: bool = False
    miss: Miss | None = None


class RowUpgrader(NamedTuple):
    """Removes the credentials that formats 1 and 2 stored, and adds `cause`.

    With `origins_only`, the rows came from a table with passwords, and paths are secret too.
    """

    origins_only: bool = False

    def upgrade_seed(self, seed: str) -> str:
        return (self.origins_only and get_origin(seed)) or sanitize_seed(seed)

    def upgrade_site(self, site: str) -> str:
        """Return the key that the seed reader gives the site now, so that it keeps its icon."""
        return normalize_site_key(self.upgrade_seed(site))

    def upgrade_row(self, row: Row) -> Row:
        row = sanitize_row(row)
        if self.origins_only and (seed := self.upgrade_seed(row.seed)) != row.seed:
            url, final_url = (url and f"{get_origin(url)}/" for url in (row.url, row.final_url))
            row = replace(row, seed=seed, url=url, final_url=final_url, detail=None)
        return row if row.cause or row.status is Status.OK else replace(row, cause=Cause.UNKNOWN)

    def add_record(
        self, database: RunDatabase, site: str, position: int, record: Record, *, is_visited: bool
    ) -> None:
        """Store a record whose observation was not kept."""
        if self.origins_only and record.row.icon is None and "://" not in site:
            return  # Those releases could take a password for a host name.
        site, record = self.upgrade_site(site), self._upgrade_record(record)
        # Seeds that differed only in a credential are now one site, which keeps the first icon.
        if record.row.icon:
            database.delete_sites("site = ? AND icon IS NULL", site)
        if not database.query_value("SELECT 1 FROM main.sites WHERE site = ?", site):
            observation = _infer_observation(record)
            database.add_observation(site, position, observation, is_visited=is_visited)
            previous = _infer_previous_record(record) if is_visited else None
            database.save_record(site, observation, record, previous)

    def add_change(self, history: History, seed: str, step: IconChange, is_latest: bool) -> None:
        if self.origins_only and not (step.icon or step.previous_icon or "://" in seed):
            return
        if (new_seed := self.upgrade_seed(seed)) != seed:
            step = sanitize_change(step)
        history.add_change(
            normalize_site_key(new_seed), new_seed, step, step.at, is_latest=is_latest
        )

    def _upgrade_record(self, record: Record) -> Record:
        failed_urls = list(map(self.upgrade_seed, record.state.failed_urls))
        if miss := record.miss:
            candidates = CandidateSnapshot(
                list(map(sanitize_text, miss.candidates.declared_urls)),
                list(map(self.upgrade_seed, miss.candidates.failed_urls)),
                miss.candidates.was_last_resort,
            )
            miss = replace(miss, candidates=candidates)
        state = replace(record.state, failed_urls=failed_urls)
        return Record(self.upgrade_row(record.row), state, record.gave_icon, miss)


def parse_state(data: bytes, location: str) -> State:
    """Decode state/ledger.json in any format. Raises DamagedError, or InputError if it is newer."""
    with convert_damage_errors():
        versions = json.decode(data, type=_Versions)
    if versions.database_format > DATABASE_FORMAT or versions.row_format > ROW_FORMAT:
        raise InputError(
            f"{location} was written by a newer release of faviconcrawl (database format "
            f"{versions.database_format}, row format {versions.row_format}). "
            "Upgrade, or use another directory."
        )
    try:
        state = json.decode(data)
        for name in ("published", "unfinished"):
            if (run := state[name]) and versions.database_format == 1:
                state[name] = _upgrade_format_1_run(run)
            elif run:
                run.pop("is_sanitized", None)
        state |= {"ledger_format": DATABASE_FORMAT, "row_format": ROW_FORMAT}
        return msgspec.convert(state, State)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DamagedError(str(error)) from None


def migrate_database(path: Path, run: RunInfo, directory: Path, *, origins_only: bool) -> Path:
    """Return `path` if it is in today's format, or else a converted copy in `directory`."""
    for database_format, migrate in enumerate(MIGRATIONS, 1):
        if database_format >= run.database_format:
            target = directory / f"{run.name}-format-{database_format + 1}.sqlite"
            with convert_damage_errors(), closing(sqlite3.connect(path)) as source:
                if source.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                    raise DamagedError("it fails SQLite's integrity check")
                migrate(source, target, RowUpgrader(origins_only))
            path = target
    return path


def _migrate_1_to_2(source: sqlite3.Connection, path: Path, _: RowUpgrader) -> None:
    """Format 1 took `host?id=A` and `host?id=a` for one site. Both get its row."""
    with closing(sqlite3.connect(path)) as target, target:
        target.executescript(f"PRAGMA synchronous = OFF; {_FORMAT_2_SCHEMA}")
        query = """SELECT e.position, seed, rank, visited, row, memo FROM entries e
                   LEFT JOIN rows USING (site) ORDER BY e.position"""
        for position, seed, rank, is_visited, encoded_row, encoded_memo in source.execute(query):
            site = normalize_site_key(seed)
            target.execute("INSERT INTO entries VALUES (?, ?, ?, ?)", (position, seed, rank, site))
            if encoded_row is None:
                continue
            row, memo = decode_row(encoded_row), json.decode(encoded_memo, type=_Format1Memo)
            record = infer_record(row, VisitState(tier=memo.tier))
            visit = _Format2Visit(tier=memo.tier, failed_urls=memo.troubles)
            site_memo = _Format2Site(memo.choice, "", record.gave_icon, record.miss)
            values = position, site, position, is_visited, row.change.value
            target.execute("INSERT OR IGNORE INTO rows VALUES (?, ?, ?, ?, ?)", values)
            payload = json.encode(replace(row, seed=seed)), json.encode((visit, site_memo))
            target.execute("INSERT INTO records VALUES (?, ?, ?)", (position, *payload))
        for position, row in source.execute("SELECT position, row FROM removed"):
            removed = position, normalize_site_key(decode_row(row).seed), row
            target.execute("INSERT INTO removed VALUES (?, ?, ?)", removed)
        gallery = source.execute("SELECT path FROM files WHERE site IS NULL")
        target.executemany("INSERT INTO gallery VALUES (?)", gallery)
        retired = source.execute("SELECT path FROM last_files EXCEPT SELECT path FROM files")
        target.executemany("INSERT INTO retired VALUES (?)", retired)


def _migrate_2_to_3(source: sqlite3.Connection, path: Path, upgrader: RowUpgrader) -> None:
    decode_memo = json.Decoder(tuple[_Format2Visit, _Format2Site]).decode
    with closing(RunDatabase.create(path)) as target:
        target.keeps_merge_data = True
        query = "SELECT position, seed, rank, site FROM entries"
        target.replace_entries(
            (position, upgrader.upgrade_seed(seed), rank, upgrader.upgrade_site(site))
            for position, seed, rank, site in source.execute(query)
        )
        query = """SELECT site, position, is_visited, change, row, memo FROM rows
                   CROSS JOIN records USING (id) ORDER BY position"""
        for site, position, is_visited, change, row, encoded_memo in source.execute(query):
            visit, memo = decode_memo(encoded_memo)
            state = VisitState(
                **msgspec.structs.asdict(visit),
                settings_digest=memo.settings_digest,
                override_digest=memo.override_digest,
            )
            record = Record(apply_change(decode_row(row), change), state, memo.gave_icon, memo.miss)
            upgrader.add_record(target, site, position, record, is_visited=bool(is_visited))
        history = History(target)
        for position, site, row in source.execute("SELECT position, site, row FROM removed"):
            row = upgrader.upgrade_row(decode_row(row))
            history.add_removed_row(position, upgrader.upgrade_site(site), row)
        for seed, is_latest, step in source.execute("SELECT seed, is_latest, step FROM history"):
            upgrader.add_change(history, seed, json.decode(step, type=IconChange), bool(is_latest))
        target.add_paths("gallery", chain.from_iterable(source.execute("SELECT path FROM gallery")))
        retired = source.execute("SELECT paths FROM retired")  # by a run that is not retained
        target.connection.executemany("INSERT INTO retired VALUES (NULL, -1, ?)", retired)
        target.commit()


# The step at index n converts format n + 1.
MIGRATIONS = (_migrate_1_to_2, _migrate_2_to_3)


def compute_settings_digest(options: Options, database_format: int) -> str:
    """Return the digest that the release of that format gave these settings, with its defaults."""
    if database_format == DATABASE_FORMAT:
        return options.settings_digest
    product = f"faviconcrawl/0.{database_format}.0"
    released = dataclasses.replace(
        options,
        user_agent=options.user_agent.replace(f"faviconcrawl/{__version__}", product),
        local_seeds=bool(options.local_seeds),
    )
    if database_format == 2:
        return released.settings_digest

    def normalize_value(name: str, value: Any) -> Any:
        if isinstance(value, tuple):
            return [get_plugin_name(item) if callable(item) else item for item in value]
        if isinstance(value, Path):
            return name == "credentials" or hashlib.sha256(value.read_bytes()).hexdigest()
        return value

    values = [normalize_value(name, getattr(released, name)) for name in _FORMAT_1_OPTIONS.split()]
    return hashlib.sha256(repr(values).encode()).hexdigest()[:12]


def infer_record(row: Row, state: VisitState) -> Record:
    """Return a record for a row whose past is not known. A stale icon's count starts again."""
    is_stale = row.change is Change.STALE and row.icon is not None
    gave_icon = row.icon is not None and state.tier is not None and not is_stale
    miss = Miss(1, row.checked_at) if is_stale and row.checked_at else None
    return Record(row, state, gave_icon, miss)


def is_format_1_icon(part: Icon | CandidateResult) -> bool:
    """Such an icon has no `legible_on`, an incomparable `phash` and, if an SVG, wrong PNGs.

    A newer icon that is legible nowhere is very rare, and is only decoded again.
    """
    return isinstance(part, Icon) and not part.legible_on and part.faithful and bool(part.path)


def is_stray_text(site: str) -> bool:
    """Formats 1 and 2 made a row of every line of any file, password exports included."""
    # Without its password, `user:password@host` parses as an email address.
    return not any(map(urls.is_valid_seed, (site, site.rpartition("@")[2])))


def _upgrade_format_1_run(run: dict[str, Any]) -> dict[str, Any]:
    unchanged = ("name", "started_at", "list_digest", "shard", "parts", "summary")
    return {name: run[name] for name in unchanged} | {
        "ledger_format": 1,
        "settings_digest": run["choice"],
        "cluster_run": run["batch"],
        "rules": {"size": run["size"], "stale_days": run["stale_days"]},
    }


def _infer_observation(record: Record) -> Observation:
    row, state = replace(record.row, change=Change.NEW, previous_icon=None), record.state
    if record.row.change is Change.STALE:
        detail = (row.detail or "").removesuffix(_FORMAT_2_STALE_NOTE).strip() or None
        row = replace(row, icon=None, dark_icon=None, detail=detail)
        state = replace(state, tier=None)
    return Observation(row, state)


def _infer_previous_record(record: Record) -> Record | None:
    row, miss = record.row, record.miss
    if row.change is Change.STALE:
        if miss and miss.run_count > 1:
            return replace(record, miss=replace(miss, run_count=miss.run_count - 1))
        return replace(record, miss=None)
    if row.change not in (Change.CHANGED, Change.LOST):
        return None
    row = replace(row, icon=row.previous_icon, dark_icon=None, previous_icon=None, candidates=[])
    return Record(row, VisitState(tier=0))
