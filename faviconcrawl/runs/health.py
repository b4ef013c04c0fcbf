"""Whether a run is healthy, degraded or refused. Nothing here reads a clock or a file."""

from enum import StrEnum, auto
from typing import Any, NamedTuple

from msgspec import Struct

from faviconcrawl.core.run_clock import RunClock
from faviconcrawl.runs.reconcile import DAYS_TO_CONFIRM, RUNS_TO_CONFIRM
from faviconcrawl.storage.state import Outage

MANY_FRACTION = 0.1  # Ordinary churn is a few per cent.
_MIN_MANY = 3
_STALE_FRACTION = 0.25  # Hosts that have died stay stale for a month, so they add up.
_MASS_CHANGE_FRACTION = 0.01  # Some domains expire, and turn to one parking page, every day.
# Fewer hosts can well fail together for reasons of their own, so such a run is published.
MIN_REFUSED_HOSTS = 20


class HealthStatus(StrEnum):
    HEALTHY = auto()
    DEGRADED = auto()
    REFUSED = auto()


class Share(Struct, frozen=True):
    count: int = 0
    total: int = 0

    @property
    def fraction(self) -> float:
        return self.count / self.total if self.total else 0.0

    def is_many(self, fraction: float = MANY_FRACTION) -> bool:
        return self.count >= _MIN_MANY and self.fraction >= fraction

    def __str__(self) -> str:
        return f"{self.count:,} of {self.total:,}"


class RunCounts(Struct, frozen=True, kw_only=True):
    """Counts of hosts, unless stated. A host has an icon if any of its seeds has its own."""

    failed: Share  # of the visited hosts
    is_partial: bool  # whether some hosts were not visited
    is_retry: bool  # whether it is partial, and visited only hosts known to fail
    missing: Share  # of the hosts that had an icon in the last healthy run
    newly_missing: Share  # of the visited hosts that had one in their previous visit
    downgraded: Share  # of the hosts that gave an icon: those whose better one is stale
    stale: Share  # of the hosts whose icon the dataset has
    changed: Share  # of the visited hosts whose icon the dataset had
    mass_changed: Share  # of the same hosts
    intercepted_count: int
    causes: dict[str, int]  # of the failed hosts
    diagnosis: str | None  # the likeliest cause of the failures
    has_uniform_result: bool  # whether most hosts are new, and most have one symptom
    unlisted: Share  # of the previous run's seeds: by how many the list has shrunk


class Health(NamedTuple):
    status: HealthStatus
    warnings: list[str]
    outage: Outage | None  # set while more than `max_loss` of the icons are missing


def evaluate_health(
    counts: RunCounts,
    other_warnings: list[str],
    outage: Outage | None,
    clock: RunClock,
    *,
    max_loss: float,
    allow_outage: bool,
) -> Health:
    """`outage` is that of the previous evaluation, whether or not its run was published."""
    warnings = [*_list_warnings(counts), *other_warnings]
    status = HealthStatus.DEGRADED if warnings else HealthStatus.HEALTHY
    is_new_outage, is_outage = (
        share.total >= MIN_REFUSED_HOSTS and share.fraction > max_loss
        for share in (counts.newly_missing, counts.missing)
    )
    if not (is_new_outage or is_outage):
        return Health(status, warnings, None)
    if counts.is_partial and not is_new_outage:  # It only carries a published outage over.
        return Health(status, warnings, outage)
    earlier = outage or Outage(0, clock.latest)
    outage = Outage(earlier.run_count + 1, min(earlier.since, clock.latest))
    # A loss that lasts while other hosts respond is real. Refusing it would freeze the dataset.
    is_real = (
        outage.run_count >= RUNS_TO_CONFIRM
        and clock.get_age_days(outage.since) >= DAYS_TO_CONFIRM
        and counts.failed.fraction < 1
    )
    status = HealthStatus.DEGRADED if is_real or allow_outage else HealthStatus.REFUSED
    return Health(status, warnings or [_describe_missing(counts)], outage)


def summarize_counts(counts: RunCounts) -> dict[str, Any]:
    """Return the key `hosts` of summary.json."""
    return {
        "visited": counts.failed.total,
        "failed": counts.failed.count,
        "baseline": counts.missing.total,
        "missing": counts.missing.count,
        "changed": counts.changed.count,
        "cause": counts.causes,
    }


def _list_warnings(counts: RunCounts) -> list[str]:
    warnings = []
    if counts.missing.is_many() or counts.newly_missing.is_many():
        warnings.append(_describe_missing(counts))
    elif counts.failed.fraction == 1 and not counts.is_retry:
        warnings.append(f"No host gave an icon.{_describe_causes(counts)}")
    elif counts.has_uniform_result:
        warnings.append(f"Many hosts had the same result.{_describe_causes(counts)}")
    elif counts.downgraded.is_many():
        warnings.append(
            f"{counts.downgraded} hosts gave only a worse icon, and keep their old one."
        )
    elif counts.stale.is_many(_STALE_FRACTION):
        warnings.append(f"The icons of {counts.stale} hosts are stale.")
    if counts.intercepted_count:
        warnings.append(
            f"{Share(counts.intercepted_count, counts.failed.total)} hosts were intercepted: a "
            "portal, a filter or the resolver gave the answer that it gives for unknown names."
        )
    if counts.mass_changed.is_many(_MASS_CHANGE_FRACTION):
        warnings.append(
            f"{counts.mass_changed} hosts changed to one icon, as behind a portal, a filter or a "
            "parking page. They keep their icon until the change is confirmed."
        )
    if counts.changed.is_many():
        warnings.append(
            f"{counts.changed} hosts changed their icon. `faviconcrawl rollback` undoes this run."
        )
    if counts.unlisted.is_many():
        warnings.append(
            f"The list has shrunk: it lacks {counts.unlisted} seeds. "
            "Their icons are kept for FAVICON_STALE_DAYS, in case the list is restored."
        )
    return warnings


def _describe_missing(counts: RunCounts) -> str:
    share, when = counts.missing, "in the last healthy run"
    if counts.newly_missing.fraction > share.fraction:
        share, when = counts.newly_missing, "last time"
    return (
        f"Only {share.total - share.count:,} of the {share.total:,} hosts that gave their icon "
        f"{when} gave one now.{_describe_causes(counts)}"
    )


def _describe_causes(counts: RunCounts) -> str:
    causes = ", ".join(f"{count:,} {cause}" for cause, count in counts.causes.items())
    text = f" Failed hosts by cause: {causes}." if causes else ""
    return text + (f" The likeliest cause is {counts.diagnosis}." if counts.diagnosis else "")
