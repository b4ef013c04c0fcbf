"""The `faviconcrawl` command. Subcommands are imported on demand, so that `get` starts fast."""

import io
import os
import signal
import sys
from importlib import import_module

from faviconcrawl.cli.arguments import build_parser
from faviconcrawl.core.errors import CrawlError


def main() -> None:
    arguments = build_parser().parse_args()
    sys.path.append(os.getcwd())  # noqa: PTH109  (for dotted paths in settings, as Scrapy does)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # cron's locale may be ASCII
    try:
        exit_code = import_module(f"faviconcrawl.cli.{arguments.command}").run_command(arguments)
        sys.stdout.flush()
        sys.exit(exit_code)
    except BrokenPipeError:
        # The reader closed the pipe, as `head` does. Prevent another failing flush at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except CrawlError as error:
        print(error.format_line(), file=sys.stderr)
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        print("faviconcrawl: Interrupted.", file=sys.stderr)
        sys.exit(CrawlError.exit_code)
