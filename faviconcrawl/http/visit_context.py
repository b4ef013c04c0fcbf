"""The flow-control state of one visit, which each of its requests carries."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from faviconcrawl.http.clocks import LoopClock


class FailureKind(StrEnum):
    """How a request failed, if our own network could have caused it."""

    NO_RESPONSE = "no_response"
    STALLED_BODY = "stalled_body"
    DNS = "dns"


class FullQueue(NamedTuple):
    key: str  # the limiter's, of a host or an address
    capacity: int  # how many visits are worth queueing there


@dataclass(eq=False, slots=True)
class VisitContext:
    clock: LoopClock
    started_at: float = 0.0  # older visits get permits first
    # Called with 1 when a request starts to wait for another visit, and with -1 when it stops.
    on_blocked: Callable[[VisitContext, int], None] = lambda *_: None

    # Set by the caller of the visit.
    counts_waits: bool = False  # whether queueing uses up the site's time
    is_deferrable: bool = False
    is_probe: bool = False  # for an interceptor: no retries, stats, caching or certificate check
    ignores_proxy_variables: bool = False
    is_repeat: bool = False  # then failures that earlier visits cached do not apply
    first_response_timeout: float | None = None  # shortens the watchdog's until a response

    # Set by flow control.
    task: asyncio.Task[Any] | None = None
    is_cancelled: bool = False
    full_queue: FullQueue | None = None  # set if the visit was cancelled to be deferred
    active_at: float = 0.0
    wait_count: int = 0  # of waits in progress
    admitted_keys: set[str] = field(default_factory=set)  # no full queue defers it at these

    # Set by the middlewares and the transport.
    has_response: bool = False
    addresses: set[str] = field(default_factory=set)  # refused ones included
    throttled_count: int = 0
    retry_after_seconds: float = 0.0  # the sum over its throttled responses
    retry_at: float = 0.0  # when the circuit breakers that it met close again
    timed_out_origins: set[str] = field(default_factory=set)
    failure_kinds: set[FailureKind] = field(default_factory=set)
    failed_at: float = 0.0
    connections: dict[Any, Any] = field(default_factory=dict)
    routes: dict[Any, Any] = field(default_factory=dict)  # checked by the address guard

    async def wait_blocked[T](self, awaitable: Awaitable[T]) -> T:
        """Wait for a server or another visit, and release this visit's permit meanwhile."""
        self.on_blocked(self, 1)
        try:
            return await self.wait_bounded(awaitable)
        finally:
            self.on_blocked(self, -1)

    async def wait_bounded[T](self, awaitable: Awaitable[T]) -> T:
        """Wait for something that has its own timeout, which the watchdog then allows for."""
        self.wait_count += 1
        self.mark_active()
        try:
            return await awaitable
        finally:
            self.wait_count -= 1
            self.mark_active()

    def mark_active(self) -> None:
        self.active_at = self.clock.get_active_time()

    def cancel(self, full_queue: FullQueue | None = None) -> None:
        if self.task and not self.is_cancelled:
            self.is_cancelled, self.full_queue = True, full_queue
            self.task.cancel()
