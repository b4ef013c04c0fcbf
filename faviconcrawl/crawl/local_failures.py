"""Reporting the visits that failed for a cause on our side, and stopping a run in which most do."""

import logging

from faviconcrawl.core import urls
from faviconcrawl.core.causes import Status
from faviconcrawl.core.errors import CrawlError
from faviconcrawl.core.options import AUTO, Options
from faviconcrawl.core.tracebacks import ExceptionLog
from faviconcrawl.items import SiteItem

logger = logging.getLogger(__name__)

_MIN_ABORTED_TO_STOP_EARLY = 200


class LocalFailureMonitor:
    """It runs in the main process, so its counts and log lines cover every worker."""

    def __init__(self, options: Options) -> None:
        self._exception_log = ExceptionLog()
        self._exception_count = self._aborted_count = 0
        self._first_cause = ""
        self._should_log_local_seed = options.local_seeds == AUTO

    def record_item(self, item: SiteItem) -> None:
        row = item.observation.row
        self._exception_log.log_new(item.exceptions, item.entry[3])
        self._exception_count += bool(item.exceptions)
        if cause := item.observation.state.abort_cause:
            self._aborted_count += 1
            self._first_cause = self._first_cause or cause
        is_refused = self._should_log_local_seed and row.status is Status.ADDRESS_REFUSED
        if is_refused and row.url and urls.is_local(urls.split_url(row.url).host):
            self._should_log_local_seed = False
            logger.warning(
                "The list is mostly public, so its local seeds are not fetched. "
                "Set FAVICON_LOCAL_SEEDS=true to fetch them."
            )

    def check_majority(self, visit_count: int, *, is_final: bool) -> None:
        """Raise CrawlError if most visits were aborted.

        Until `is_final`, `visit_count` includes visits in progress, as aborted ones end sooner.
        """
        has_enough = is_final or self._aborted_count >= _MIN_ABORTED_TO_STOP_EARLY
        if has_enough and 2 * self._aborted_count > visit_count:
            raise CrawlError(
                f"{self._aborted_count:,} of {visit_count:,} visits ended in an unexpected "
                f"exception or a proxy failure, so nothing was published. The first: "
                f"{self._first_cause.rstrip('.')}. Fix the cause."
            )

    def list_warnings(self) -> list[str]:
        if not self._exception_count:
            return []
        return [f"Visits with an unexpected exception: {self._exception_count:,}. See the log."]
