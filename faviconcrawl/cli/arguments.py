"""The argument parser and its help texts."""

import re
from argparse import ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from functools import partial
from pathlib import Path
from typing import Any

from faviconcrawl.core.version import __version__

_MAX_PNG_SIZE = 1024
_CRAWL_EXIT_CODES = """exit codes:
  0  published
  1  interrupted or failed; the same command resumes the run
  2  invalid list, setting or directory; nothing was changed
  3  the directory is in use by another run
  4  too many icons were lost at once (FAVICON_MAX_LOSS); the previous report is kept"""
_ROLLBACK_EXIT_CODES = """exit codes:
  0  published
  1  interrupted or failed; the same command completes it
  2  there is no such run; nothing was changed
  3  the directory is in use by another run"""


def build_parser() -> ArgumentParser:
    parser = ArgumentParser("faviconcrawl", description="Find, validate and store site icons.")
    parser.add_argument("--version", action="version", version=f"faviconcrawl {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for add in (
        _add_get,
        _add_crawl,
        _add_merge,
        _add_rollback,
        _add_show,
        _add_similar,
        _add_export,
        _add_serve,
    ):
        add(commands)
    return parser


def _add_command(commands: Any, name: str, summary: str, example: str, epilog: str = "") -> Any:
    return commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=f"example:\n  faviconcrawl {name} {example}\n\n{epilog}",
        formatter_class=RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


