"""The limiter applied to a process: how many visits and requests it runs at once."""

import math
import resource

from faviconcrawl.core.options import Options
from faviconcrawl.http.clocks import LoopClock
from faviconcrawl.http.connections import FILES_PER_VISIT
from faviconcrawl.http.flow.body_budget import BodyBudget
from faviconcrawl.http.flow.limiter import AdaptiveLimiter
from faviconcrawl.http.visit_context import VisitContext

INITIAL_CONCURRENCY = 320
MIN_CONCURRENCY = 8
MAX_BLOCKED_VISITS = 2048  # Further blocked visits keep their permit.
_IDLE_LAG_SECONDS, _BUSY_LAG_SECONDS = 0.008, 0.04
_HOLD_AFTER_DECREASE_SECONDS = 15.0
_RESERVED_FILES = 64
_CONNECTION_LINGER_SECONDS = 2.0
_MAX_BOUNDED_WAIT_SECONDS = 1800.0
_VISITS, _REQUESTS = "#visits", "#requests"


class ConcurrencyController:
    """Increases the limit on visits while the CPU is idle, and decreases it on congestion."""

    def __init__(self, options: Options, limiter: AdaptiveLimiter, clock: LoopClock) -> None:
        self._limiter, self._clock = limiter, clock
        self.maximum = maximum = _fit_to_file_limit(options.concurrency)
        self._visits = limiter.add_process_key(_VISITS, min(maximum, INITIAL_CONCURRENCY))
        self._requests = limiter.add_process_key(_REQUESTS, maximum)
        self.body_budget = BodyBudget()
        self.idle_timeout = 4 * options.site_timeout  # the watchdog's
        # Set by the transport, for each tick.
        self.slow_transfer_count, self.has_progress = 0, False
        self._running: set[VisitContext] = set()
        self._blocked: dict[VisitContext, int] = {}  # with the number of its blocked requests
        clock.tick_callbacks += (self._adjust_limit, self._cancel_stalled_visits)

    @property
    def can_decrease(self) -> bool:
        return self._visits.limit > MIN_CONCURRENCY

    @property
    def has_many_blocked_visits(self) -> bool:
        return len(self._blocked) > MAX_BLOCKED_VISITS / 2

    async def start_visit(self, priority: float = 0) -> VisitContext:
        """Wait for a permit. Pass the result to `finish_visit`."""
        if not self._limiter.try_acquire(_VISITS, self.maximum):
            await self._limiter.wait_for_permit(_VISITS, self.maximum, priority)
        visit = VisitContext(self._clock, self._clock.get_time(), self._count_blocked)
        visit.mark_active()
        self._running.add(visit)
        return visit

    def finish_visit(self, visit: VisitContext) -> None:
        self._running.remove(visit)
        visit.connections.clear()
        self.body_budget.release_bytes(visit)
        if self._blocked.pop(visit, None) is None:
            self._limiter.release_permit(_VISITS)

    async def start_request(self, visit: VisitContext) -> None:
        if not self._limiter.try_acquire(_REQUESTS, self.maximum):
            await visit.wait_bounded(self._limiter.wait_for_permit(_REQUESTS, self.maximum, 0))

    def finish_request(self) -> None:
        self._limiter.release_permit(_REQUESTS)

    def set_paused(self, is_paused: bool) -> None:
        """While paused, no visit starts."""
        self._visits.ready_at = math.inf if is_paused else 0
        self._limiter.wake_waiters(_VISITS)

    def decrease_limit(self) -> None:
        if self.can_decrease:
            now = self._clock.get_time()
            self._visits.limit = min(self._visits.limit, INITIAL_CONCURRENCY)
            self._visits.decrease_limit(now, now, 0.25, MIN_CONCURRENCY)
            self._scale_limit(1)

    def _adjust_limit(self) -> None:
        visits, lag = self._visits, self._clock.lag
        if lag > _BUSY_LAG_SECONDS and visits.limit > INITIAL_CONCURRENCY:
            self._scale_limit(0.98)  # More visits would only cost memory.
        elif lag < _IDLE_LAG_SECONDS and self._limiter.count_waiters(_VISITS):
            held_until = visits.decreased_at and visits.decreased_at + _HOLD_AFTER_DECREASE_SECONDS
            has_bandwidth = self.has_progress and self.slow_transfer_count <= visits.limit / 10
            if has_bandwidth and self._clock.get_time() > held_until:
                self._scale_limit(1.01 if visits.decreased_at else 1.06)
        self.has_progress = False

    def _scale_limit(self, factor: float) -> None:
        self._visits.limit = min(self._visits.limit * factor, self.maximum)
        if self._visits.decreased_at:  # Visits hedge their requests, and blocked ones return.
            self._requests.limit = 1.5 * self._visits.limit
        self._limiter.wake_waiters(_VISITS)
        self._limiter.wake_waiters(_REQUESTS)

    def _count_blocked(self, visit: VisitContext, change: int) -> None:
        if visit in self._blocked:
            self._blocked[visit] += change
            if not self._blocked[visit]:
                del self._blocked[visit]
                self._visits.active_count += 1  # without queueing: new visits wait instead
        elif change > 0 and visit in self._running and len(self._blocked) < MAX_BLOCKED_VISITS:
            self._blocked[visit] = 1
            self._limiter.release_permit(_VISITS)

    def _cancel_stalled_visits(self) -> None:
        """The watchdog. It also closes the connections of visits that stay blocked."""
        now = self._clock.get_active_time()
        for visit in self._running:
            timeout = self.idle_timeout
            if visit.wait_count:
                timeout += _MAX_BOUNDED_WAIT_SECONDS
            elif visit.first_response_timeout and not visit.has_response:
                timeout = visit.first_response_timeout
            if (idle := now - visit.active_at) > timeout:
                visit.cancel()
            elif idle > _CONNECTION_LINGER_SECONDS and visit in self._blocked:
                visit.connections.clear()


def _fit_to_file_limit(concurrency: int) -> int:
    max_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if max_files == resource.RLIM_INFINITY:
        return concurrency
    return max(1, min(concurrency, (max_files - _RESERVED_FILES) // FILES_PER_VISIT))
