"""The limiter applied to hosts and addresses: what each response does to the server's state."""

import asyncio
import math
import zlib
from collections.abc import Awaitable
from functools import partial

from faviconcrawl.core import limits
from faviconcrawl.core.causes import Cause
from faviconcrawl.core.options import Options
from faviconcrawl.http import resources
from faviconcrawl.http.clocks import LoopClock
from faviconcrawl.http.errors import FetchError
from faviconcrawl.http.flow.concurrency import ConcurrencyController
from faviconcrawl.http.flow.limiter import AdaptiveLimiter
from faviconcrawl.http.flow.retry_after import get_throttle_delay
from faviconcrawl.http.flow.state import BreakerPolicy, LimitState
from faviconcrawl.http.messages import FetchRequest, FetchResponse, Send
from faviconcrawl.http.visit_context import FullQueue

MIN_QUEUE_LENGTH, MAX_QUEUE_LENGTH = 8, 512
_TARGET_QUEUE_SECONDS = 20.0
_MAX_BACKOFF_SECONDS, _MAX_BACKOFF_WITHOUT_QUEUE_SECONDS = 8.0, 0.5
_THROTTLE_POLICY = BreakerPolicy(1, 2.0 * limits.MAX_SERVER_WAIT_SECONDS, 60.0)
# An address is throttled only by two responses this close. The shorter time is for a visit that
# was throttled before: it is less than one visit takes to retry, so the responses are two visits'.
_ADDRESS_WINDOW_SECONDS, _ADDRESS_BURST_SECONDS = 2.0, 0.05


