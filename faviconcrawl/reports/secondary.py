"""The reports that only restate report.jsonl: report.csv and the lookup index.

They take half of the time of publishing, so for a long list a child process writes them.
"""

import csv
import sqlite3
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from pathlib import Path

from msgspec import json, msgpack

from faviconcrawl.core import processes
from faviconcrawl.core.limits import MIB
from faviconcrawl.core.rows import IconChange, Row
from faviconcrawl.lookup.index import INDEX_FILE, IndexWriter
from faviconcrawl.reports import table
from faviconcrawl.storage.database import RunDatabase
from faviconcrawl.storage.history import History
from faviconcrawl.storage.published_rows import iter_published_rows
from faviconcrawl.storage.state import RunInfo

type ReportLine = tuple[Row, list[IconChange], bytes]  # a row, its site's history, and its JSON


def iter_report_lines(database: RunDatabase) -> Iterator[ReportLine]:
    history = History(database)
    for row, site_with_history in iter_published_rows(database):
        yield row, history.list_changes(site_with_history), json.encode(row) + b"\n"


def write_secondary_reports(lines: Iterable[ReportLine], drafts: Path, run: RunInfo) -> None:
    """report.jsonl must be complete when `lines` ends."""
    with (
        closing(IndexWriter(drafts / INDEX_FILE, run.rules.size)) as index,
        (drafts / "report.csv").open("w", MIB, "utf-8", newline="") as file,
    ):
        write_cells = csv.writer(file).writerow
        write_cells(table.COLUMNS)
        for row, changes, line in lines:
            write_cells(table.escape_cells(table.flatten_row(row)))
            index.add_row(row, changes, line)
        index.finish_index(drafts / "report.jsonl", run.name)


def write_in_child(lines: Iterable[ReportLine], drafts: Path, run: RunInfo, database: Path) -> None:
    """Consume `lines` while a child writes the reports from the committed `database`."""
    process, connection = processes.start_child(__name__)
    error = "the process that writes report.csv died"
    try:
        with suppress(EOFError, ConnectionError):
            connection.send_bytes(msgpack.encode((str(database), str(drafts), run)))
            deque(lines, maxlen=0)
            with suppress(ConnectionError):  # It may have failed, and sent its error.
                connection.send_bytes(b"complete")
            error = connection.recv_bytes().decode()
    finally:
        process.kill()
        process.wait()
    if error:
        raise OSError(error)


def _serve_parent(parent: Connection) -> None:
    database, drafts, run = msgpack.decode(parent.recv_bytes(), type=tuple[str, str, RunInfo])

    is_report_complete = threading.Event()

    def iter_lines() -> Iterator[ReportLine]:
        yield from iter_report_lines(RunDatabase(Path(database)))
        is_report_complete.wait()

    processes.exit_with_parent(parent, is_report_complete.set)
    try:
        write_secondary_reports(iter_lines(), Path(drafts), run)
        parent.send_bytes(b"")
    except (OSError, sqlite3.Error) as error:
        parent.send_bytes(str(error).encode())


if __name__ == "__main__":
    _serve_parent(processes.connect_to_parent())
