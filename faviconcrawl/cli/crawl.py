"""`faviconcrawl crawl`: the Scrapy command from any directory, or the same crawl on a cluster."""

import logging
import signal
import sys
from argparse import Namespace

from scrapy import cmdline
from scrapy.settings import Settings

from faviconcrawl import settings as project
from faviconcrawl.cli.settings import load_project_settings
from faviconcrawl.core.errors import InputError
lazy from faviconcrawl.crawl.cluster.client import crawl_on_cluster
lazy from faviconcrawl.downloader import configuration
lazy from faviconcrawl.downloader.unsupported import reject_unsupported_settings
lazy from faviconcrawl.reports.summary import format_summary
lazy from faviconcrawl.seeds.seed_list import SeedList


def run_command(arguments: Namespace) -> int:
    settings = load_project_settings()
    # These also apply with a settings module that does not extend ours.
    settings.setdict({"COMMANDS_MODULE": project.COMMANDS_MODULE}, "cmdline")
    settings.add_to_list("SPIDER_MODULES", *project.SPIDER_MODULES)
    if arguments.cluster:
        return _run_on_cluster(arguments, settings)
    if arguments.shards:
        raise InputError("--shards requires --cluster. For a single shard, use --shard 2/16.")
    argv = ["scrapy", "crawl", "favicons"]
    for name in ("seeds", "output", "column", "encoding", "limit", "shard", "only"):
        if (value := getattr(arguments, name)) is not None:
            argv += ["-a", f"{name}={value}"]
    argv += [f"--set={name}={value}" for name, value in arguments.settings]
    argv += [f"--output={feed}" for feed in arguments.append]
    argv += [f"--overwrite-output={feed}" for feed in arguments.overwrite]
    argv += ["-L", arguments.loglevel] if arguments.loglevel else []
    cmdline.execute(argv, settings)
    return 0


def _run_on_cluster(arguments: Namespace, settings: Settings) -> int:
    settings.setdict(dict(arguments.settings), "cmdline")
    if arguments.append or arguments.overwrite or settings.getdict("FEEDS"):
        raise InputError("Feeds are not written with --cluster. Use the merged report.")
    logging.basicConfig(format=settings["LOG_FORMAT"], datefmt=settings["LOG_DATEFORMAT"])
    logging.getLogger("faviconcrawl").setLevel(arguments.loglevel or settings["LOG_LEVEL"])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    seed_list = SeedList.from_source(
        arguments.seeds, arguments.column, arguments.limit, None, arguments.only, arguments.encoding
    )
    reject_unsupported_settings(settings, [arguments.seeds, arguments.output])
    configuration.resolve_local_seeds(settings, seed_list)
    options = configuration.read_options(settings)
    pickled_settings = configuration.pickle_settings(settings, is_complete=True)
    summary = crawl_on_cluster(
        arguments.cluster, seed_list, arguments.output, options, pickled_settings, arguments.shards
    )
    print(format_summary(summary, arguments.output), file=sys.stderr)
    return 0
