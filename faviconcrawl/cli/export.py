"""`faviconcrawl export`."""

import sqlite3
import sys
from argparse import Namespace
from contextlib import closing

from faviconcrawl.cli.terminal import sanitize_text
from faviconcrawl.core.errors import InputError
from faviconcrawl.reports.exports.common import resolve_location
from faviconcrawl.reports.exports.host_pngs import HostRenderer
from faviconcrawl.reports.exports.parquet import export_parquet
from faviconcrawl.reports.exports.png_directory import export_pngs
from faviconcrawl.reports.exports.sqlite_file import export_sqlite
from faviconcrawl.storage.directory import REPORTS, OutputDirectory


def run_command(arguments: Namespace) -> int:
    if not (arguments.png or arguments.sqlite or arguments.parquet):
        raise InputError("Specify a target: --png DIR, --sqlite FILE or --parquet FILE.")
    if arguments.prune and not arguments.png:
        raise InputError("--prune requires --png.")
    try:
        return _export_dataset(OutputDirectory(arguments.directory), arguments)
    except (OSError, sqlite3.Error) as error:
        raise InputError(f"Cannot export: {error}.") from None


def _export_dataset(dataset: OutputDirectory, arguments: Namespace) -> int:
    for target in filter(None, (arguments.sqlite, arguments.parquet)):
        reports = (resolve_location(f"{dataset.store.address}/{name}") for name in REPORTS)
        if resolve_location(target) in reports:
            raise InputError(f"{target} is part of the dataset. Export to another file.")
    if arguments.parquet:
        row_count = export_parquet(dataset, arguments.parquet)
        print(f"{row_count:,} rows in {arguments.parquet}", file=sys.stderr)
    if not (arguments.png or arguments.sqlite):
        return 0
    with closing(HostRenderer(dataset, arguments.sizes, arguments.theme)) as renderer:
        if arguments.png:
            png_count, pruned_count = export_pngs(renderer, arguments.png, prune=arguments.prune)
            suffix = f", {pruned_count:,} removed" if arguments.prune else ""
            print(f"{png_count:,} PNGs in {arguments.png}{suffix}", file=sys.stderr)
        if arguments.sqlite:
            host_count = export_sqlite(renderer, arguments.sqlite)
            print(f"{host_count:,} hosts in {arguments.sqlite}", file=sys.stderr)
    for error in sorted(renderer.errors):
        print(sanitize_text(error), file=sys.stderr)
    return 1 if renderer.errors else 0
