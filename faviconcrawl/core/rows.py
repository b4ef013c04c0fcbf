"""The row models. docs/output.md specifies their fields."""

import time
from collections.abc import Callable
from datetime import datetime
from enum import StrEnum
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from faviconcrawl.core.causes import Cause, Status

ROW_FORMAT = 3
MEDIA_TYPES = {
    "ico": "image/x-icon",
    "cur": "image/x-icon",
    "png": "image/png",
    "jpeg": "image/jpeg",
    "gif": "image/gif",
    "webp": "image/webp",
    "avif": "image/avif",
    "bmp": "image/bmp",
    "svg": "image/svg+xml",
}
THEMES = ("light", "dark")
BEST, VALID, NOT_NEEDED = "best", "valid", "not_needed"


class Change(StrEnum):
    NEW = "new"
    SAME = "same"
    CHANGED = "changed"
    STALE = "stale"
    LOST = "lost"
    REMOVED = "removed"


def format_timestamp(seconds: float | None = None) -> str:
    """Format now, or `seconds` after the epoch. Timestamps sort chronologically."""
    return _format_seconds(int(time.time() if seconds is None else seconds))


@lru_cache(maxsize=8)
def _format_seconds(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def get_age_seconds(timestamp: str) -> float:
    return time.time() - datetime.fromisoformat(timestamp).timestamp()


class Icon(Struct, frozen=True, kw_only=True):
    """A candidate that decoded. The hashes describe the bytes as served."""

    url: str | None
    source: str
    format: str
    width: int | None
    height: int | None
    bytes: int
    sha256: str
    md5: str
    mmh3: int
    path: str | None = None
    fetched_at: str
    stored_sha256: str | None = None
    png: dict[str, str] = {}
    upscaled: list[int] = []
    data_uri: str | None = None
    color: str | None = None
    phash: str | None = None
    shared_by: int | None = None
    label: str | None = None
    faithful: bool = True  # False for an SVG that is not rendered or stored as in a browser
    legible_on: list[str] = []
    png_light: dict[str, str] = {}
    png_dark: dict[str, str] = {}

    def list_renditions(self) -> list[str]:
        return [*self.png.values(), *self.png_light.values(), *self.png_dark.values()]

    def get_renditions(self, theme: str | None) -> dict[str, str]:
        return {None: self.png, "light": self.png_light, "dark": self.png_dark}[theme]

    def list_paths(self) -> list[str]:
        return [self.path, *self.list_renditions()] if self.path else self.list_renditions()


class CandidateResult(Struct, frozen=True, omit_defaults=True):
    """A candidate's outcome, with its properties if it was downloaded."""

    url: str
    source: str
    outcome: str
    format: str | None = None
    width: int | None = None
    height: int | None = None
    bytes: int | None = None
    sha256: str | None = None
    md5: str | None = None
    mmh3: int | None = None
    path: str | None = None
    stored_sha256: str | None = None
    phash: str | None = None
    label: str | None = None
    role: str | None = None  # None for Role.ORDINARY
    faithful: bool = True


class Row(Struct, frozen=True, kw_only=True):
    """A seed's result."""

    seed: str = ""
    rank: int | None = None
    url: str | None = None
    final_url: str | None = None
    page_status: int | None = None
    title: str | None = None
    status: Status
    cause: Cause | None = None  # set unless the status is ok
    detail: str | None = None
    icon: Icon | None = None
    candidates: list[CandidateResult] = []
    fallback_url: str | None = None
    change: Change = Change.NEW
    checked_at: str | None = None
    dark_icon: Icon | None = None
    previous_icon: Icon | None = None  # the icon that this run replaced or removed

    @classmethod
    def from_cause(cls, cause: Cause, **fields: object) -> Row:
        return cls(status=cause.status, cause=cause, detail=cause.format_detail(**fields))

    def with_cause(self, cause: Cause) -> Row:
        return replace(self, status=cause.status, cause=cause, detail=cause.format_detail())

    def list_selected_icons(self) -> list[Icon]:
        """Return the selected icon and its dark variant."""
        return [icon for icon in (self.icon, self.dark_icon) if icon]

    def list_kept_parts(self, keep: str) -> list[Icon | CandidateResult]:
        """Return the parts of the row whose files belong in the output, under FAVICON_KEEP."""
        others = [item for item in self.candidates if item.format] if keep == "all" else []
        return [*self.list_selected_icons(), *others]

    def list_stored_parts(self) -> list[Icon | CandidateResult]:
        """Return the parts that reference a stored file. `previous_icon` belongs to the history."""
        parts: list[Icon | CandidateResult] = [*self.list_selected_icons(), *self.candidates]
        return [part for part in parts if part.path]

    def collect_paths(self) -> set[str]:
        """Return the paths of the stored parts, including renditions."""
        paths = {item.path for item in self.candidates if item.path}
        return paths.union(*(icon.list_paths() for icon in self.list_selected_icons()))

    def with_paths(
        self, keep: str, get_path: Callable[[Icon | CandidateResult], str | None]
    ) -> Row:
        """Return a copy in which the `path` of each kept part is set by `get_path`."""
        candidates = self.candidates
        if keep == "all":
            candidates = [replace(c, path=get_path(c)) if c.format else c for c in candidates]
        return replace(
            self,
            icon=self.icon and replace(self.icon, path=get_path(self.icon)),
            dark_icon=self.dark_icon and replace(self.dark_icon, path=get_path(self.dark_icon)),
            candidates=candidates,
        )


class IconChange(Struct, frozen=True):
    """An entry in a site's history: at the time `at`, `icon` replaced `previous_icon`."""

    at: str
    change: Change
    icon: Icon | None
    previous_icon: Icon | None
