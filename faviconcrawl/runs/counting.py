"""Counting a reconciled run's hosts and seeds, for the health evaluation."""

from collections import Counter
from typing import NamedTuple

from faviconcrawl.core.causes import Cause
from faviconcrawl.core.errors import InputError
from faviconcrawl.runs.diagnosis import Diagnosis, diagnose_failures
from faviconcrawl.runs.health import MIN_REFUSED_HOSTS, RunCounts, Share
from faviconcrawl.storage.database import RunDatabase

_MIN_GUARDED_SEEDS = 100
_SAMPLE_SIZE = 5000
# An interceptor's icon, which an earlier run took for the site's, is no loss.
_HAD_ICON = "p.is_own AND p.icon NOT IN temp.interceptor_icons"
# The site had its icon in the last healthy run, and its loss has not been confirmed since.
_IS_IN_BASELINE = f"{_HAD_ICON} AND (p.gave_icon OR s.site IN previous.missing)"
_IS_MISSING = "s.change IN ('stale', 'lost') AND NOT s.gave_icon"
_SITES = "main.sites s LEFT JOIN previous.sites p USING (site)"
_FLAGS = {
    "is_visited": "s.is_visited",
    "is_known": "p.checked_at NOT NULL",
    "responded": "s.is_visited AND s.cause IS NULL",
    "gave_icon": "s.gave_icon",
    "has_icon": "s.is_own",
    "had_icon": f"s.is_visited AND {_HAD_ICON}",
    "was_working": f"s.is_visited AND {_HAD_ICON} AND p.gave_icon",
    "is_in_baseline": _IS_IN_BASELINE,
    "has_missing_site": _IS_MISSING,
    "is_current": "s.is_own AND s.change != 'stale'",
    "has_changed": f"s.change = 'changed' AND s.is_own AND {_HAD_ICON}",
    "has_mass_changed": "s.mass_change_icon != coalesce(p.mass_change_icon, '')",
    "is_intercepted": f"s.is_visited AND s.cause = '{Cause.INTERCEPTED}'",
}


class _HostGroup(NamedTuple):
    flags: frozenset[str]  # those of `_FLAGS` that hold for any of the host's sites
    cause: str | None
    host_count: int


def count_run(database: RunDatabase, max_loss: float, *, is_same_list: bool) -> RunCounts:
    groups = _group_hosts(database)

    def count_hosts(*flags: str, lacking: str = "") -> int:
        return sum(
            group.host_count
            for group in groups
            if group.flags.issuperset(flags) and lacking not in group.flags
        )

    def count_missing(flag: str) -> Share:
        return Share(count_hosts(flag, "has_missing_site", lacking="gave_icon"), count_hosts(flag))

    causes: Counter[str] = Counter()
    for group in groups:
        if group.cause and "responded" not in group.flags:
            causes[group.cause] += group.host_count
    visited_count, new_count = (
        count_hosts("is_visited"),
        count_hosts("is_visited", lacking="is_known"),
    )
    is_mostly_new = 2 * new_count > visited_count
    condition = "is_visited" if is_mostly_new else f"is_visited AND {_IS_MISSING}"
    diagnosis = _diagnose_hosts(database, condition)
    is_partial = visited_count < count_hosts()
    return RunCounts(
        failed=Share(causes.total(), visited_count),
        is_partial=is_partial,
        is_retry=is_partial and not (new_count or count_hosts("was_working")),
        missing=count_missing("is_in_baseline"),
        newly_missing=count_missing("was_working"),
        downgraded=Share(count_hosts("gave_icon", lacking="is_current"), count_hosts("gave_icon")),
        stale=Share(count_hosts("has_icon", lacking="is_current"), count_hosts("has_icon")),
        changed=Share(count_hosts("has_changed"), count_hosts("had_icon")),
        mass_changed=Share(count_hosts("has_mass_changed", "had_icon"), count_hosts("had_icon")),
        intercepted_count=count_hosts("is_intercepted"),
        causes=dict(sorted(causes.items(), key=lambda item: (-item[1], item[0]))),
        diagnosis=diagnosis.text if diagnosis else None,
        has_uniform_result=bool(
            is_mostly_new
            and new_count >= MIN_REFUSED_HOSTS
            and diagnosis
            and diagnosis.fraction > max_loss
        ),
        unlisted=Share() if is_same_list else _count_unlisted_seeds(database),
    )


def keep_baseline(database: RunDatabase) -> None:
    """For a run that is not healthy: the next run still expects the icons that this one missed."""
    condition = f"{_IS_MISSING} AND {_IS_IN_BASELINE}"
    database.execute(f"INSERT INTO main.missing SELECT site FROM {_SITES} WHERE {condition}")


def reject_trial_list(database: RunDatabase, location: str) -> None:
    previous_count, kept_count = _count_kept_seeds(database)
    if previous_count >= _MIN_GUARDED_SEEDS and 2 * kept_count < previous_count:
        raise InputError(
            f"The list has only {kept_count:,} of the {previous_count:,} seeds in {location}, "
            "and would replace that dataset. Use another output directory for a trial, or set "
            "FAVICON_ALLOW_SHRINK=true."
        )


def _group_hosts(database: RunDatabase) -> list[_HostGroup]:
    """An invalid seed has no host. The flags are packed into one integer, which sorts faster."""
    bits = " + ".join(
        f"coalesce({condition}, 0) * {1 << index}"
        for index, condition in enumerate(_FLAGS.values())
    )
    union = " | ".join(f"max(bits & {1 << index})" for index in range(len(_FLAGS)))
    # LIMIT keeps SQLite from flattening the subquery, which would compute `bits` for each flag.
    query = f"""SELECT bits, cause, count(*) FROM (
                    SELECT {union} AS bits, min(cause) AS cause FROM (
                        SELECT s.host, {bits} AS bits,
                               CASE WHEN s.is_visited THEN s.cause END AS cause
                        FROM {_SITES} WHERE s.host NOT NULL LIMIT -1
                    ) GROUP BY host
                ) GROUP BY bits, cause"""
    return [
        _HostGroup(
            frozenset(name for index, name in enumerate(_FLAGS) if packed >> index & 1), *values
        )
        for packed, *values in database.execute(query)
    ]


def _count_kept_seeds(database: RunDatabase) -> tuple[int, int]:
    """Return the previous run's valid seeds, and how many of them are listed, up to a majority."""
    previous_count = database.query_value(
        "SELECT count(host) FROM previous.sites WHERE unlisted_at IS NULL"
    )
    query = """SELECT count(*) FROM (SELECT DISTINCT site FROM main.entries
               CROSS JOIN previous.sites USING (site) LIMIT ?)"""
    return previous_count, database.query_value(query, previous_count // 2 + 1)


def _count_unlisted_seeds(database: RunDatabase) -> Share:
    """Seeds that others replace are ordinary churn, unless they are most of the list."""
    previous_count, kept_count = _count_kept_seeds(database)
    if 2 * kept_count >= previous_count:
        kept_count = database.count_sites("host NOT NULL")
    return Share(max(0, previous_count - kept_count), previous_count)


def _diagnose_hosts(database: RunDatabase, condition: str) -> Diagnosis | None:
    step = database.count_sites(condition) // _SAMPLE_SIZE + 1
    sample = database.iter_sites(f"id % ? = 0 AND host NOT NULL AND {condition}", step)
    return diagnose_failures(stored.payload.to_observation().row for stored in sample)
