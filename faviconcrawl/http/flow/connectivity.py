"""Deciding, once for the whole run, whether failures are the sites' or our own network's."""

import asyncio
import logging
import random
from collections import deque
from collections.abc import Awaitable, Callable
from enum import IntEnum

from cachebox import LRUCache
from msgspec import Struct
from msgspec.structs import replace

from faviconcrawl.core import limits, urls
from faviconcrawl.core.errors import CrawlError
from faviconcrawl.http.visit_context import FailureKind, VisitContext

logger = logging.getLogger(__name__)

PROBE_COUNT = 3
_WINDOW_VISITS = 32
_SPIKE_FRACTION = 0.25
_MIN_STALLED_BODIES = 5
_BATCH_SECONDS, _SUCCESS_WAIT_SECONDS, _MIN_PROBE_INTERVAL_SECONDS = 0.1, 0.6, 1.0
_MAX_REQUEUES, _MAX_REQUEUES_AFTER_INCIDENT, _AFTER_INCIDENT_SECONDS = 20, 4, 120.0
_OVERLOAD_KINDS = frozenset({FailureKind.STALLED_BODY, FailureKind.DNS})

type ProbeTarget = tuple[str, bool]  # an origin, and whether it may be a private address


class NetworkEvent(Struct, frozen=True, array_like=True, tag=True):
    """A page that was received, or a request that our own network may have failed."""

    visit_started_at: float  # which also identifies the visit
    origin: str
    is_local: bool
    failure: FailureKind | None = None
    failed_at: float = 0.0
    address: str | None = None
    is_probe_target: bool = False  # whether a plain request to the origin should succeed too


class ProbeRequest(Struct, array_like=True, tag=True):
    targets: list[ProbeTarget]  # none, or PROBE_COUNT origins that have responded
    failed_names: list[str]


class ProbeResult(Struct, array_like=True, tag=True):
    can_decrease: bool = True  # the concurrency
    is_resolver_down: bool = False
    missed_lookup_count: int = 0  # of names that resolved before: now late or failing
    recovered_name_count: int = 0  # of names that just failed: now answered
    response_count: int | None = None  # of the targets, counted up to 2


class Connectivity(IntEnum):
    DOWN = 0
    CONGESTED = 1
    UP = 2


class ConnectivityStatus(Struct, frozen=True, array_like=True, tag=True):
    """The monitor's verdict, which every process that visits receives."""

    is_down: bool = False
    decrease_count: int = 0  # how often concurrency was to be decreased
    checked_until: float = 0.0  # Failures up to this time have been evaluated.
    incident_at: float = 0.0  # when the last outage or congestion ended
    overload_kinds: frozenset[FailureKind] = frozenset()  # of that incident

    def is_local_failure(self, visit: VisitContext, requeue_count: int) -> bool:
        """Return whether our own network explains the failures of `visit`."""
        if not visit.failure_kinds or requeue_count >= _MAX_REQUEUES:
            return False
        if visit.started_at < self.incident_at or visit.clock.is_suspended_since(visit.started_at):
            return True
        # An overloaded line or resolver may answer the probes, and still have failed this visit.
        return (
            visit.started_at < self.incident_at + _AFTER_INCIDENT_SECONDS
            and requeue_count < _MAX_REQUEUES_AFTER_INCIDENT
            and not visit.failure_kinds.isdisjoint(self.overload_kinds)
        )


