"""Unexpected exceptions, serialized for transfer between processes and logged once."""

import logging
import traceback
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

# Lazy, because the image helper needs no URL parser until it reports an exception.
lazy from faviconcrawl.core.sanitize import sanitize_text

logger = logging.getLogger(__name__)

_PACKAGE_DIRECTORY = str(Path(__file__).parents[1])


class ExceptionReport(Struct, frozen=True, array_like=True):
    key: str  # identifies the bug, independent of the site and the message
    summary: str
    traceback: str


def report_exception(error: BaseException) -> ExceptionReport:
    """Omit callers of the package's innermost frame from the key: one bug has many call paths."""
    locations: list[str] = []
    for frame, line_number in traceback.walk_tb(error.__traceback__):
        if (filename := frame.f_code.co_filename).startswith(_PACKAGE_DIRECTORY):
            locations.clear()
        locations.append(f"{filename}:{line_number}")
    key = " ".join([type(error).__qualname__, *locations])
    text = "".join(traceback.format_exception(error)).rstrip()
    return ExceptionReport(key, sanitize_text(repr(error)), sanitize_text(text))


class ExceptionLog:
    def __init__(self) -> None:
        self._logged_keys: set[str] = set()

    def log_new(self, reports: Iterable[ExceptionReport], site: str) -> None:
        for report in reports:
            if report.key not in self._logged_keys:
                self._logged_keys.add(report.key)
                message = "Unexpected exception in the visit to %s. Repeats are not logged.\n%s"
                logger.error(message, site, report.traceback)
