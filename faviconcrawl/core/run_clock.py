"""A run's time, such that one run with a wrong clock cannot make anything expire."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple, Self

_MAX_TRUSTED_STEP = timedelta(days=8)  # A weekly schedule stays within it.


class RunClock(NamedTuple):
    """Two bounds on the run's true time. With a regular schedule, both are its start."""

    earliest: str  # Ages are measured up to this time.
    latest: str  # Events are stamped with this time, and a later stamp is reduced to it.

    @classmethod
    def from_start_times(cls, started_at: str, earlier_starts: Sequence[str]) -> Self:
        """`earlier_starts` is in the order of the runs, which need not be chronological."""
        recent = [start for start in earlier_starts if start != started_at][-2:]
        if not recent:
            return cls(started_at, started_at)
        step = datetime.fromisoformat(started_at) - datetime.fromisoformat(recent[-1])
        # A longer step counts only in the next run, if that run's clock agrees.
        earliest = recent[-1] if step > _MAX_TRUSTED_STEP else started_at
        return cls(earliest, recent[-1] if started_at < min(recent) else started_at)

    def get_age_days(self, stamp: str) -> float:
        age = datetime.fromisoformat(self.earliest) - datetime.fromisoformat(stamp)
        return age / timedelta(days=1)
