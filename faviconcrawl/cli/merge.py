"""`faviconcrawl merge`."""

import sys
from argparse import Namespace

from faviconcrawl.cli.settings import load_options
from faviconcrawl.reports.summary import format_summary
from faviconcrawl.runs.merging import merge_parts


def run_command(arguments: Namespace) -> int:
    summary = merge_parts(arguments.parts, arguments.output, load_options(arguments.settings))
    print(format_summary(summary, arguments.output), file=sys.stderr)
    return 0