def _parse_setting(text: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not separator:
        raise ArgumentTypeError("expected NAME=VALUE")
    return name, value


def _parse_integer(minimum: int, maximum: int, text: str) -> int:
    if not re.fullmatch(r" *[0-9]{1,9} *", text) or not minimum <= int(text) <= maximum:
        raise ArgumentTypeError(f"expected an integer from {minimum} to {maximum}")
    return int(text)


def _parse_sizes(text: str) -> list[int]:
    return sorted({_parse_integer(1, _MAX_PNG_SIZE, size) for size in text.split(",")})


def _add_settings(command: ArgumentParser, example: str) -> None:
    add = partial(command.add_argument, dest="settings", action="append", default=[])
    description = f"a setting, such as {example}; may be repeated"
    add("-s", "--set", metavar="NAME=VALUE", type=_parse_setting, help=description)


def _add_get(commands: Any) -> None:
    summary = "print the URL of one site's best icon"
    epilog = "exit codes:\n  0  icon found\n  1  no icon found\n  2  invalid argument or setting"
    command = _add_command(commands, "get", summary, "python.org --all", epilog)
    add = command.add_argument
    add("url", metavar="URL", help="a domain, host:port or URL")
    add_format = command.add_mutually_exclusive_group().add_argument
    add_format("--json", action="store_true", help="print the whole row")
    add_format("--all", action="store_true", help="try every candidate, and print each outcome")
    add_format("--data-uri", action="store_true", help="print the icon as a data: URI")
    add("--save", metavar="FILE", type=Path, help="also write the icon's bytes to FILE")
    _add_settings(command, "FAVICON_SIZE=64")


def _add_crawl(commands: Any) -> None:
    summary = "build or refresh the icons of a list of sites"
    example = "sites.txt --output icons"
    command = _add_command(commands, "crawl", summary, example, _CRAWL_EXIT_CODES)
    add = command.add_argument
    add("seeds", metavar="SEEDS", help="text, CSV, bookmarks or OPML: a file, a URL, or -")
    add("--output", metavar="DIR", default="output", help="a path or s3:// URL (default: output)")
    add("--column", metavar="NAME", help="the name or number of the column that contains the sites")
    add("--encoding", metavar="NAME", help="the list's encoding, such as cp1252 (default: UTF-8)")
    add("--limit", metavar="N", help="read only the first N entries")
    add(
        "--only",
        metavar="FILTER",
        help="visit only `new` seeds, `failed` seeds, or the given comma-separated seeds; "
        "carry the other rows over",
    )
    _add_settings(command, "CONCURRENT_REQUESTS=64")
    add_feed = partial(add, metavar="FILE", action="append", default=[])
    add_feed("-o", dest="append", help="append rows to a Scrapy feed")
    add_feed("-O", dest="overwrite", help="write rows to a Scrapy feed")
    add("-L", "--loglevel", metavar="LEVEL", help="show Scrapy's log at LEVEL and above")
    group = command.add_argument_group("multiple machines")
    add_mode = group.add_mutually_exclusive_group().add_argument
    add_mode("--shard", metavar="2/16", help="crawl one stable partition of the list")
    add_mode("--cluster", metavar="ADDRESS", help="crawl all shards on a Dask cluster, and merge")
    shard_count = partial(_parse_integer, 1, 100_000)
    description = "the shard count for --cluster (default: the previous run's, or by list size)"
    group.add_argument("--shards", metavar="N", type=shard_count, help=description)


def _add_merge(commands: Any) -> None:
    summary = "merge the outputs of all shards into one dataset"
    command = _add_command(commands, "merge", summary, "parts/* --output icons", _CRAWL_EXIT_CODES)
    command.add_argument("parts", metavar="PART", nargs="+", help="a shard's directory or URL")
    command.add_argument("--output", metavar="DIR", required=True, help="a path or s3:// URL")
    _add_settings(command, "FAVICON_ALLOW_SHRINK=true")


def _add_rollback(commands: Any) -> None:
    summary = "publish an earlier run again"
    command = _add_command(commands, "rollback", summary, "output --to 41", _ROLLBACK_EXIT_CODES)
    command.add_argument("directory", metavar="DIR", help="a crawl's output directory or URL")
    add = command.add_mutually_exclusive_group().add_argument
    add("--list", action="store_true", help="only print the retained runs")
    description = "the run's number (default: the one before the published run)"
    add("--to", metavar="RUN", type=partial(_parse_integer, 0, 999_999_999), help=description)


def _add_show(commands: Any) -> None:
    summary = "print a site's row, each candidate's outcome, and its icon history"
    epilog = "exit codes:\n  0  site found\n  1  site not in the dataset\n  2  invalid argument"
    add = _add_command(commands, "show", summary, "output www.python.org", epilog).add_argument
    add("directory", metavar="DIR", help="a crawl's output directory")
    add("url", metavar="URL", help="a domain, host:port or URL")
    add("--json", action="store_true", help="print one JSON object")


def _add_similar(commands: Any) -> None:
    summary = "list the sites with an identical or similar icon"
    epilog = "exit codes:\n  0  matches found\n  1  no match\n  2  invalid or unknown site or file"
    add = _add_command(commands, "similar", summary, "output paypal.com", epilog).add_argument
    add("directory", metavar="DIR", help="a crawl's output directory")
    add("icon", metavar="URL|FILE", help="a site in the dataset, or an image file")
    add("--json", action="store_true", help="print a line of JSON for each site")
    add(
        "--max-distance",
        metavar="BITS",
        type=partial(_parse_integer, 0, 64),
        help="the maximum distance of perceptual hashes (default: enough for recompressed copies)",
    )


def _add_export(commands: Any) -> None:
    summary = "write a dataset as PNGs named by host, as one SQLite file, or as Parquet"
    command = _add_command(commands, "export", summary, "output --png public/icons --size 32")
    add = command.add_argument
    add("directory", metavar="DIR", help="a crawl's output directory or URL")
    add("--png", metavar="DIR", help="write <host>.png files to this directory or URL")
    add("--sqlite", metavar="FILE", help="write hosts and their PNGs to this file or URL")
    add("--parquet", metavar="FILE", help='write rows to this file or URL (the "parquet" extra)')
    description = f"the PNG size, up to {_MAX_PNG_SIZE}, or several, such as 16,32 (default: 64)"
    add("--size", dest="sizes", metavar="PIXELS", type=_parse_sizes, default=[64], help=description)
    add("--theme", choices=("light", "dark"), help="make every PNG legible on that background")
    add("--prune", action="store_true", help="remove the PNGs that only an earlier export wrote")


def _add_serve(commands: Any) -> None:
    summary = 'serve icons over HTTP (the "serve" extra)'
    command = _add_command(commands, "serve", summary, "output --port 8080")
    add = command.add_argument
    add("directory", metavar="DIR", nargs="?", help="a crawl's output; optional with --fetch")
    add("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    port = partial(_parse_integer, 0, 65535)
    description = "the port to listen on, or 0 for any free port (default: 8080)"
    add("--port", metavar="N", type=port, default=8080, help=description)
    add("--fetch", action="store_true", help="visit sites that the dataset does not have")
    add("--cache", metavar="DIR", help="--fetch's cache (default: ~/.cache/faviconcrawl/service)")
    megabytes = partial(_parse_integer, 1, 1_000_000)
    description = "the maximum size of the cache (default: 256)"
    add("--cache-size", metavar="MB", type=megabytes, default=256, help=description)
    add("--access-log", action="store_true", help="log each request, including the site's name")
    _add_settings(command, "DOWNLOAD_TIMEOUT=5")
