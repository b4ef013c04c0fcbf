"""One run's SQLite file. The previous run's is attached to it as `previous`."""

import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import batched, chain
from pathlib import Path
from typing import Any, NamedTuple, Self

from msgspec import Struct, json
from msgspec.structs import replace

from faviconcrawl.core import urls
from faviconcrawl.core.causes import Cause
from faviconcrawl.core.records import Observation, Record
from faviconcrawl.core.rows import Change, Row
from faviconcrawl.core.visits import VisitState
from faviconcrawl.seeds.seed_list import Entry
from faviconcrawl.storage.schema import SCHEMA
from faviconcrawl.storage.sealing import seal_file
from faviconcrawl.storage.state import DamagedError, RunInfo

_PAGE_SIZE = 256
_BULK_CACHE_KIB = 48 * 1024
_ENTRIES_PER_INSERT = 249
_STORAGE_FAULTS = (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_FULL, sqlite3.SQLITE_CANTOPEN)
_COPIED_COLUMNS = """s.checked_at, s.dataset_id, s.sequence, s.host, s.domain, s.settings_digest,
                     s.override_digest, s.observed_icon, s.icon, s.is_own, s.gave_icon,
                     s.has_failed, s.cause, s.mass_change_icon, s.paths"""

decode_row = json.Decoder(Row).decode
decode_record = json.Decoder(Record).decode
_decode_state = json.Decoder(VisitState).decode
_encode = json.Encoder().encode


class Payload(Struct, frozen=True, array_like=True):
    """A site's observation and record. They stay encoded until a process needs them."""

    change: str | None
    row: bytes
    state: bytes
    record: bytes | None

    def to_observation(self) -> Observation:
        return Observation(decode_row(self.row), _decode_state(self.state))

    def to_record(self) -> Record:
        record = decode_record(self.record) if self.record else _to_record(self.to_observation())
        return replace(record, row=apply_change(record.row, self.change))


class StoredSite(NamedTuple):
    site: str
    position: int
    payload: Payload
    previous: bytes | None


