"""Replacing the published run. A crawl, a merge and a rollback all do it this way.

The state first names its successor as `incoming`. The rename of report.jsonl is the commit: after
a crash, the successor takes effect if that file is its report, and is dropped otherwise.
"""

from contextlib import closing, suppress

from msgspec.structs import replace

from faviconcrawl.reports.writer import write_reports
from faviconcrawl.storage import recovery
from faviconcrawl.storage.database import RunDatabase
from faviconcrawl.storage.directory import OutputDirectory
from faviconcrawl.storage.icon_store import IconStore
from faviconcrawl.storage.state import DamagedError, RunInfo, State


def publish_state(directory: OutputDirectory, state: State) -> None:
    """Make `state` the current one. The reports of its published run are in `directory.scratch`."""
    directory.show_reports(state)
    _complete_publication(directory, state)


def settle_publication(directory: OutputDirectory, icons: IconStore) -> None:
    """Complete or drop a publication that was interrupted. The directory must be locked."""
    if directory.state.incoming is None:
        return
    incoming = directory.read_visible_state()
    if incoming is directory.state:
        directory.save_state(replace(incoming, incoming=None))
        return
    assert incoming.published
    with suppress(DamagedError):  # The next run rebuilds the database from report.jsonl.
        incoming = replace(
            incoming, published=rewrite_reports(directory, icons, incoming.published)
        )
        directory.show_reports(incoming)
    icons.close()  # Its journal is about to be removed.
    _complete_publication(directory, incoming)


def rewrite_reports(directory: OutputDirectory, icons: IconStore, run: RunInfo) -> RunInfo:
    """Write the reports of a sealed run to `directory.scratch` again. Raises DamagedError."""
    path = recovery.fetch_database(directory, run, directory.scratch)
    with closing(RunDatabase(path, read_only=True)) as database:
        reports = write_reports(database, run, icons, directory.scratch, run.summary or {})
    return replace(run, summary=reports.summary, report_checksum=reports.checksum)


def _complete_publication(directory: OutputDirectory, state: State) -> None:
    if state.is_delivering:  # Only a new run removes files, and a rollback does not.
        directory.remove_garbage()
    directory.save_state(state)
