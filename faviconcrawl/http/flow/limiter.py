"""The limiter: permits and priority queues, by key. A key is a host, an address or a process."""

import asyncio
import heapq
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from faviconcrawl.http.clocks import LoopClock
from faviconcrawl.http.errors import FetchError
from faviconcrawl.http.flow.state import LimitState
from faviconcrawl.http.flow.table import LimitTable

_POLL_SECONDS = 0.01  # Another worker cannot wake us when it releases a permit.
_CLAIM_SECONDS = 0.5

type StateCallback = Callable[[LimitState, float], None]  # given the state and the time


class _Waiter(NamedTuple):
    priority: float
    sequence_number: int
    permit: asyncio.Future[None]
    max_concurrency: int
    check: StateCallback | None


@dataclass(slots=True)
class _Queue:
    waiters: list[_Waiter] = field(default_factory=list)  # a heap
    timer: asyncio.TimerHandle | None = None


class AdaptiveLimiter:
    """Each permit that is acquired must be released once.

    `check` is called while a key is paused or its breaker is open. It may raise FetchError.
    """

    def __init__(self, table: LimitTable, clock: LoopClock) -> None:
        self._table, self._get_time = table, clock.get_time
        self._process_states: dict[str, LimitState] = {}
        self._queues: dict[str, _Queue] = {}
        self._sequence_numbers = count()

    def add_process_key(self, key: str, limit: int) -> LimitState:
        """Return a state that is private to this process. Call `wake_waiters` after changing it."""
        return self._process_states.setdefault(key, LimitState(limit=limit))

    def try_acquire(
        self, key: str, max_concurrency: int, check: StateCallback | None = None
    ) -> bool:
        return key not in self._queues and not self._take_permit(key, max_concurrency, check)

    def try_acquire_unthrottled(self, key: str, max_concurrency: int) -> bool:
        """A cheaper `try_acquire`, which also fails if a host or an address has any state."""
        is_queued = key in self._queues
        return not is_queued and self._table.try_increment(key, self._get_time(), max_concurrency)

    async def wait_for_permit(
        self, key: str, max_concurrency: int, priority: float, check: StateCallback | None = None
    ) -> None:
        """Acquire a permit through the key's queue. The lowest `priority` goes first."""
        permit: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        queue = self._queues.setdefault(key, _Queue())
        waiter = _Waiter(priority, next(self._sequence_numbers), permit, max_concurrency, check)
        heapq.heappush(queue.waiters, waiter)
        if queue.timer is None:
            self.wake_waiters(key)
        try:
            await permit
        except asyncio.CancelledError:
            if not permit.cancelled() and not permit.exception():
                self.release_permit(key)
            raise

    def release_permit(self, key: str) -> None:
        if state := self._process_states.get(key):
            state.active_count -= 1
        else:
            self._table.decrement_count(key, self._get_time())
        if key in self._queues:
            self.wake_waiters(key)

    @contextmanager
    def lock_state(self, key: str) -> Iterator[LimitState]:
        """Yield the state of a host or an address, to read or change."""
        state = self._table.load_state(key, self._get_time())
        try:
            yield state
        finally:
            self._table.save_state(state)

    def count_waiters(self, key: str) -> int:
        return len(self._queues[key].waiters) if key in self._queues else 0

    def wake_waiters(self, key: str) -> None:
        if (queue := self._queues.get(key)) is None:
            return
        if queue.timer:
            queue.timer.cancel()
            queue.timer = None
        while queue.waiters:
            _, _, permit, max_concurrency, check = queue.waiters[0]
            try:
                if not permit.done():
                    if seconds := self._take_permit(key, max_concurrency, check):
                        loop, delay = asyncio.get_running_loop(), min(seconds + 0.001, 1.0)
                        queue.timer = loop.call_later(delay, self.wake_waiters, key)
                        return
                    permit.set_result(None)
            except FetchError as error:
                permit.set_exception(error.copy())
            heapq.heappop(queue.waiters)
        del self._queues[key]

    def _take_permit(self, key: str, max_concurrency: int, check: StateCallback | None) -> float:
        """Take a permit and return 0, or return the seconds after which to try again."""
        now, worker = self._get_time(), self._table.worker_number
        is_in_table = key not in self._process_states
        state = self._table.load_state(key, now) if is_in_table else self._process_states[key]
        try:
            if check and (state.open_until > now or state.ready_at > now):
                check(state, now)
            limit = min(max_concurrency, int(state.limit)) if state.limit else max_concurrency
            # Without claims, a worker with a long queue would retake every permit that it releases.
            is_claimed = (
                state.claimed_by not in (0, worker) and now < state.claimed_at + _CLAIM_SECONDS
            )
            if now >= state.ready_at and limit - state.active_count > is_claimed:
                state.active_count += 1
                if state.interval:
                    state.ready_at = now + state.interval
                if not is_claimed:
                    state.claimed_by, state.next_claimant = state.next_claimant, 0
                    state.claimed_at = state.claimed_by and max(now, state.ready_at)
                return 0
            if is_claimed:
                state.next_claimant = state.next_claimant or worker
            else:
                state.claimed_by, state.claimed_at = worker, max(now, state.ready_at)
            if now < state.ready_at:
                return state.ready_at - now
            return _POLL_SECONDS if is_in_table and self._table.is_shared else math.inf
        finally:
            if is_in_table:
                self._table.save_state(state)
