"""The spider: for each seed in the frontier, visit it and yield an item."""

import os
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any, Self

import msgspec
from scrapy import Spider
from scrapy.crawler import Crawler
from scrapy.http import Response, TextResponse
from scrapy.settings import BaseSettings

from faviconcrawl.core.errors import CrawlError, InputError
from faviconcrawl.crawl.messages import Job
from faviconcrawl.extensions import RunExtension, get_run_extension
from faviconcrawl.seeds.seed_list import SeedList
from faviconcrawl.spiders import components

# Lazy, because the main process of a pool parses no page.
lazy from faviconcrawl.parsers.page import read_page

type Seeds = str | os.PathLike[str] | Iterable[str]


class FaviconsSpider(Spider):
    """Finds the icon of each seed, and publishes the rows and files in the directory `output`.

    Give the arguments below with `-a`, to `crawl()`, or as attributes of a subclass. Afterwards
    `summary` is set if the run was published, and `error` says what went wrong, if anything did.
    """

    name = "favicons"

    seeds: Seeds | None = None
    output: str | os.PathLike[str] = "output"
    column: str | None = None
    encoding: str | None = None
    limit: str | int | None = None
    shard: str | None = None
    only: str | None = None

    summary: dict[str, Any] | None = None
    error: CrawlError | None = None

    def __init__(self, name: str | None = None, **arguments: Any) -> None:
        for argument in arguments:
            # Scrapyd adds arguments that start with an underscore.
            if not (hasattr(self, argument) or argument == "start_urls" or argument[:1] == "_"):
                known = "seeds, output, column, encoding, limit, shard and only"
                raise InputError(f"-a {argument} is not known. The arguments are {known}.")
        super().__init__(name, **arguments)

    async def start(self) -> AsyncIterator[Any]:
        run = get_run_extension(self.crawler)
        run.start_crawl(lambda: self._crawl_sites(run))
        async for item in run.items:
            yield item

    async def _crawl_sites(self, run: RunExtension) -> None:
        async with run.open_visits() as visits:
            async for job in run.frontier:
                await run.items.wait_for_capacity()
                await run.workers.wait_for_capacity(job)
                visits.create_task(self._visit_site(run, job))
        await run.publish_run()

    async def _visit_site(self, run: RunExtension, job: Job) -> None:
        """The visit itself is `Visitor.visit_site`, in this process or in a worker."""
        outcome = await run.workers.visit_site(job)
        if item := run.frontier.complete_job(outcome):  # Otherwise the site is deferred.
            run.put_item(item)

    def read_seeds(self) -> Seeds:
        """Return the sites, or the name of a file of them. Override this to use a database."""
        if self.seeds is not None and self.seeds != "":
            return self.seeds
        if self.start_urls:
            return self.start_urls
        raise InputError("Name the list of sites: -a seeds=FILE.")

    def open_seed_list(self) -> SeedList:
        seeds: object = self.read_seeds()
        if isinstance(seeds, SeedList):  # a cluster's shard, which its client has read already
            return seeds
        if not isinstance(seeds, os.PathLike | Iterable):
            type_name = type(seeds).__name__
            raise InputError(
                f"The seeds must be a file's name or an iterable of strings, not {type_name}."
            )
        source = seeds if isinstance(seeds, str | os.PathLike) else _convert_errors(seeds)
        limit = None if self.limit is None else str(self.limit)
        return SeedList.from_source(
            source, self.column, limit, self.shard, self.only, self.encoding
        )

    def parse(self, response: Response) -> Iterator[dict[str, Any]]:
        """Show what a page declares, as a visit reads it. This serves `scrapy parse`."""
        charset = response.encoding if isinstance(response, TextResponse) else None
        page = read_page(response.body, response.url, charset)
        yield {"url": response.url, **msgspec.to_builtins(page)}

    @classmethod
    def update_settings(cls, settings: BaseSettings) -> None:
        super().update_settings(settings)
        components.add_defaults(settings)

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Self:
        # `scrapy shell` has frozen the settings by now, and `scrapy parse` has replaced `start`.
        # Both only look at a page, so they get stock Scrapy and open no run.
        if not (crawler.settings.frozen or cls.start.__module__ == "scrapy.commands.parse"):
            components.add_components(crawler.settings)
        return super().from_crawler(crawler, *args, **kwargs)


def _convert_errors(seeds: Iterable[str]) -> Iterator[str]:
    """An error of the user's database must not pass for one of the output directory."""
    try:
        yield from seeds
    except Exception as error:
        raise CrawlError(f"The seeds could not be read: {error!r}.") from error
