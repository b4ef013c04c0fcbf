"""`export --png`: one file per host, for any static web server.

The manifest in the target directory has a digest of the name and content of each exported file.
Pruning therefore skips files that someone else added or replaced, and needs no local state. A
server that publishes the manifest does not disclose the list of hosts.
"""

import hashlib
import re
import sqlite3
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from faviconcrawl.reports.exports.common import create_staging_directory
from faviconcrawl.reports.exports.host_pngs import HostRenderer
from faviconcrawl.storage.file_store import FileStore, open_store

MANIFEST_FILE = ".faviconcrawl-export"
_SCHEMA = """
    CREATE TABLE exported (name TEXT, digest TEXT, is_changed INT);  -- no digest: rendering failed
    CREATE TABLE previous (name TEXT, digest TEXT);  -- files that only an earlier export wrote
    CREATE TABLE listed (name TEXT);
    CREATE TABLE manifest (digest TEXT);
"""


def export_pngs(renderer: HostRenderer, location: str, *, prune: bool) -> tuple[int, int]:
    """Return the number of exported files and the number of pruned files."""
    store = open_store(location)
    # The database is on disk, so that memory usage is constant.
    with closing(sqlite3.connect("")) as database, create_staging_directory(store) as staging:
        database.executescript(_SCHEMA)
        with suppress(FileNotFoundError), store.open_file(MANIFEST_FILE) as lines:
            digests = (line.decode(errors="replace").strip() for line in lines)
            database.executemany("INSERT INTO manifest VALUES (?)", zip(digests))
        database.executemany("INSERT INTO listed VALUES (?)", zip(_list_pngs(store)))

        entries = store.map_files(partial(_stage_png, store, staging), _iter_pngs(renderer))
        database.executemany("INSERT INTO exported VALUES (?, ?, ?)", entries)
        # The manifest goes first, so that the files of an interrupted export can be pruned.
        _write_manifest(store, staging, database, "manifest")
        changed = database.execute("SELECT DISTINCT name FROM exported WHERE is_changed")
        # The next export rewrites a PNG that a power loss damaged, so none is synced.
        replace_files = partial(store.replace_files, staging, fsync=False)
        deque(store.map_files(replace_files, ([name] for (name,) in changed)), maxlen=0)

        _find_previous_files(store, database)
        pruned_count = _prune_files(store, database) if prune else 0
        _write_manifest(store, staging, database, "previous")
        [(exported_count,)] = database.execute("SELECT count(digest) FROM exported")
        return exported_count, pruned_count


def _iter_pngs(renderer: HostRenderer) -> Iterator[tuple[str, bytes | None]]:
    """Yield each file's name and content, which is None if rendering failed."""
    for hosts, pngs in renderer:
        for size in renderer.sizes:
            prefix = f"{size}/" if len(renderer.sizes) > 1 else ""
            for host in hosts:
                stem = re.sub(r"[^\w.-]", "_", host)[:250]
                yield f"{prefix}{stem}.png", pngs.get(size)


def _stage_png(
    store: FileStore, staging: Path, file: tuple[str, bytes | None]
) -> tuple[str, str | None, bool]:
    """Write a changed PNG under `staging`, and return its row of the table `exported`."""
    name, png = file
    if png is None:
        return name, None, False
    # An unchanged file keeps its modification time, on which caches and rsync depend.
    if is_changed := _read_png(store, name) != png:
        if "/" in name:
            for root in (staging, store.root):
                (root / name).parent.mkdir(exist_ok=True)
        # Two hosts can map to one name, so another thread may be writing the same file.
        with suppress(FileExistsError), open(f"{staging}/{name}", "xb") as draft:  # noqa: PTH123
            draft.write(png)
    return name, _compute_digest(name, png), is_changed


def _find_previous_files(store: FileStore, database: sqlite3.Connection) -> None:
    """Fill the table `previous` with the unmodified files that only an earlier export wrote."""

    def hash_file(name: str) -> tuple[str, str]:
        return name, _compute_digest(name, _read_png(store, name))

    query = "SELECT name FROM listed EXCEPT SELECT name FROM exported WHERE digest IS NOT NULL"
    names = (name for (name,) in database.execute(query) if not (store.root / name).is_symlink())
    database.executemany("INSERT INTO previous VALUES (?, ?)", store.map_files(hash_file, names))
    database.execute("DELETE FROM previous WHERE digest NOT IN manifest")


def _prune_files(store: FileStore, database: sqlite3.Connection) -> int:
    """Remove earlier exports' files, except where rendering failed now. Return their number."""
    obsolete = "FROM previous WHERE name NOT IN (SELECT name FROM exported)"
    for (name,) in database.execute(f"SELECT name {obsolete}"):
        store.remove_files([name])
    return database.execute(f"DELETE {obsolete}").rowcount


def _write_manifest(
    store: FileStore, staging: Path, database: sqlite3.Connection, retained_table: str
) -> None:
    digests = database.execute(
        f"""SELECT digest FROM exported WHERE digest IS NOT NULL
            UNION SELECT digest FROM {retained_table}"""
    )
    with (staging / MANIFEST_FILE).open("w", encoding="utf-8") as file:
        file.writelines(f"{digest}\n" for (digest,) in digests)
    store.replace_files(staging, [MANIFEST_FILE])


def _list_pngs(store: FileStore, directory: str = "") -> Iterator[str]:
    """Yield the paths that match `<host>.png` or `<size>/<host>.png`."""
    for child in store.list_children(directory):
        name = child.removeprefix("/")
        if name.endswith(".png") and name.isascii():
            yield name
        elif not directory and re.fullmatch("[0-9]+", name):
            yield from _list_pngs(store, name)


def _read_png(store: FileStore, name: str) -> bytes:
    try:
        return store.read_file(name) or b""
    except IsADirectoryError, PermissionError:  # It belongs to someone else.
        return b""


def _compute_digest(name: str, png: bytes) -> str:
    return hashlib.sha256(name.encode() + png).hexdigest()[:24]