class RunDatabase:
    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        self.path = path
        uri = _to_read_only_uri(path) if read_only else path.absolute().as_uri()
        self.connection = connection = sqlite3.connect(uri, uri=True)
        self.execute, self.executescript = connection.execute, connection.executescript
        self.commit, self.close = connection.commit, connection.close
        self.keeps_merge_data = False  # A shard keeps what `merge` needs to derive its rows again.

    @classmethod
    def create(cls, path: Path) -> Self:
        database = cls(path)
        # It is synced once, when it is published.
        database.executescript(f"PRAGMA synchronous = OFF; PRAGMA page_size = 16384; {SCHEMA}")
        return database

    def attach_previous(self, path: Path | None) -> None:
        """Without a `path`, attach an empty database, so that no query needs a second form."""
        self.commit()
        if self.query_value("SELECT 1 FROM pragma_database_list WHERE name = 'previous'"):
            self.execute("DETACH previous")
        self.execute("ATTACH ? AS previous", (_to_read_only_uri(path) if path else ":memory:",))
        if path is None:
            self.executescript(re.sub("(TABLE|INDEX) ", r"\1 previous.", SCHEMA))

    def load_previous_run(self) -> RunInfo | None:
        """Return the run that sealed `previous`. A migrated database is not sealed."""
        encoded = self.query_value("SELECT run FROM previous.about")
        return json.decode(encoded, type=RunInfo) if encoded else None

    @contextmanager
    def attach_part(self, path: Path) -> Iterator[None]:
        """Attach a shard's finished database as `part`."""
        self.commit()
        self.execute("ATTACH ? AS part", (_to_read_only_uri(path),))
        yield
        self.executescript("DETACH part")

    def check_schema(self) -> None:
        """Raises DamagedError."""
        query = "SELECT sql FROM main.sqlite_master ORDER BY name"
        with convert_damage_errors(), closing(sqlite3.connect(":memory:")) as expected:
            expected.executescript(SCHEMA)
            if self.execute(query).fetchall() != expected.execute(query).fetchall():
                raise DamagedError("its schema is not the expected one")

    def check_integrity(self) -> None:
        """Raises DamagedError."""
        self.check_schema()
        with convert_damage_errors():
            if self.query_value("PRAGMA main.integrity_check(1)") != "ok":
                raise DamagedError("it fails SQLite's integrity check")

    def enable_wal(self) -> None:
        """A write-ahead log makes commits cheap, but writes bulk copies twice."""
        self.executescript("PRAGMA main.synchronous = NORMAL; PRAGMA main.journal_mode = WAL;")

    def enlarge_cache(self) -> None:
        """Bulk copies look sites up in no order, which is fast only with the indexes in memory."""
        for name in ("main", "previous"):
            self.execute(f"PRAGMA {name}.cache_size = -{_BULK_CACHE_KIB}")

    def erase_deleted_data(self) -> None:
        """Rebuild the file, because SQLite leaves deleted rows in its free pages."""
        self.executescript("VACUUM main")

    def seal_run(self, run: RunInfo) -> None:
        """Leave one complete file, which names its run and never changes again."""
        self.execute("INSERT INTO main.about VALUES (?)", (_encode(run),))
        self.executescript("PRAGMA main.journal_mode = DELETE")
        self.close()
        seal_file(self.path)

    def define_forgotten_sites(self, is_forgotten: Callable[[str], bool]) -> None:
        """Define the SQL function `is_forgotten(site)`. It is false for NULL."""
        self.connection.create_function(
            "is_forgotten", 1, lambda site: site is not None and is_forgotten(site)
        )

    def query_value(self, query: str, *arguments: object) -> Any:
        found = self.execute(query, arguments).fetchone()
        return found[0] if found else None

    def query_paths(self, query: str, *arguments: object) -> Iterator[str]:
        """Yield each path of a column that holds paths separated by spaces."""
        return (path for (paths,) in self.execute(query, arguments) for path in paths.split())

    def add_paths(self, table: str, paths: Iterable[str]) -> None:
        self.connection.executemany(f"INSERT OR IGNORE INTO {table} VALUES (?)", zip(paths))

    def _iter_pages(self, query: str, *arguments: object) -> Iterator[list[Any]]:
        """Repeat a query whose first parameter is the key of the last row, its first column."""
        after = -1
        while page := self.execute(query, (after, *arguments)).fetchall():
            after = page[-1][0]
            yield [found[1:] for found in page]

    # The list.

    def replace_entries(self, entries: Iterable[Entry]) -> None:
        """Many entries in a statement, and no None among them, bind three times as fast."""
        self.execute("DELETE FROM main.entries")
        for batch in batched(entries, _ENTRIES_PER_INSERT, strict=False):
            cells = list(chain.from_iterable(batch))
            cells[2::4] = [-1 if rank is None else rank for rank in cells[2::4]]
            values = ",".join(["(?,?,nullif(?,-1),?)"] * len(batch))
            self.execute(f"INSERT INTO main.entries VALUES {values}", cells)

    def count_entries(self) -> int:
        return int(self.query_value("SELECT count(*) FROM main.entries"))

    def iter_listed_sites(self) -> Iterator[str]:
        with closing(self.execute("SELECT site FROM main.entries")) as cursor:
            yield from (site for (site,) in cursor)

    def iter_pending_pages(self, *, oldest_first_in: str | None = None) -> Iterator[list[Entry]]:
        """Yield the entries whose site is not stored yet. Sites may be added between pages.

        With a dataset's ID as `oldest_first_in`, those that it visited longest ago come first.
        """
        source, key = "main.entries", "position"
        if oldest_first_in:
            source, key = "temp.queue", "rowid"
            self.execute("DROP TABLE IF EXISTS temp.queue")
            self.execute(
                """CREATE TEMP TABLE queue AS SELECT e.* FROM main.entries e
                   LEFT JOIN previous.sites p USING (site)
                   ORDER BY CASE p.dataset_id WHEN ? THEN p.sequence END,
                            p.checked_at, e.position""",
                (oldest_first_in,),
            )
        query = f"""SELECT {key}, position, seed, rank, site FROM {source}
                    WHERE {key} > ? AND site NOT IN (SELECT site FROM main.sites)
                    ORDER BY {key} LIMIT {_PAGE_SIZE}"""
        return self._iter_pages(query)

    # The sites.

    def count_sites(self, condition: str = "1") -> int:
        return int(self.query_value(f"SELECT count(*) FROM main.sites s WHERE {condition}"))

    def load_payload(self, site: str, source: str = "previous") -> Payload | None:
        query = f"""SELECT change, row, state, record FROM {source}.sites
                    CROSS JOIN {source}.payloads USING (id) WHERE site = ?"""
        found = self.execute(query, (site,)).fetchone()
        return Payload(*found) if found else None

    def iter_sites(
        self, condition: str, *arguments: object, source: str = "main"
    ) -> Iterator[StoredSite]:
        """Yield the sites that meet a condition on `s`. Sites may be saved meanwhile."""
        query = f"""SELECT id, site, position, change, row, state, record, previous
                    FROM {source}.sites s CROSS JOIN {source}.payloads USING (id)
                    WHERE id > ? AND id <= ? AND ({condition}) ORDER BY id LIMIT {_PAGE_SIZE}"""
        pages = self._iter_pages(query, self.get_last_id(source), *arguments)
        for site, position, *payload, previous in chain.from_iterable(pages):
            yield StoredSite(site, position, Payload(*payload), previous)

    def iter_paths(self, condition: str, *arguments: object) -> Iterator[tuple[str, str]]:
        """Yield each site that meets the condition, with its `paths` column."""
        query = f"""SELECT id, site, paths FROM main.sites WHERE id > ? AND {condition}
                    ORDER BY id LIMIT {16 * _PAGE_SIZE}"""
        return chain.from_iterable(self._iter_pages(query, *arguments))

    def add_observation(
        self,
        site: str,
        position: int,
        observation: Observation,
        *,
        is_visited: bool,
        is_reported: bool = False,
    ) -> None:
        row, state, host = observation.row, observation.state, _get_host(observation.row)
        values = (
            *(site, position, int(is_visited), int(is_reported)),
            *(row.checked_at, state.dataset_id, state.sequence),
            *(host and host.removeprefix("www."), host and urls.get_registrable_domain(host)),
            *(state.settings_digest, state.override_digest),
            row.icon.sha256 if row.icon and observation.has_own_icon else None,
            *_describe_record(_to_record(observation), row.collect_paths()),
        )
        query = f"INSERT INTO main.sites VALUES (NULL, ?, ?, ?, ?, NULL, NULL{', ?' * 15})"
        site_id = self.execute(query, values).lastrowid
        try:
            query = "INSERT INTO main.payloads VALUES (?, ?, ?, NULL, NULL)"
            self.execute(query, (site_id, _encode(row), _encode(state)))
        except sqlite3.Error:
            self.connection.rollback()  # A full disk must not leave a site without its payload.
            raise

    def save_record(
        self, site: str, observation: Observation, record: Record, previous: Record | None = None
    ) -> None:
        """Store the record that was derived from the site's `observation` and `previous`."""
        paths = record.row.collect_paths()
        if self.keeps_merge_data:
            paths |= observation.row.collect_paths()
        self.execute(
            """UPDATE main.sites SET change = ?, icon = ?, is_own = ?, gave_icon = ?,
               has_failed = ?, cause = ?, mass_change_icon = ?, paths = ? WHERE site = ?""",
            (record.row.change.value, *_describe_record(record, paths), site),
        )
        encoded_previous = _encode(previous) if previous and self.keeps_merge_data else None
        self.execute(
            """UPDATE main.payloads SET record = ?, previous = ?
               WHERE id = (SELECT id FROM main.sites WHERE site = ?)""",
            (_encode(record), encoded_previous, site),
        )

    def copy_sites(
        self,
        source: str,
        selection: str,
        *,
        is_visited: str = "0",
        unlisted_at: str = "NULL",
        as_records: bool = True,
    ) -> None:
        """Copy sites from an attached database, without decoding them.

        `selection` is a FROM clause that names the source's sites `s`. For `previous`, it also
        names a table `e` with their new `position`. `is_visited` and `unlisted_at` are SQL.

        With `as_records` they are carried over. Otherwise they still have to be reconciled.
        """
        last_id = self.get_last_id()
        change = "CASE s.change WHEN 'stale' THEN 'stale' ELSE 'same' END" if as_records else "NULL"
        position = "e.position" if source == "previous" else "s.position"
        self.execute(
            f"""INSERT OR IGNORE INTO main.sites SELECT NULL, s.site, {position}, {is_visited}, 0,
                {change}, {unlisted_at}, {_COPIED_COLUMNS} {selection}"""
        )
        self.execute(
            f"""INSERT INTO main.payloads SELECT m.id, row, state, record, NULL FROM main.sites m
                CROSS JOIN {source}.sites s USING (site)
                CROSS JOIN {source}.payloads p ON p.id = s.id
                WHERE m.id > ?""",
            (last_id,),
        )

    def delete_sites(self, condition: str, *arguments: object) -> None:
        sites = f"FROM main.sites WHERE {condition}"
        self.execute(f"DELETE FROM main.payloads WHERE id IN (SELECT id {sites})", arguments)
        self.execute(f"DELETE {sites}", arguments)

    def get_last_id(self, source: str = "main") -> int:
        return int(self.query_value(f"SELECT coalesce(max(id), 0) FROM {source}.sites"))


