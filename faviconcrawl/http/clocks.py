"""Clocks that charge a site for its own latency, and never for our CPU load."""

import asyncio
import math
import time
from collections.abc import Callable

_TICK_SECONDS = 0.1
_MIN_SUSPENSION_SECONDS = 2.0


class LoopClock:
    """The time source of all flow control. Tests pass a simulated `get_time`.

    It calls each of `tick_callbacks` ten times a second, so that no request needs a timer.
    """

    def __init__(self, get_time: Callable[[], float] = time.monotonic) -> None:
        self.get_time = get_time  # comparable between processes
        self.tick_callbacks: list[Callable[[], None]] = []
        self.lag = 0.0  # the moving average of how late ticks run, which measures CPU load
        self._lost_seconds, self._resumed_at = 0.0, -math.inf
        self._schedule_tick()

    def get_active_time(self) -> float:
        """Return a time that stops while the event loop is more than one tick late."""
        return min(self.get_time(), self._next_tick_at + _TICK_SECONDS) - self._lost_seconds

    def is_suspended_since(self, start: float) -> bool:
        """Return whether the process was stopped for seconds since `get_time()` gave `start`."""
        is_late = self.get_time() - self._next_tick_at > _MIN_SUSPENSION_SECONDS
        return is_late or self._resumed_at > start

    def close(self) -> None:
        self._timer.cancel()
        self.tick_callbacks.clear()

    def _schedule_tick(self) -> None:
        self._next_tick_at = self.get_time() + _TICK_SECONDS
        self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._run_tick)

    def _run_tick(self) -> None:
        delay = self.get_time() - self._next_tick_at
        self._lost_seconds += max(0.0, delay - _TICK_SECONDS)
        self.lag += (min(delay, 1.0) - self.lag) / 4
        if delay > _MIN_SUSPENSION_SECONDS:
            self._resumed_at = self.get_time()
        self._schedule_tick()
        for callback in self.tick_callbacks:
            callback()


class SiteTimer:
    """A site's time budget. It runs inside `with timer:`, while a request is in flight.

    With `counts_waits`, for a caller who waits for the result, queueing counts too.
    """

    def __init__(self, clock: LoopClock, seconds: float, *, counts_waits: bool = False) -> None:
        self._get_time, self._budget = clock.get_active_time, seconds
        self._deadline = self._get_time() + seconds if counts_waits else math.inf
        self._transfer_count = 0
        self._started_at = self._elapsed = 0.0

    def __enter__(self) -> None:
        if not self._transfer_count:
            self._started_at = self._get_time()
        self._transfer_count += 1

    def __exit__(self, *_: object) -> None:
        self._transfer_count -= 1
        if not self._transfer_count:
            self._elapsed += self._get_time() - self._started_at

    def get_elapsed(self) -> float:
        running = self._get_time() - self._started_at if self._transfer_count else 0.0
        return self._elapsed + running

    def get_remaining(self) -> float:
        remaining = self._budget - self.get_elapsed()
        return remaining if self._deadline == math.inf else min(remaining, self.get_max_wait())

    def get_max_wait(self) -> float:
        """Return how long a request may wait for a permit."""
        return self._deadline - self._get_time()

    def charge(self, seconds: float) -> None:
        self._budget -= seconds


class HedgeTimer:
    """Decides when a request is slow enough to start the next candidates beside it."""

    def __init__(self, clock: LoopClock, timeout: float) -> None:
        self._timeout, self._mean_latency = timeout, 0.0
        # Each callback is called once, when its timer has elapsed that many seconds.
        self.alarms: dict[Callable[[], object], tuple[SiteTimer, float]] = {}
        clock.tick_callbacks.append(self._call_due_alarms)

    def record_latency(self, latency: float) -> None:
        self._mean_latency += (latency - self._mean_latency) / 64

    def get_delay(self) -> float:
        """It follows the mean latency: if all requests are slow, hedging would only add load."""
        return min(max(0.15 * self._timeout, 5 * self._mean_latency), 0.8 * self._timeout)

    def _call_due_alarms(self) -> None:
        for callback, (timer, seconds) in list(self.alarms.items()):
            if timer.get_elapsed() >= seconds:
                del self.alarms[callback]
                callback()
