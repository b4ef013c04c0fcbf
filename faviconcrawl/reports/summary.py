"""summary.json: a run's counts, compared with the previous run's."""

from bisect import bisect_right
from collections import Counter
from typing import Any

from faviconcrawl.core.rows import ROW_FORMAT, Icon, Row, format_timestamp, get_age_seconds
from faviconcrawl.core.version import __version__
from faviconcrawl.core.visits import VECTOR_SIZE
from faviconcrawl.discovery import ranking
from faviconcrawl.storage.state import RunInfo

_SIZE_BOUNDS = (32, 64, 128, 256, VECTOR_SIZE)
_SIZE_NAMES = ("under 32", "32 to 63", "64 to 127", "128 to 255", "256 and up", "vector")
_COMPARED_KEYS = ("finished_at", "seconds", "rows", "icons", "status")
# What the rows do not determine.
_FACT_KEYS = (
    "finished_at",
    "seconds",
    "traffic",
    "health",
    "hosts",
    "warnings",
    "previous",
    "difference",
)

type Summary = dict[str, Any]


def get_size_class(icon: Icon) -> str:
    return _SIZE_NAMES[bisect_right(_SIZE_BOUNDS, ranking.get_shorter_side(icon))]


class RowCounter:
    def __init__(self) -> None:
        self._combinations: Counter[tuple[str | None, ...]] = Counter()
        self.removed_count = 0

    def add_row(self, row: Row) -> None:
        icon = row.icon
        properties = (icon.source, icon.format, get_size_class(icon)) if icon else (None,) * 3
        self._combinations[row.status, row.cause, row.change, *properties] += 1

    def build_summary(
        self, run: RunInfo, carried_count: int, facts: Summary, previous: Summary | None
    ) -> Summary:
        """For a run that is published again, `facts` is its first summary."""
        status, cause, change, source, format, size = map(self._count_by_field, range(6))
        summary: Summary = {
            "row_format": ROW_FORMAT,
            "release": __version__,
            "run": run.sequence,
            "shard": "/".join(map(str, run.shard)) if run.shard else None,
            "started_at": run.started_at,
            "finished_at": format_timestamp(),
            "seconds": round(get_age_seconds(run.started_at), 1),
            "rows": sum(status.values()),
            "icons": sum(source.values()),
            "carried_over": carried_count,
            "status": status,
            "cause": cause,
            "change": change | ({"removed": self.removed_count} if self.removed_count else {}),
            "source": source,
            "format": format,
            "size": {name: size[name] for name in _SIZE_NAMES if name in size},
            "traffic": {},
            "health": None,
            "hosts": None,
            "warnings": [],
            "previous": {name: previous[name] for name in _COMPARED_KEYS} if previous else None,
        }
        summary["difference"] = _compute_difference(summary, previous) if previous else None
        return summary | {name: facts[name] for name in _FACT_KEYS if name in facts}

    def _count_by_field(self, index: int) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for combination, count in self._combinations.items():
            if combination[index] is not None:
                counts[str(combination[index])] += count
        return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _compute_difference(current: Summary, previous: Summary) -> dict[str, Any]:
    status = Counter[str](current["status"])
    status.subtract(previous["status"])
    return {
        "rows": current["rows"] - previous["rows"],
        "icons": current["icons"] - previous["icons"],
        "status": {name: count for name, count in status.items() if count},
    }


def format_summary(summary: Summary, location: str) -> str:
    def format_counts(counts: dict[str, int]) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in counts.items())

    lines = [
        f"{summary['rows']:,} seeds, {summary['icons']:,} icons, in {summary['seconds']:,.0f} s",
        f"  status:  {format_counts(summary['status'])}",
        f"  changes: {format_counts(summary['change'])}",
        f"  health:  {summary['health']}",
        f"  output:  {location.rstrip('/')}/ (report.jsonl, report.csv, index.html)",
    ]
    if summary["carried_over"]:
        lines.insert(3, f"  not visited, and carried over: {summary['carried_over']:,}")
    lines += [f"  warning: {warning}" for warning in summary["warnings"]]
    return "\n".join(lines)
