"""Writing every report from the run database."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from isal.isal_zlib import crc32
from msgspec import json

from faviconcrawl.core.limits import MIB
from faviconcrawl.core.processes import count_cores
from faviconcrawl.core.rows import Change
from faviconcrawl.reports import secondary
from faviconcrawl.reports.gallery import Gallery
from faviconcrawl.reports.summary import RowCounter, Summary
from faviconcrawl.storage.database import RunDatabase
from faviconcrawl.storage.history import History
from faviconcrawl.storage.icon_store import IconStore
from faviconcrawl.storage.state import RunInfo

MIN_ROWS_FOR_CHILD = 30_000


class Reports(NamedTuple):
    summary: Summary
    checksum: int  # the CRC-32 of report.jsonl
    gallery_paths: list[str]


def write_reports(
    database: RunDatabase,
    run: RunInfo,
    icons: IconStore,
    drafts: Path,
    facts: Summary,
    previous_summary: Summary | None = None,
) -> Reports:
    """Write to `drafts`, where no reader looks. `facts` are the summary's keys besides counts."""
    counter, history, checksum = RowCounter(), History(database), 0
    gallery = Gallery(icons, run.name, run.rules.size)

    def write_lines() -> Iterator[secondary.ReportLine]:
        nonlocal checksum
        with (
            (drafts / "report.jsonl").open("wb", MIB) as report,
            (drafts / "changes.jsonl").open("wb", MIB) as changes,
        ):
            for row, steps, line in secondary.iter_report_lines(database):
                report.write(line)
                checksum = crc32(line, checksum)
                if row.change is not Change.SAME:
                    changes.write(line)
                counter.add_row(row)
                gallery.add_row(row, steps)
                yield row, steps, line
            for site, row in history.iter_removed_rows():
                changes.write(json.encode(row) + b"\n")
                counter.removed_count += 1
                gallery.add_row(row, history.list_changes(site))

    database.commit()
    if count_cores() > 1 and database.count_entries() >= MIN_ROWS_FOR_CHILD:
        secondary.write_in_child(write_lines(), drafts, run, database.path)
    else:
        secondary.write_secondary_reports(write_lines(), drafts, run)
    with (drafts / "history.jsonl").open("wb", MIB) as lines:
        lines.writelines(history.iter_lines())
    carried_count = database.count_sites("NOT is_visited AND unlisted_at IS NULL")
    summary = counter.build_summary(run, carried_count, facts, previous_summary)
    (drafts / "summary.json").write_bytes(json.format(json.encode(summary)) + b"\n")
    return Reports(summary, checksum, gallery.write_page(drafts / "index.html", summary))
