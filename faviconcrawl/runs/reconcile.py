"""Merging a visit's observation with the site's previous record. docs/nightly.md has the rules.

One observation is not taken as the truth: an icon that a visit misses stays as `stale` until its
loss is confirmed. Nothing here reads a clock or a file.
"""

from typing import NamedTuple

from msgspec.structs import replace

from faviconcrawl.core.causes import Cause
from faviconcrawl.core.options import STRATEGIES
from faviconcrawl.core.records import (
    CONCLUSIVE_STATUSES,
    CandidateSnapshot,
    Miss,
    Observation,
    Record,
    Rules,
)
from faviconcrawl.core.rows import BEST, NOT_NEEDED, VALID, CandidateResult, Change, Icon, Row
from faviconcrawl.core.run_clock import RunClock
from faviconcrawl.discovery import ranking

RUNS_TO_CONFIRM = 3
DAYS_TO_CONFIRM = 3  # for a site that responds; one that fails has FAVICON_STALE_DAYS

_LAST_RESORT, _GUESSED, _DECLARED = range(3)
# The sources that are not a declared icon, each with its class and the strategy that finds it.
_UNDECLARED_SOURCES = {
    "favicon_ico": (_GUESSED, "favicon_ico"),
    "common_path": (_GUESSED, "common_paths"),
    "mask-icon": (_LAST_RESORT, "page"),
    "og:image": (_LAST_RESORT, "social"),
    "twitter:image": (_LAST_RESORT, "social"),
}


class RunStatistics(NamedTuple):
    """What only the whole run shows."""

    clock: RunClock
    mass_change_icons: frozenset[str] = frozenset()  # that many hosts changed to at once
    abandoned_icons: frozenset[str] = frozenset()  # whose sites have changed to distinct icons
    interceptor_icons: frozenset[str] = frozenset()


def reconcile(
    observation: Observation, previous: Record | None, rules: Rules, statistics: RunStatistics
) -> Record:
    """Return the site's new record. `previous` must name only intact files."""
    row, state = observation.row, observation.state
    new, old = row.icon, previous.row.icon if previous else None
    is_unchanged = new is not None and old is not None and new.sha256 == old.sha256
    own_hash = new.sha256 if new and observation.has_own_icon else None
    is_mass_change = own_hash in statistics.mass_change_icons and not is_unchanged
    gave_icon = own_hash is not None and not is_mass_change

    if previous is None or old is None:
        if is_mass_change and rules.stale_days:
            row = _withdraw_icon(row.with_cause(Cause.MASS_CHANGE))
            state = replace(state, tier=None)
        is_new = previous is None or previous.row.checked_at is None
        change = Change.NEW if is_new else Change.CHANGED if row.icon else Change.SAME
        return Record(replace(row, change=change), state, gave_icon)

    if is_unchanged:
        dark = previous.row.dark_icon
        if dark and dark.path and not row.dark_icon and dark.url in state.failed_urls:
            row = replace(row, dark_icon=dark)
        return Record(replace(row, change=Change.SAME), state, gave_icon)

    may_keep = old.path and not _is_foreign_icon(old, observation, previous, statistics)
    if may_keep and (is_mass_change or _is_missed(old, observation, previous, rules)):
        miss = _count_miss(previous, own_hash if is_mass_change else None, statistics.clock)
        if not _is_loss_confirmed(miss, observation, rules, statistics.clock):
            record = _keep_stale_icon(old, observation, previous, is_mass_change)
            return replace(record, gave_icon=gave_icon, miss=miss)

    is_lost = new is None or (previous.has_own_icon and not own_hash and new.source != "override")
    change = Change.LOST if is_lost else Change.CHANGED
    row = replace(row, change=change, previous_icon=replace(old, shared_by=None))
    return Record(row, state, gave_icon)


def _is_foreign_icon(
    old: Icon, observation: Observation, previous: Record, statistics: RunStatistics
) -> bool:
    """Return whether the old icon was an interceptor's, even one that no probe has found."""
    if old.sha256 in statistics.interceptor_icons:
        return True
    new, replaced = observation.row.icon, previous.row.previous_icon
    if new is None or not observation.has_own_icon or new.sha256 in statistics.mass_change_icons:
        return False
    has_returned = replaced is not None and replaced.sha256 == new.sha256
    has_failed = observation.state.failed_urls or old.url in _collect_failed_urls(observation)
    return (has_returned or old.sha256 in statistics.abandoned_icons) and not has_failed


def _is_missed(old: Icon, observation: Observation, previous: Record, rules: Rules) -> bool:
    """Return whether the visit missed the old icon, as opposed to finding its replacement."""
    row, new = observation.row, observation.row.icon
    if new and new.source == "override":
        return False
    if old.source == "override":  # It goes at once if the user has withdrawn it.
        was_aborted = row.url is None  # before the visit came to the override
        return was_aborted or any(item.source == "override" for item in row.candidates)
    if not previous.has_own_icon:
        order = rules.fallbacks
        if observation.has_own_icon or old.source not in order:
            return False
        return new is None or new.source in order[order.index(old.source) + 1 :]
    if not _is_source_enabled(old.source, rules):
        return False
    if new is None or not observation.has_own_icon:
        return True
    return _is_substitute(new, old, observation, _get_snapshot(previous), rules.size)


