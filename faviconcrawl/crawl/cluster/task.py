"""The Dask task: one shard's crawl, in a child process, since Dask's threads cannot host Scrapy."""

import time
from contextlib import suppress
from dataclasses import dataclass

from msgspec import Struct, msgpack

from faviconcrawl.core import processes
from faviconcrawl.core.errors import CrawlError, DirectoryLockedError, InputError
from faviconcrawl.core.options import Options
from faviconcrawl.seeds.seed_list import Entry, PartialSelection, Shard
from faviconcrawl.storage.directory import OutputDirectory
from faviconcrawl.storage.state import RunInfo

_POLL_SECONDS = 1


class ShardSpec(Struct):
    """All that a shard's crawl needs, so that the worker reads no list of its own."""

    location: str
    shard: Shard
    cluster_run: str
    list_digest: str
    entries: list[Entry]
    passwords: dict[str, str]
    only: PartialSelection | None
    has_origins_only: bool
    settings: bytes  # pickled
    options_digest: str
    deadline: float | None


@dataclass(repr=False)
class TaskArgument:
    """It has no repr: Dask logs a failed task's arguments, and a spec may hold passwords."""

    location: str
    cluster_run: str
    list_digest: str
    spec: bytes  # an encoded ShardSpec


def compute_options_digest(options: Options) -> str:
    """The client and its workers must agree on this, or their rows would differ."""
    return options.settings_digest + options.compute_digest("overrides")


def find_finished_run(location: str, cluster_run: str, list_digest: str) -> RunInfo | None:
    state = OutputDirectory(location).state
    run = state.published
    is_current = run and (run.cluster_run, run.list_digest) == (cluster_run, list_digest)
    return run if is_current and not state.unfinished else None


def crawl_part(argument: TaskArgument) -> None:
    """It is safe to repeat: a finished part is left as it is, and an unfinished one is resumed."""
    while not find_finished_run(argument.location, argument.cluster_run, argument.list_digest):
        process, connection = processes.start_child("faviconcrawl.cli.shard")
        message = None
        with connection, process, suppress(EOFError, OSError):
            connection.send_bytes(argument.spec)
            message = msgpack.decode(connection.recv_bytes())
        if (exit_code := process.returncode) == 0:
            return
        if exit_code != DirectoryLockedError.exit_code:
            error_type = InputError if exit_code == InputError.exit_code else CrawlError
            raise error_type(message or f"Exit code {exit_code}.")
        time.sleep(_POLL_SECONDS)  # An earlier client's task is still crawling this part.
