"""The child process of a Dask task. It crawls the shard that its parent sends."""

import pickle
import socket
import sys
import time
from pathlib import Path
from typing import Any

from msgspec import msgpack
from scrapy.crawler import AsyncCrawlerProcess

from faviconcrawl.commands.crawl import run_crawl
from faviconcrawl.core.errors import CrawlError, InputError
from faviconcrawl.core.processes import connect_to_parent, exit_with_parent
from faviconcrawl.crawl.cluster.task import ShardSpec, compute_options_digest
from faviconcrawl.crawl.tuning import choose_event_loop
from faviconcrawl.downloader.configuration import read_options
from faviconcrawl.seeds.seed_list import SeedList
from faviconcrawl.spiders.favicons import FaviconsSpider


def crawl_shard(spec: ShardSpec) -> None:
    settings = pickle.loads(spec.settings)
    try:
        options = read_options(settings)
    except InputError as error:
        raise InputError(
            f"On the Dask worker {socket.gethostname()}, in {Path.cwd()}: {error} "
            "Each worker needs its own copy of the files and modules that settings name."
        ) from None
    if compute_options_digest(options) != spec.options_digest:
        raise InputError(
            "The worker has other options than the client. It needs the same "
            "release, and the same copy of each file that a setting names."
        )
    # Dask already uses every core, and it is the merged dataset that is evaluated and rolled back.
    overrides: dict[str, Any] = {
        "FAVICON_ALLOW_OUTAGE": True,
        "FAVICON_ALLOW_SHRINK": True,
        "FAVICON_KEEP_RUNS": 1,
    }
    if spec.deadline:
        overrides["FAVICON_TIME_LIMIT"] = f"{max(spec.deadline - time.time(), 0.001):.3f}"
    settings.setdict({"FAVICON_WORKERS": settings["FAVICON_WORKERS"] or 1} | overrides, "cmdline")
    seed_list = SeedList(
        [spec.entries],
        spec.shard,
        spec.list_digest,
        passwords=spec.passwords,
        cluster_run=spec.cluster_run,
        only=spec.only,
        has_origins_only=spec.has_origins_only,
    )
    choose_event_loop(settings)
    arguments = {"seeds": seed_list, "output": spec.location}
    run_crawl(AsyncCrawlerProcess(settings), FaviconsSpider, arguments)


if __name__ == "__main__":
    parent = connect_to_parent()
    shard_spec = msgpack.decode(parent.recv_bytes(), type=ShardSpec)
    exit_with_parent(parent)
    try:
        crawl_shard(shard_spec)
    except CrawlError as error:
        parent.send_bytes(msgpack.encode(str(error)))
        sys.exit(error.exit_code)
