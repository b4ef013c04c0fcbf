"""The result types of the library and of `Dataset`, and their rendering."""

import builtins
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from faviconcrawl.core import urls
from faviconcrawl.core.errors import InputError
from faviconcrawl.core.records import VisitResult
from faviconcrawl.core.rows import THEMES, Icon, Row
from faviconcrawl.discovery.ranking import explain_outcome
from faviconcrawl.images import render
from faviconcrawl.images.letter import build_letter_svg
from faviconcrawl.lookup.matching import Match, parse_url
lazy from faviconcrawl.images import icons as icon_files


class FoundIcon(Icon, frozen=True, kw_only=True):
    """An icon with its file: the bytes as served or, for an SVG that needed it, sanitised."""

    data: builtins.bytes

    def __repr__(self) -> str:
        return f"<FoundIcon {self.format} {self.width}×{self.height} {self.url}>"


class Result(Row, frozen=True, kw_only=True):
    """A row, with `icons`: every icon whose file is available, the best first."""

    icon: FoundIcon | None = None
    dark_icon: FoundIcon | None = None
    icons: list[FoundIcon] = []  # noqa: RUF012
    match: Match | None = None  # The rule by which `Dataset.lookup` matched this row.

    @property
    def has_image(self) -> bool:
        """Whether `png` renders an icon rather than a letter."""
        return bool(self.icon and self.icon.data and self.icon.source != "letter")

    @property
    def display_url(self) -> str | None:
        """A URL to show: the icon's own where a browser can safely load it, else its data URI."""
        if (icon := self.icon) is None:
            return self.fallback_url
        if (icon.url or "").startswith("http") and not icon.stored_sha256:
            return icon.url
        return icon.data_uri or icon_files.build_data_uri(icon.data, icon.format)

    def top(self, count: int) -> list[FoundIcon]:
        """With `keep="all"`, return the best `count` of all the site's icons."""
        return self.icons[:count]

    def png(self, size: int = 32, theme: str | None = None) -> builtins.bytes:
        """Return a square PNG that is legible in `theme`: the icon, or else a letter."""
        validate_png_options(size, theme)
        return render_result(self, size, theme) or render_letter(self.url or self.seed, size)

    def png_key(self, size: int = 32, theme: str | None = None) -> str:
        """Return a cache key or ETag for the result of `png`, without rendering it."""
        if not (self.icon and self.has_image):
            return compute_letter_key(self.url or self.seed, size)
        dark = self.dark_icon if theme == "dark" else None
        dark_hash = dark.sha256 if dark and dark.data else ""
        return render.compute_render_key(self.icon.sha256, dark_hash, size, theme)

    def explain_candidates(self, target_size: int) -> list[dict[str, Any]]:
        """Return the candidates as the report has them, each with its outcome in `why`."""
        return [
            msgspec.to_builtins(item) | {"why": explain_outcome(item, self.icon, target_size)}
            for item in self.candidates
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return the row as report.jsonl has it, ready for `json.dumps`."""
        fields = {name: getattr(self, name) for name in Row.__struct_fields__}
        for field in ("icon", "dark_icon"):
            if icon := fields[field]:
                fields[field] = {name: getattr(icon, name) for name in Icon.__struct_fields__}
        return dict(msgspec.to_builtins(fields))


def build_visit_result(seed: str, visit: VisitResult) -> Result:
    def attach_data(icon: Icon) -> FoundIcon:
        data = visit.files[icon.sha256]
        data_uri = icon_files.build_data_uri(data, icon.format)
        return FoundIcon(**asdict(replace(icon, data_uri=data_uri)), data=data)

    row = visit.row
    distinct: dict[str, Icon] = {}
    for icon in filter(None, [row.icon, *visit.other_icons]):
        distinct.setdefault(icon.sha256, icon)
    icons = [attach_data(icon) for icon in distinct.values()]
    dark_icon = row.dark_icon and attach_data(row.dark_icon)
    row = replace(row, seed=seed, icon=row.icon and icons[0], dark_icon=dark_icon)
    return Result(**asdict(row), icons=icons)


def build_stored_result(
    row: Row, match: Match | None, read_icon: Callable[[Icon], bytes]
) -> Result:
    fields = asdict(row)
    for field in ("icon", "dark_icon"):
        if icon := fields[field]:
            fields[field] = FoundIcon(**asdict(icon), data=read_icon(icon))
    return Result(**fields, icons=[fields["icon"]] if row.icon else [], match=match)


def validate_png_options(size: int, theme: str | None) -> None:
    if type(size) is not int or not 1 <= size <= render.MAX_PNG_SIZE:
        raise InputError(f"size={size!r} is not an integer from 1 to {render.MAX_PNG_SIZE}.")
    if theme is not None and theme not in THEMES:
        raise InputError(f"theme={theme!r} is not light, dark or None.")


def render_result(
    result: Result, size: int, theme: str | None, read_file: render.ReadFile = lambda _: None
) -> bytes | None:
    """Return None if there is no icon, or rendering fails."""
    if not (result.icon and result.has_image):
        return None
    # The key includes the data's hash, so that repairing a corrupt file clears its cached failure.
    key = result.png_key(size, theme), hash(result.icon.data)
    return render.render_cached(key, partial(render.render_icon, result, size, theme, read_file))


def render_letter(url: str, size: int) -> bytes:
    """Return the placeholder for any text. It has its own background, so it suits both themes."""
    svg = _build_letter(url)
    render_svg = partial(icon_files.render_png, svg, size)
    return render.render_cached(render.compute_render_key(svg, size), render_svg) or render_svg()


def compute_letter_key(url: str, size: int) -> str:
    return render.compute_render_key(_build_letter(url), size)


def _build_letter(url: str) -> bytes:
    target = parse_url(url)
    return build_letter_svg(urls.format_host(target.host) if target else "?")
