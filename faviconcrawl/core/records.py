"""What the run database keeps for a site: a visit's observation, and the record derived from it."""

from typing import Self

from msgspec import Struct, field

from faviconcrawl.core.causes import Status
from faviconcrawl.core.options import STRATEGIES, Options, get_plugin_name
from faviconcrawl.core.rows import Icon, Row
from faviconcrawl.core.tracebacks import ExceptionReport
from faviconcrawl.core.visits import PreviousVisit, VisitState

# A site that gives one of these has answered. Any other status may be gone in the next run.
CONCLUSIVE_STATUSES = (Status.OK, Status.NO_ICON, Status.ROBOTS, Status.INVALID_SEED)


class VisitResult(Struct, frozen=True, array_like=True):
    """What a visit returns: an observation whose files are not stored yet."""

    row: Row
    state: VisitState
    files: dict[str, bytes] = {}  # by the SHA-256 of their icon
    other_icons: list[Icon] = []  # downloaded but not chosen, the better first
    may_improve: bool = False  # a retryable failure may have cost the row a better icon
    exceptions: list[ExceptionReport] = []  # unexpected ones, ours or a user component's


class Observation(Struct, frozen=True):
    """What one visit saw. Its row says nothing yet about what changed."""

    row: Row
    state: VisitState

    @property
    def has_own_icon(self) -> bool:
        """False for a fallback or an override."""
        return self.row.icon is not None and self.state.tier is not None


class CandidateSnapshot(Struct, frozen=True):
    """A site's candidates at the visit that last saw its icon."""

    declared_urls: list[str] = field(default_factory=list, name="declared")
    failed_urls: list[str] = field(default_factory=list, name="failing")
    was_last_resort: bool = False  # whether that icon was one


class Miss(Struct, frozen=True):
    """How long a stale icon has been missing."""

    run_count: int = field(name="runs")  # consecutive runs that visited the site
    since: str
    candidates: CandidateSnapshot = field(default=CandidateSnapshot(), name="offer")
    mass_change_icon: str | None = field(default=None, name="portal")  # which the site shows now


class Record(Observation, frozen=True):
    """A site's published row, with what the next run needs to know about it."""

    gave_icon: bool = False  # The visit found the site's own icon, and not a mass change's.
    miss: Miss | None = None  # set while the row is stale

    @property
    def has_failed(self) -> bool:
        """Whether another visit may well give the row a better result."""
        is_second_best = bool(self.row.detail and self.state.failed_urls)
        return self.row.status not in CONCLUSIVE_STATUSES or is_second_best or self.miss is not None

    def to_previous_visit(self) -> PreviousVisit:
        stored_hashes = frozenset(part.sha256 or "" for part in self.row.list_stored_parts())
        return PreviousVisit(
            self.state, stored_hashes, self.row.icon.url if self.row.icon else None
        )


class RenditionOptions(Struct, frozen=True):
    png_sizes: tuple[int, ...] = ()
    themes: tuple[str, ...] = ()
    data_uri: bool = False


class Rules(Struct, frozen=True):
    """The settings from which rows are derived. A run stores them, so that a merge applies them."""

    size: int
    stale_days: int
    strategies: tuple[str, ...] = STRATEGIES
    fallbacks: tuple[str, ...] = ()
    renditions: RenditionOptions | None = None  # None if they are not known

    @classmethod
    def from_options(cls, options: Options) -> Self:
        return cls(
            options.size,
            options.stale_days,
            tuple(map(get_plugin_name, options.strategies)),
            tuple(map(get_plugin_name, options.fallbacks)),
            RenditionOptions(tuple(sorted(options.png_sizes)), options.themes, options.data_uri),
        )