def apply_change(row: Row, change: str | None) -> Row:
    """Return `row` with the `change` that the table `sites` gives it."""
    if change is None or row.change == change:
        return row
    return replace(row, change=Change(change), previous_icon=None)


def _to_read_only_uri(path: Path) -> str:
    return f"{path.absolute().as_uri()}?mode=ro&immutable=1"


def read_entries(path: Path) -> Iterator[list[Entry]]:
    with closing(sqlite3.connect(_to_read_only_uri(path), uri=True)) as connection:
        cursor = connection.execute("SELECT * FROM entries")
        while batch := cursor.fetchmany(4 * _ENTRIES_PER_INSERT):
            yield batch


@contextmanager
def convert_damage_errors() -> Iterator[None]:
    """For reading a file that may hold anything. The error of a failing disk is not converted."""
    try:
        yield
    except (sqlite3.Error, ValueError, TypeError) as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _STORAGE_FAULTS:
            raise
        raise DamagedError(str(error)) from None


def _to_record(observation: Observation) -> Record:
    return Record(observation.row, observation.state, observation.has_own_icon)


def _describe_record(record: Record, paths: set[str]) -> tuple[object, ...]:
    mass_change_icon = record.miss and record.miss.mass_change_icon
    has_mass_change = mass_change_icon and not record.row.cause and not record.gave_icon
    return (
        record.row.icon and record.row.icon.sha256,
        int(record.has_own_icon),
        int(record.gave_icon),
        int(record.has_failed),
        Cause.MASS_CHANGE.value if has_mass_change else record.row.cause and record.row.cause.value,
        mass_change_icon,
        " ".join(sorted(paths)),
    )


def _get_host(row: Row) -> str | None:
    """Return None for an invalid seed."""
    try:
        return urls.split_url(row.url).host if row.url else urls.parse_seed(row.seed).host
    except ValueError:
        return None