def _is_substitute(
    new: Icon, old: Icon, observation: Observation, snapshot: CandidateSnapshot, target_size: int
) -> bool:
    """Return whether the site's other icon won only because the old one was unavailable."""
    row = observation.row
    candidates = [
        item for item in row.candidates if item.url == old.url or item.sha256 == old.sha256
    ]
    if new.url == old.url or not all(map(_has_failed, candidates)):
        return False  # The old icon was replaced at its URL, or was available and lost.
    source_class = _LAST_RESORT if _is_last_resort(row) else _classify_source(new.source)
    if source_class < _classify_source(old.source) and not snapshot.was_last_resort:
        return True
    has_new_failures = not _collect_failed_urls(observation).issubset(snapshot.failed_urls)
    new_score, old_score = (ranking.score_quality(icon, target_size) for icon in (new, old))
    if source_class == _DECLARED and new.url not in snapshot.declared_urls:
        return has_new_failures and new_score < old_score
    return new_score < old_score or (new_score == old_score and has_new_failures)


def _count_miss(previous: Record, mass_change_icon: str | None, clock: RunClock) -> Miss:
    earlier = previous.miss
    # Another mass change starts the count again, because one run behind a portal confirms nothing.
    if earlier is None or mass_change_icon not in (None, earlier.mass_change_icon):
        return Miss(1, clock.latest, _get_snapshot(previous), mass_change_icon)
    return replace(earlier, run_count=earlier.run_count + 1, since=min(earlier.since, clock.latest))


def _is_loss_confirmed(miss: Miss, observation: Observation, rules: Rules, clock: RunClock) -> bool:
    if rules.stale_days == 0:
        return True
    row = observation.row
    has_new_failures = not set(observation.state.failed_urls) <= set(miss.candidates.failed_urls)
    is_conclusive = row.status in CONCLUSIVE_STATUSES and not has_new_failures
    days = min(DAYS_TO_CONFIRM, rules.stale_days) if is_conclusive else rules.stale_days
    return miss.run_count >= RUNS_TO_CONFIRM and clock.get_age_days(miss.since) >= days


def _keep_stale_icon(
    old: Icon, observation: Observation, previous: Record, is_mass_change: bool
) -> Record:
    state, dark = observation.state, previous.row.dark_icon
    reason = Cause.MASS_CHANGE.format_detail() if is_mass_change else _explain_miss(observation.row)
    row = replace(
        _withdraw_icon(observation.row),
        icon=replace(old, shared_by=None),
        dark_icon=dark if dark and dark.path else None,
        fallback_url=None,
        change=Change.STALE,
        detail=f"{reason} The last good icon is kept.",
    )
    # With its validators, the icon costs only a 304 when it is back.
    known = previous.state.icons if previous.state.release == state.release else {}
    icons = {url: cached for url, cached in known.items() if url == old.url} | state.icons
    return Record(row, replace(state, tier=previous.state.tier, icons=icons))


def _withdraw_icon(row: Row) -> Row:
    candidates = [
        replace(item, outcome=VALID) if item.outcome == BEST else item for item in row.candidates
    ]
    return replace(row, icon=None, dark_icon=None, candidates=candidates)


def _explain_miss(row: Row) -> str:
    if row.detail:
        return row.detail
    if failed := next(filter(_has_failed, _list_declared(row)), None):
        return f"{failed.url}: {failed.outcome.rstrip('.')}."
    return "The site no longer offers its icon."


def _get_snapshot(record: Record) -> CandidateSnapshot:
    if record.miss:
        return record.miss.candidates
    declared_urls = [item.url for item in _list_declared(record.row)]
    failed_urls = sorted(_collect_failed_urls(record))
    return CandidateSnapshot(declared_urls, failed_urls, _is_last_resort(record.row))


def _collect_failed_urls(observation: Observation) -> set[str]:
    """A missing guess is no failure, but a missing declared icon is one."""
    failed = filter(_has_failed, _list_declared(observation.row))
    return {item.url for item in failed}.union(observation.state.failed_urls)


def _list_declared(row: Row) -> list[CandidateResult]:
    return [item for item in row.candidates if _classify_source(item.source) == _DECLARED]


def _has_failed(candidate: CandidateResult) -> bool:
    return candidate.outcome not in (BEST, VALID, NOT_NEEDED)


def _is_last_resort(row: Row) -> bool:
    """Return whether the row's icon is a dark variant, a mask, a social image or the like."""
    return any(item.outcome == BEST and item.role not in (None, "light") for item in row.candidates)


def _classify_source(source: str) -> int:
    return _UNDECLARED_SOURCES[source][0] if source in _UNDECLARED_SOURCES else _DECLARED


def _is_source_enabled(source: str, rules: Rules) -> bool:
    """Return False if the user has disabled the strategy that found the icon."""
    if not set(rules.strategies).issubset(STRATEGIES):
        return True  # A plugin may give its candidates any source.
    if source in _UNDECLARED_SOURCES:
        return _UNDECLARED_SOURCES[source][1] in rules.strategies
    strategies = ("manifest" if source == "manifest" else "page", "root_page")
    return any(name in rules.strategies for name in strategies)
