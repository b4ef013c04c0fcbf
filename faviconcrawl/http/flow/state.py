"""The limiter's state for one key: an AIMD concurrency limit, a pace and a circuit breaker."""

from typing import NamedTuple

from msgspec import Struct

_MIN_BACKOFF_SECONDS = 0.1
_MIN_INTERVAL_SECONDS, _MAX_INTERVAL_SECONDS = 0.01, 2.0
_RETENTION_SECONDS = 60.0


class BreakerPolicy(NamedTuple):
    """The breaker opens when both minimums pass without a success."""

    min_failures: int
    min_seconds: float
    open_seconds: float


class LimitState(Struct, gc=False):
    """It holds only numbers, so that it fits in a slot of the table that workers share."""

    active_count: float = 0
    limit: float = 0  # 0 until it is first decreased
    decreased_at: float = 0
    ready_at: float = 0  # no permit is granted before this time
    interval: float = 0  # between two permits
    backoff: float = 0  # the last pause, which doubles until a success
    throttled_at: float = 0
    recovered_at: float = 0  # when a throttled request last succeeded on a retry

    failure_count: float = 0  # since the last success
    failing_since: float = 0
    failed_at: float = 0
    failure_scope: float = 0  # a hash of the origin that fails, or 0 for the whole key
    failure_status: float = 0  # the HTTP status, or 0 for timeouts
    open_until: float = 0

    claimed_by: float = 0  # the number of the worker that gets the next permit
    claimed_at: float = 0
    next_claimant: float = 0  # a worker that found the claim taken

    def get_expiry(self) -> float:
        """Return the time after which all but `active_count` may be forgotten."""
        last_event_at = max(self.throttled_at, self.failed_at)
        retained_until = last_event_at and last_event_at + _RETENTION_SECONDS
        return max(self.ready_at, self.open_until, retained_until, self.claimed_at + 1)

    def is_rate_limiting(self, now: float) -> bool:
        """Return whether a recent retry showed that the server only wants a lower rate."""
        return bool(self.recovered_at) and now - self.recovered_at < _RETENTION_SECONDS

    def pause_until(self, time: float) -> None:
        self.ready_at = max(self.ready_at, time)

    def increase_limit(self) -> None:
        self.backoff = 0
        self.interval = self.interval * 0.97 if self.interval > _MIN_INTERVAL_SECONDS / 2 else 0
        if self.limit:
            self.limit += 0.5 / self.limit

    def decrease_limit(self, sent_at: float, now: float, factor: float, minimum: int) -> bool:
        """Decrease once for all the requests that were in flight together. Return whether."""
        if sent_at < self.decreased_at:
            return False
        self.decreased_at = now
        self.limit = max(minimum, (self.limit or self.active_count) * factor)
        return True

    def increase_backoff(self, now: float, max_seconds: float) -> None:
        if not self.backoff:
            longer = max(1.5 * self.interval, _MIN_INTERVAL_SECONDS)
            self.interval = min(longer, _MAX_INTERVAL_SECONDS)
        self.backoff = min(max(2 * self.backoff, _MIN_BACKOFF_SECONDS), max_seconds)
        self.pause_until(now + self.backoff)

    def is_open(self, scope: int, now: float) -> bool:
        return self.open_until > now and self.failure_scope in (0, scope)

    def record_failure(self, policy: BreakerPolicy, scope: int, status: int, now: float) -> None:
        if scope != self.failure_scope and self.open_until > now and not self.failure_scope:
            return  # A timeout must not narrow a breaker that is open for the whole key.
        if scope != self.failure_scope:
            self.reset_breaker()
        if not self.failure_count:
            self.failing_since, self.failure_scope = now, scope
        self.failure_count += 1
        self.failed_at, self.failure_status = now, status
        has_enough = self.failure_count >= policy.min_failures
        if has_enough and now - self.failing_since >= policy.min_seconds:
            self.open_until = max(self.open_until, now + policy.open_seconds)

    def record_success(self, scope: int) -> None:
        if not self.failure_scope:
            self.failure_count = 0  # The wait that a server asked for still applies.
        elif self.failure_scope == scope:
            self.reset_breaker()

    def reset_breaker(self) -> None:
        self.failure_count = self.open_until = 0
