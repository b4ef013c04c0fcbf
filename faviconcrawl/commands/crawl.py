"""`scrapy crawl`, ending with a summary or one clear line, and a reliable exit code."""

import argparse
import asyncio
import logging
import os
import sys
from contextlib import suppress
from typing import Any, cast

from scrapy.commands import crawl
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.settings import BaseSettings
from scrapy.spiderloader import get_spider_loader

from faviconcrawl.core.errors import CrawlError, InputError
from faviconcrawl.crawl.tuning import choose_event_loop, tune_process
from faviconcrawl.extensions import PRINTS_OUTCOME
from faviconcrawl.reports.summary import format_summary
from faviconcrawl.spiders.favicons import FaviconsSpider

logger = logging.getLogger(__name__)


class Command(crawl.Command):
    """For any spider but ours and its subclasses, this is Scrapy's own command."""

    _spider_class: type[FaviconsSpider] | None = None

    def process_options(self, args: list[str], opts: argparse.Namespace) -> None:
        super().process_options(args, opts)
        assert self.settings is not None
        loader = get_spider_loader(self.settings)
        with suppress(KeyError):  # Scrapy reports a name that it does not know.
            if len(args) == 1 and issubclass(spider_class := loader.load(args[0]), FaviconsSpider):
                self._spider_class = spider_class
                choose_event_loop(self.settings, spider_class.custom_settings)

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        if self._spider_class is None:
            super().run(args, opts)
            return
        process = cast("AsyncCrawlerProcess", self.crawler_process)
        try:
            run_crawl(process, self._spider_class, opts.spargs)
        except CrawlError as error:
            _print_outcome(error.format_line(), logging.ERROR, process.settings)
            self.exitcode = error.exit_code


def run_crawl(
    process: AsyncCrawlerProcess, spider_class: type[FaviconsSpider], arguments: dict[str, Any]
) -> None:
    """Crawl, and print the summary. Raises CrawlError unless the run is published."""
    tune_process()
    crawler = process.create_crawler(spider_class)
    crawler.settings.set(PRINTS_OUTCOME, True)
    crawling: asyncio.Task[None] = process.crawl(crawler, **arguments)
    process.start()
    if not crawling.cancelled() and (error := crawling.exception()):
        if isinstance(error, CrawlError):
            raise error
        raise InputError(f"The crawl cannot start: {type(error).__name__}: {error}")
    spider = cast("FaviconsSpider | None", crawler.spider)
    if spider is None or spider.summary is None or spider.error:
        raise (spider and spider.error) or CrawlError("The run was interrupted.")
    if spider.settings.getbool("LOG_ENABLED"):
        summary = format_summary(spider.summary, os.fspath(spider.output))
        _print_outcome(summary, logging.INFO, process.settings)


def _print_outcome(text: str, level: int, settings: BaseSettings) -> None:
    print(text, file=sys.stderr)
    if settings["LOG_FILE"]:  # Under Scrapyd, the log is all that a job's owner sees.
        logger.log(level, text)
