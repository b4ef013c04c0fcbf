"""Splitting a list into shards, handing them to Dask, and merging the parts."""

import logging
import math
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any

from msgspec import msgpack

from faviconcrawl.core.errors import CrawlError, InputError
from faviconcrawl.core.options import Options
from faviconcrawl.core.rows import format_timestamp
from faviconcrawl.crawl.cluster.task import (
    ShardSpec,
    TaskArgument,
    compute_options_digest,
    crawl_part,
    find_finished_run,
)
from faviconcrawl.crawl.progress import Progress
from faviconcrawl.runs.merging import merge_into_run
from faviconcrawl.runs.parts import Part
from faviconcrawl.runs.run import Run
from faviconcrawl.seeds.seed_list import Entry, SeedList, Shard, get_shard_number
from faviconcrawl.storage.database import RunDatabase
from faviconcrawl.storage.file_store import convert_storage_errors

logger = logging.getLogger(__name__)

_MIN_SHARDS = 8
_SEEDS_PER_SHARD = 250_000
_RETRIES = 3
_SCHEDULER_LOST = "The Dask scheduler is gone, or has cancelled the shards."


def crawl_on_cluster(
    address: str,
    seed_list: SeedList,
    output: str,
    options: Options,
    settings: bytes,
    shards: int | None,
) -> dict[str, Any]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError('--cluster needs Dask: install the "cluster" extra.') from None
    # It logs a traceback for each failure that we put in one line.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        client = Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client, closing(Run(output, options, seed_list)) as run, convert_storage_errors(output):
        if run.is_published:
            return merge_into_run(run, [])
        # A site's history is in its shard, so the number of shards stays as it was.
        previous = run.directory.state.published
        previous_count = run.info.shard_count or (previous and previous.shard_count)
        default_count = max(_MIN_SHARDS, math.ceil(seed_list.total / _SEEDS_PER_SHARD))
        run.info.shard_count = shard_count = shards or previous_count or default_count
        run.directory.set_unfinished(run.info)
        shard_tasks = _ShardTasks(run, seed_list, options, settings, shard_count)
        return merge_into_run(run, shard_tasks.crawl_shards(client))


class _ShardTasks:
    def __init__(
        self, run: Run, seed_list: SeedList, options: Options, settings: bytes, shard_count: int
    ) -> None:
        self._run, self._seed_list, self._settings = run, seed_list, settings
        # After the list is edited, a finished shard must run again, and an unfinished one resumes.
        self._identity = run.info.name, seed_list.digest
        self._options_digest = compute_options_digest(options)
        self._deadline = time.time() + options.time_limit if options.time_limit else None
        self._shard_count, self._numbers = shard_count, _split_entries(run.database, shard_count)
        self._done_count = self._found_count = 0

    def crawl_shards(self, client: Any) -> list[Part]:
        from distributed import as_completed

        remaining = [number for number in self._numbers if not self._count_finished_part(number)]
        logger.info("%d of %d shards are left to crawl.", len(remaining), len(self._numbers))
        if not client.nthreads():
            logger.warning("The cluster has no workers yet; waiting for them.")
        tasks = self._submit_tasks(client, remaining)
        running: Any = as_completed(loop=client.loop)  # type: ignore[no-untyped-call]

        def submit_more_tasks() -> None:
            """Tasks hold their seeds, so only a few more are submitted than can run."""
            try:
                capacity = 2 * sum(client.nthreads().values()) + 4 - running.count()
                running.update(list(islice(tasks, max(capacity, 0))))
            except OSError, RuntimeError:
                raise CrawlError(_SCHEDULER_LOST) from None

        submit_more_tasks()
        with closing(Progress(self._seed_list.total, self._done_count, interval=1)) as progress:
            for task in running:
                self._check_task(task)
                self._run.info.active_at = format_timestamp()
                self._run.directory.set_unfinished(self._run.info)
                progress.update_counts(self._done_count, self._found_count)
                submit_more_tasks()
        return [Part(self._get_location(number)) for number in self._numbers]

    def _submit_tasks(self, client: Any, numbers: list[int]) -> Iterator[Any]:
        cluster_run, passwords = self._run.info.name, self._seed_list.passwords
        for number in numbers:
            entries = _load_entries(self._run.database, number)
            location = self._get_location(number)
            spec = ShardSpec(
                location,
                Shard(number, self._shard_count),
                cluster_run,
                self._seed_list.digest,
                entries,
                {site: passwords[site] for *_, site in entries if site in passwords},
                self._seed_list.only,
                self._seed_list.has_origins_only,
                self._settings,
                self._options_digest,
                self._deadline,
            )
            argument = TaskArgument(location, *self._identity, msgpack.encode(spec))
            key = ("faviconcrawl", *self._identity, self._shard_count, number)
            yield client.submit(crawl_part, argument, key=key, retries=_RETRIES)

    def _check_task(self, task: Any) -> None:
        shard = Shard(task.key[-1], self._shard_count)
        try:
            task.result()
        except CancelledError:
            raise CrawlError(_SCHEDULER_LOST) from None
        except Exception as error:
            error_type = InputError if isinstance(error, InputError) else CrawlError
            raise error_type(f"Shard {shard} failed: {error}") from None
        if not self._count_finished_part(shard.number):
            raise InputError(
                f"Shard {shard} finished, but is not in {self._get_location(shard.number)}. "
                "The output must be a URL, or a directory that the workers share."
            )

    def _count_finished_part(self, number: int) -> bool:
        info = find_finished_run(self._get_location(number), *self._identity)
        if info and info.summary:
            self._done_count += info.summary["rows"]
            self._found_count += info.summary["icons"]
        return info is not None

    def _get_location(self, number: int) -> str:
        root = self._run.directory.store.address
        return f"{root}/state/parts/{number}-of-{self._shard_count}"


def _split_entries(database: RunDatabase, shard_count: int) -> list[int]:
    """Prepare for `_load_entries`, and return the numbers of the shards that have any."""
    get_shard = partial(get_shard_number, shard_count=shard_count)
    database.connection.create_function("get_shard", 1, get_shard)
    database.executescript(
        """CREATE TEMP TABLE shards AS SELECT get_shard(site) AS shard, position FROM main.entries;
           CREATE INDEX temp.by_shard ON shards (shard, position)"""
    )
    return [shard for (shard,) in database.execute("SELECT DISTINCT shard FROM shards ORDER BY 1")]


def _load_entries(database: RunDatabase, shard: int) -> list[Entry]:
    query = "SELECT e.* FROM shards CROSS JOIN main.entries e USING (position) WHERE shard = ?"
    return database.execute(query, (shard,)).fetchall()
