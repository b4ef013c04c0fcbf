"""Finding out whether any of the user's components receives a signal."""

from collections.abc import Iterable

from pydispatch import dispatcher
from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.extensions.corestats import CoreStats

REQUEST_SIGNALS = (
    signals.request_reached_downloader,
    signals.request_left_downloader,
    signals.response_downloaded,
    signals.response_received,
)


def list_receivers(
    crawler: Crawler, signal_list: Iterable[object], ignored_owners: tuple[type, ...] = ()
) -> list[object]:
    """Leave out the methods of `ignored_owners` and of CoreStats, which only counts."""
    return [
        receiver
        for signal in signal_list
        for receiver in dispatcher.liveReceivers(dispatcher.getAllReceivers(crawler, signal))
        if not isinstance(getattr(receiver, "__self__", None), (CoreStats, *ignored_owners))
    ]
