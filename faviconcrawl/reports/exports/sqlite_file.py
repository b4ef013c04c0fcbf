"""`export --sqlite`: hosts and their PNGs in one file. docs/dataset.md gives the schema."""

import hashlib
import sqlite3
from contextlib import closing

from faviconcrawl.core.rows import format_timestamp
from faviconcrawl.reports.exports.common import stage_file
from faviconcrawl.reports.exports.host_pngs import HostRenderer

_SCHEMA = """
    PRAGMA journal_mode = OFF;
    PRAGMA user_version = 1;
    CREATE TABLE pngs (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE hosts (
        host TEXT NOT NULL,
        size INTEGER NOT NULL,
        png_id INTEGER NOT NULL REFERENCES pngs,
        PRIMARY KEY (host, size)
    ) WITHOUT ROWID;
    CREATE VIEW icons AS SELECT host, size, data FROM hosts JOIN pngs ON pngs.id = png_id;
    CREATE TABLE about (exported_at TEXT NOT NULL, theme TEXT);
    CREATE TEMP TABLE digests (digest BLOB PRIMARY KEY, png_id INTEGER) WITHOUT ROWID;
    CREATE TEMP TABLE unsorted AS SELECT * FROM hosts;
"""


def export_sqlite(renderer: HostRenderer, location: str) -> int:
    """Return the number of hosts."""
    host_count = 0
    with stage_file(location) as path, closing(sqlite3.connect(path)) as database:
        database.executescript(_SCHEMA)
        for hosts, pngs in renderer:
            for size, png in pngs.items():
                png_id = _store_png(png, database)
                entries = ((host, size, png_id) for host in hosts)
                database.executemany("INSERT INTO unsorted VALUES (?, ?, ?)", entries)
            host_count += len(hosts) if pngs else 0
        database.execute("INSERT INTO hosts SELECT * FROM unsorted ORDER BY host, size")
        database.execute("INSERT INTO about VALUES (?, ?)", (format_timestamp(), renderer.theme))
        database.commit()
    return host_count


def _store_png(png: bytes, database: sqlite3.Connection) -> int | None:
    """Return the PNG's id. Different icons can render to the same PNG, which is stored once."""
    digest = hashlib.sha256(png).digest()
    query = "SELECT png_id FROM digests WHERE digest = ?"
    if entry := database.execute(query, [digest]).fetchone():
        return int(entry[0])
    png_id = database.execute("INSERT INTO pngs (data) VALUES (?)", [png]).lastrowid
    database.execute("INSERT INTO digests VALUES (?, ?)", (digest, png_id))
    return png_id
