"""A progress bar on a terminal, and a periodic log line elsewhere."""

import logging
import sys
import time

from tqdm import tqdm

logger = logging.getLogger(__name__)

_LINE = "{n:,} of {total:,} done{postfix}, {rate_noinv_fmt}, {remaining} left"


class Progress:
    def __init__(
        self, total: int, done_count: int, *, interval: float, is_quiet: bool = False
    ) -> None:
        self._total, self._initial, self._interval = total, done_count, interval
        self._started_at = self._logged_at = time.monotonic()
        self._bar = None
        if sys.stderr.isatty() and not is_quiet:
            self._bar = tqdm(
                total=total,
                initial=done_count,
                unit=" sites",
                bar_format="{percentage:3.0f}% |{bar}| " + _LINE,
                dynamic_ncols=True,
                leave=False,
                smoothing=0.05,
                miniters=0,
            )

    def update_counts(self, done_count: int, found_count: int, *, is_paused: bool = False) -> None:
        now, icons = time.monotonic(), f"{found_count:,} found"
        if is_paused:
            icons += ", paused: our network is down"
        if self._bar is not None:
            self._bar.set_postfix_str(icons, refresh=False)
            self._bar.update(done_count - self._bar.n)
        elif self._interval and now - self._logged_at >= self._interval:
            self._logged_at = now
            line = tqdm.format_meter(
                done_count,
                self._total,
                now - self._started_at,
                unit=" sites",
                bar_format=_LINE,
                postfix=icons,
                initial=self._initial,
            )
            logger.info(line)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
