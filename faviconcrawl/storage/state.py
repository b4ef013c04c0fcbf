"""state/ledger.json: which run is published, which are retained, and which is in progress."""

import re
import secrets
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct, field

from faviconcrawl.core.interception import Interceptor
from faviconcrawl.core.records import Rules
from faviconcrawl.core.rows import ROW_FORMAT, get_age_seconds

STATE_FILE = "state/ledger.json"
DATABASE_FORMAT = 3
DATABASE_PATH = re.compile(r"state/run-\d{8}T\d{6}-[0-9a-f]{6}\.sqlite")


class DamagedError(Exception):
    """A file in state/ is not as it was written. The storage itself works."""


def generate_run_name() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(3)}"


class RunInfo(Struct, kw_only=True, forbid_unknown_fields=True):
    name: str = field(default_factory=generate_run_name)
    database_format: int = field(default=DATABASE_FORMAT, name="ledger_format")
    file_name: str | None = None  # of its database, if that was written again
    # Together they order runs without a clock. A run of an earlier format has neither.
    dataset_id: str = ""
    sequence: int = 0
    started_at: str
    active_at: str | None = None  # when it last resumed, finished a cluster's shard, or ended
    command_digest: str = ""  # of everything that the user can vary between two runs
    list_digest: str = ""
    settings_digest: str
    rules: Rules
    shard: tuple[int, int] | None = None
    cluster_run: str | None = None  # the name of the cluster's run that requested this shard
    shard_count: int | None = field(default=None, name="parts")  # of a cluster's run
    merged_runs: list[str] = []  # the names of the shards' runs that this one was made from
    files_verified_at: float = field(default=0, name="files_whole_at")  # all that its rows name
    interceptor: Interceptor = Interceptor()
    report_checksum: int | None = None  # the CRC-32 of its report.jsonl
    summary: dict[str, Any] | None = None  # once published
    has_origins_only: bool = False  # whether its list was a table with passwords

    def __post_init__(self) -> None:
        check_timestamps(self.started_at, self.last_active_at)
        if not DATABASE_PATH.fullmatch(self.path):
            raise ValueError("the run's name is not valid")

    @property
    def path(self) -> str:
        return f"state/run-{self.file_name or self.name}.sqlite"

    @property
    def last_active_at(self) -> str:
        return self.active_at or self.started_at


class Outage(Struct, frozen=True):
    """Consecutive runs, published or not, that missed more than FAVICON_MAX_LOSS of the icons."""

    run_count: int
    since: str

    def __post_init__(self) -> None:
        check_timestamps(self.since)


class State(Struct, kw_only=True, forbid_unknown_fields=True):
    database_format: int = field(default=DATABASE_FORMAT, name="ledger_format")
    row_format: int = ROW_FORMAT
    published: RunInfo | None = None
    retained: list[RunInfo] = []  # the other runs that a rollback can publish
    unfinished: RunInfo | None = None
    incoming: State | None = None  # the next state, while its reports replace the visible ones
    start_times: list[str] = []  # of the last few runs that ended, in their order
    outage: Outage | None = None
    was_refused: bool = False  # whether the last run that ended was

    def __post_init__(self) -> None:
        check_timestamps(*self.start_times)

    @property
    def is_delivering(self) -> bool:
        """Whether the unfinished run is published, and only has its feeds left to store."""
        published, unfinished = self.published, self.unfinished
        return bool(published and unfinished and published.name == unfinished.name)

    def list_runs(self) -> list[RunInfo]:
        """Return the published run and the retained ones, newest first."""
        runs = filter(None, [self.published, *self.retained])
        return sorted(runs, key=lambda run: -run.sequence)

    def collect_database_paths(self) -> set[str]:
        paths = {run.path for run in (*self.list_runs(), self.unfinished) if run}
        return paths | self.incoming.collect_database_paths() if self.incoming else paths


def check_timestamps(*timestamps: str) -> None:
    """Raises ValueError."""
    for timestamp in timestamps:
        get_age_seconds(timestamp)
