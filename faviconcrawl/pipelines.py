"""The pipeline that records each observation. It runs before any of the user's."""

import logging
from typing import Any, Self

import msgspec
from scrapy.crawler import Crawler
from scrapy.exceptions import DropItem

from faviconcrawl.core.errors import CrawlError
from faviconcrawl.extensions import RunExtension, get_run_extension
from faviconcrawl.items import SiteItem

logger = logging.getLogger(__name__)


class RunDatabasePipeline:
    """An item that cannot be stored stops the run, because every seed must get a row."""

    def __init__(self, extension: RunExtension) -> None:
        self._extension = extension

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(get_run_extension(crawler))

    async def process_item(self, item: Any) -> Any:
        if not isinstance(item, SiteItem):  # It is a finished row, on its way to the feeds.
            return item
        try:
            row = self._extension.record_item(item)
        except CrawlError as error:
            self._extension.abort_run(error)
            raise DropItem("the run is stopping", log_level="DEBUG") from None
        except Exception as error:
            logger.exception("An observation could not be stored.")
            self._extension.abort_run(
                CrawlError(f"{item.entry[3]} could not be stored: {error!r}.")
            )
            raise DropItem("the run is stopping", log_level="DEBUG") from None
        if row:
            return msgspec.to_builtins(row)
        if self._extension.has_row_consumers:
            raise DropItem("its row is derived, and yielded, when the run ends", log_level="DEBUG")
        return item
