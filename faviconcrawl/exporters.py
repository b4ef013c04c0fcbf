"""The spider's feed components: valid CSV and XML, and files that survive a crash."""

import re
import tempfile
from pathlib import Path
from typing import IO, Any

from itemadapter import ItemAdapter
from scrapy import Spider, exporters
from scrapy.extensions import feedexport

from faviconcrawl.extensions import get_run_extension
from faviconcrawl.reports import table

_INVALID_XML_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class CsvExporter(exporters.CsvItemExporter):
    """It writes the columns of report.csv, and any that a pipeline adds."""

    def export_item(self, item: Any) -> None:
        super().export_item(table.flatten_item(ItemAdapter(item).asdict()))


class XmlExporter(exporters.XmlItemExporter):
    """An element's name cannot start with a digit, so the size `32` becomes `size_32`."""

    def export_item(self, item: Any) -> None:
        super().export_item(_make_xml_safe(ItemAdapter(item).asdict()))


class FileFeedStorage(feedexport.FileFeedStorage):
    """It collects the rows in a temporary file, so that a failed run leaves the feed as it was."""

    def open(self, spider: Spider) -> IO[bytes]:
        self._feed_files = get_run_extension(spider.crawler).feed_files
        return tempfile.TemporaryFile(dir=spider.settings["FEED_TEMPDIR"])

    def store(self, file: IO[bytes]) -> None:
        with file:
            self._feed_files.write_feed(Path(self.path).absolute(), file, self.write_mode)


def _make_xml_safe(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            f"size_{key}" if str(key).isdecimal() else key: _make_xml_safe(item)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return list(map(_make_xml_safe, value))
    return _INVALID_XML_CHARACTERS.sub("\ufffd", value) if isinstance(value, str) else value