class ServerThrottle:
    def __init__(
        self,
        options: Options,
        limiter: AdaptiveLimiter,
        concurrency: ConcurrencyController,
        clock: LoopClock,
    ) -> None:
        self._options, self._limiter, self._concurrency = options, limiter, concurrency
        self._get_time = clock.get_time
        self._timeout_policy = BreakerPolicy(6, 0.0, 2 * options.timeout)
        self.outage_ended_at = 0.0  # Timeouts that began before this were not the server's.

    def limit_host(
        self, send: Send, delay: float, request: FetchRequest
    ) -> Awaitable[FetchResponse]:
        """Send `request` with a permit for its host, and pause the host for `delay` afterwards."""
        delay = max(delay, request.crawl_delay)
        limit = 1 if delay else self._options.per_host
        return self._send_with_permit(request.parts.host, limit, delay, send, request)

    def limit_address(
        self, send: Send, address: str, request: FetchRequest
    ) -> Awaitable[FetchResponse]:
        return self._send_with_permit(f"@{address}", self._options.per_ip, 0, send, request)

    def pause_host(self, host: str, seconds: float) -> None:
        with self._limiter.lock_state(host) as state:
            state.pause_until(self._get_time() + seconds)

    def is_rate_limiting(self, request: FetchRequest, response: FetchResponse) -> bool:
        for key in (request.parts.host, f"@{response.address}"):
            with self._limiter.lock_state(key) as state:
                if state.is_rate_limiting(self._get_time()):
                    return True
        return False

    async def _send_with_permit(
        self, key: str, limit: int, delay: float, send: Send, request: FetchRequest
    ) -> FetchResponse:
        if not (is_unthrottled := self._limiter.try_acquire_unthrottled(key, limit)):
            await self._wait_for_permit(key, limit, request)
        request.visit.admitted_keys.add(key)
        sent_at = self._get_time()
        try:
            response = await send(request)
            if not is_unthrottled or get_throttle_delay(response) is not None:
                self._record_response(key, request, response, sent_at)
            return response
        except FetchError as error:
            if error.cause is Cause.REQUEST_TIMEOUT and key[0] != "@":
                self._record_timeout(key, request)
            raise
        finally:
            if delay:
                self.pause_host(key, delay)
            self._limiter.release_permit(key)

    async def _wait_for_permit(self, key: str, limit: int, request: FetchRequest) -> None:
        """A deferrable visit is cancelled if the queue is full, or if its wait times out."""
        visit, check = request.visit, partial(self._check_state, request)
        if self._limiter.try_acquire(key, limit, check):
            return
        with self._limiter.lock_state(key) as state:
            interval = max(state.interval, request.crawl_delay)
        capacity = MAX_QUEUE_LENGTH
        if interval:
            capacity = min(capacity, math.ceil(_TARGET_QUEUE_SECONDS / interval))
        is_short = self._concurrency.has_many_blocked_visits
        max_length = min(capacity, MIN_QUEUE_LENGTH) if is_short else capacity
        is_full = key not in visit.admitted_keys and self._limiter.count_waiters(key) >= max_length
        if not (is_full and visit.is_deferrable):
            # Older visits go first, so that few are half done. A retry has had its permit.
            priority = self._get_time() if request.is_retry else visit.started_at
            timeout = min(limits.MAX_QUEUE_SECONDS, request.timer.get_max_wait())
            try:
                async with asyncio.timeout(timeout):
                    waiting = self._limiter.wait_for_permit(key, limit, priority, check)
                    await visit.wait_blocked(waiting)
                    return
            except TimeoutError:
                if not visit.is_deferrable:
                    reason = "other requests are queued"
                    raise FetchError(Cause.QUEUE_TIMEOUT, request.url, reason=reason) from None
        visit.cancel(FullQueue(key, capacity))
        await asyncio.get_running_loop().create_future()  # until it is cancelled

    def _check_state(self, request: FetchRequest, state: LimitState, now: float) -> None:
        """Raise FetchError if the breaker is open, or the pause outlasts the site's time."""
        status, url = int(state.failure_status), request.url
        if not status and state.failing_since < self.outage_ended_at:
            state.reset_breaker()
        is_exempt = not status and request.resource is resources.PROBE
        if state.is_open(_hash_origin(request), now) and not is_exempt:
            request.visit.retry_at = max(request.visit.retry_at, state.open_until)
            if not status:
                raise FetchError(Cause.HOST_UNRESPONSIVE, url)
            raise _make_throttle_error(status, request, state.open_until - now)
        if state.ready_at - now >= request.timer.get_max_wait() and state.ready_at > now:
            if status and not request.crawl_delay:
                raise _make_throttle_error(status, request, state.ready_at - now)
            seconds = request.crawl_delay or self._options.delay
            reason = f"{seconds:g} s between requests is more than FAVICON_SITE_TIMEOUT leaves"
            raise FetchError(Cause.QUEUE_TIMEOUT, url, reason=reason)

    def _record_timeout(self, key: str, request: FetchRequest) -> None:
        """Each visit counts once, because one visit's guesses may all hang on a working host."""
        if (origin := request.parts.origin) not in request.visit.timed_out_origins:
            request.visit.timed_out_origins.add(origin)
            with self._limiter.lock_state(key) as state:
                scope = _hash_origin(request)
                state.record_failure(self._timeout_policy, scope, 0, self._get_time())

    def _record_response(
        self, key: str, request: FetchRequest, response: FetchResponse, sent_at: float
    ) -> None:
        retry_after, now = get_throttle_delay(response), self._get_time()
        with self._limiter.lock_state(key) as state:
            if retry_after is None:
                _record_success(state, request, now)
            elif key[0] != "@" or _is_address_throttled(state, request, retry_after, now):
                self._record_throttling(key, state, response.status, retry_after, sent_at)

    def _record_throttling(
        self, key: str, state: LimitState, status: int, retry_after: float, sent_at: float
    ) -> None:
        state.throttled_at = now = self._get_time()
        if retry_after > limits.MAX_SERVER_WAIT_SECONDS:
            state.record_failure(BreakerPolicy(1, 0.0, retry_after), 0, status, now)
        elif key[0] == "@" and not (status == 429 or retry_after or state.is_rate_limiting(now)):
            # The platform is probably down, and waiting for it site by site would stall the run.
            state.decrease_limit(sent_at, now, 0.5, 2)
        else:
            state.record_failure(_THROTTLE_POLICY, 0, status, now)
            state.pause_until(now + retry_after)
            if state.decrease_limit(sent_at, now, 0.5, 1):
                has_queue = self._limiter.count_waiters(key)
                limit = _MAX_BACKOFF_SECONDS if has_queue else _MAX_BACKOFF_WITHOUT_QUEUE_SECONDS
                state.increase_backoff(now, limit)


def _record_success(state: LimitState, request: FetchRequest, now: float) -> None:
    # robots.txt is often served apart from the rate limit, so it shows no recovery from one.
    is_robots = request.resource is resources.ROBOTS
    if state.failure_count and not (is_robots and state.failure_status):
        state.record_success(_hash_origin(request))
    if state.throttled_at and not is_robots:
        state.increase_limit()
        if request.is_retry and request.visit.throttled_count:
            state.recovered_at = now


def _is_address_throttled(
    state: LimitState, request: FetchRequest, retry_after: float, now: float
) -> bool:
    """One site's maintenance page must not slow the other sites on its address."""
    if retry_after > limits.MAX_SERVER_WAIT_SECONDS:
        return False
    window = math.inf if state.limit else _ADDRESS_WINDOW_SECONDS
    if request.visit.throttled_count:
        window = _ADDRESS_BURST_SECONDS
    previous, state.throttled_at = state.throttled_at, now
    return bool(previous) and now - previous < window


def _hash_origin(request: FetchRequest) -> int:
    """Timeouts count by origin, because a host may answer on one port and not on another."""
    return zlib.crc32(request.parts.origin.encode(), request.is_local) or 1


def _make_throttle_error(status: int, request: FetchRequest, seconds: float) -> FetchError:
    note = f"Requests to {request.parts.host} are suspended for {seconds:.0f} s."
    return FetchError.from_status(status, request.url, note)
