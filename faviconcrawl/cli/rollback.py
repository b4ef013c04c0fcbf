"""`faviconcrawl rollback`."""

import sys
from argparse import Namespace

from faviconcrawl.cli.terminal import format_table
from faviconcrawl.runs.rollback import list_runs, roll_back
from faviconcrawl.storage.state import RunInfo


def run_command(arguments: Namespace) -> int:
    if arguments.list:
        runs, published = list_runs(arguments.directory)
        rows = [(*_describe_run(run), "published" if run is published else "") for run in runs]
        print(format_table([("RUN", "STARTED", "HEALTH", "ROWS", "ICONS", "CHANGES", ""), *rows]))
        return 0
    run = roll_back(arguments.directory, arguments.to)
    number, started_at, _, row_count, icon_count, _ = _describe_run(run)
    message = f"Run {number} of {started_at} is published: {row_count} seeds, {icon_count} icons."
    print(message, file=sys.stderr)
    return 0


def _describe_run(run: RunInfo) -> tuple[object, ...]:
    """A run of an earlier release has no health, and one that was rebuilt may have no summary."""
    summary = run.summary or {}
    changes = summary.get("change")
    change_count = sum(changes.values()) - changes.get("same", 0) if changes else None
    counts = summary.get("rows"), summary.get("icons"), change_count
    texts = (None if count is None else f"{count:,}" for count in counts)
    return run.sequence, run.started_at, summary.get("health"), *texts