class ConnectivityMonitor:
    """When failures spike, or no later visit succeeds, it probes origins that have responded.

    If none responds, the run pauses. If the line or the resolver is congested, it slows down.
    """

    def __init__(
        self,
        run_probes: Callable[[ProbeRequest], Awaitable[list[ProbeResult]]],
        broadcast: Callable[[ConnectivityStatus], None],
        get_time: Callable[[], float],
    ) -> None:
        self._run_probes, self._broadcast, self._get_time = run_probes, broadcast, get_time
        self.status = ConnectivityStatus()
        self._recent_visits: LRUCache[float, FailureKind | None] = LRUCache(_WINDOW_VISITS)
        self._targets_by_address: LRUCache[str, deque[ProbeTarget]] = LRUCache(64)
        self._success_count, self._latest_successful_start = 0, 0.0
        self._unchecked: list[NetworkEvent] = []
        self._has_unchecked = asyncio.Event()

    def record_event(self, event: NetworkEvent) -> None:
        if event.visit_started_at > self.status.incident_at:
            self._recent_visits[event.visit_started_at] = event.failure
        if event.failure:
            self._unchecked.append(event)
            self._has_unchecked.set()
            return
        self._success_count += 1
        self._latest_successful_start = max(self._latest_successful_start, event.visit_started_at)
        if event.is_probe_target:
            key, target = event.address or event.origin, (event.origin, event.is_local)
            targets = self._targets_by_address.setdefault(key, deque(maxlen=PROBE_COUNT))
            if target not in targets:
                targets.append(target)

    async def run(self) -> None:
        """Run until cancelled. Raises CrawlError if the network stays down."""
        while True:
            await self._has_unchecked.wait()
            await asyncio.sleep(_BATCH_SECONDS)
            batch, self._unchecked = self._unchecked, []
            self._has_unchecked.clear()
            failed_at = max(event.failed_at for event in batch)
            failures = [item for item in batch if item.visit_started_at > self.status.incident_at]
            needs_probe = failures and (self._has_spike() or not await self._has_success(failed_at))
            if needs_probe:
                await self._check_connectivity(failures)
            self._update_status(checked_until=max(failed_at, self.status.checked_until))
            if needs_probe:
                await asyncio.sleep(_MIN_PROBE_INTERVAL_SECONDS)

    def _has_spike(self) -> bool:
        failure_count = sum(map(bool, self._recent_visits.values()))
        return failure_count >= max(PROBE_COUNT, _SPIKE_FRACTION * len(self._recent_visits))

    async def _has_success(self, failed_at: float) -> bool:
        """Return whether a visit that started after `failed_at` succeeds, which spares probes."""
        while (
            self._success_count >= _WINDOW_VISITS / 2 and self._latest_successful_start < failed_at
        ):
            if self._get_time() > failed_at + _SUCCESS_WAIT_SECONDS:
                return False
            await asyncio.sleep(_BATCH_SECONDS)
        return True

    async def _check_connectivity(self, failures: list[NetworkEvent]) -> None:
        kinds = _OVERLOAD_KINDS.intersection(event.failure for event in failures)
        origins = (event.origin for event in failures if event.failure is FailureKind.DNS)
        names = list(dict.fromkeys(urls.split_url(f"{origin}/").host for origin in origins))
        stalled_count = list(self._recent_visits.values()).count(FailureKind.STALLED_BODY)
        results = await self._run_probes(ProbeRequest(self._select_targets(), names[-PROBE_COUNT:]))
        connectivity = min(map(evaluate_probes, results))
        if connectivity is Connectivity.DOWN:
            await self._wait_for_network()
        elif connectivity is Connectivity.UP and stalled_count < _MIN_STALLED_BODIES:
            return
        elif not (names or any(result.can_decrease for result in results)):
            return  # The load is already minimal, so it is the sites that are slow.
        should_decrease = connectivity is not Connectivity.DOWN or bool(kinds)
        if should_decrease:
            logger.debug("Decreasing concurrency: the line or the resolver is congested.")
        self._recent_visits.clear()
        self._update_status(
            is_down=False,
            decrease_count=self.status.decrease_count + should_decrease,
            incident_at=self._get_time(),
            overload_kinds=kinds,
        )

    async def _wait_for_network(self) -> None:
        message = "Connectivity lost: %d of %d probe hosts failed. Pausing for up to %d s."
        logger.warning(message, PROBE_COUNT, PROBE_COUNT, limits.MAX_OUTAGE_SECONDS)
        started_at = self._get_time()
        self._update_status(is_down=True)
        while True:
            results = await self._run_probes(ProbeRequest(self._select_targets(), []))
            seconds = self._get_time() - started_at
            if Connectivity.DOWN not in map(evaluate_probes, results):
                logger.warning("Connectivity restored after %.0f s.", seconds)
                return
            if seconds > limits.MAX_OUTAGE_SECONDS:
                raise CrawlError(
                    f"Our network or resolver has been down for {seconds / 60:.0f} minutes."
                )
            await asyncio.sleep(min(1 + seconds / 20, 10))

    def _select_targets(self) -> list[ProbeTarget]:
        """Prefer different addresses, because one platform may be down or may be throttling us."""
        groups = list(self._targets_by_address.values())
        random.shuffle(groups)
        depths = range(1, PROBE_COUNT + 1)
        targets = [group[-depth] for depth in depths for group in groups if len(group) >= depth]
        return targets[:PROBE_COUNT] if len(targets) >= PROBE_COUNT else []

    def _update_status(self, **changes: object) -> None:
        self.status = replace(self.status, **changes)
        self._broadcast(self.status)


def evaluate_probes(result: ProbeResult) -> Connectivity:
    if result.is_resolver_down or result.response_count == 0:
        return Connectivity.DOWN
    # A resolver that limits our rate fails some known names, and answers some that just failed.
    is_rate_limited = result.missed_lookup_count + result.recovered_name_count >= 2
    return (
        Connectivity.CONGESTED if is_rate_limited or result.response_count == 1 else Connectivity.UP
    )
