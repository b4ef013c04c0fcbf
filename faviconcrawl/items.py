"""The item that the spider yields for each visited site."""

from msgspec import Struct

from faviconcrawl.core.records import Observation
from faviconcrawl.core.tracebacks import ExceptionReport
from faviconcrawl.seeds.seed_list import Entry


class SiteItem(Struct, frozen=True):
    """Its files are already stored. Users' pipelines and feeds get its row, as a dict."""

    entry: Entry
    observation: Observation
    exceptions: list[ExceptionReport] = []
