"""Write index.html and the block files from which it loads rows on demand.

Each block of rows has three files: `text` has the searchable columns, `icons` has the other fields
of a card, and `details` is loaded only when a card is opened. They are JSONP scripts, because a
file:// page cannot fetch JSON. gallery.js reads the same columns in the same order.
"""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from importlib.resources import files as package_files
from pathlib import Path
from typing import Any

from isal import isal_zlib
from msgspec import json

from faviconcrawl.core.rows import Icon, IconChange, Row
from faviconcrawl.discovery.ranking import explain_outcome
from faviconcrawl.reports.summary import get_size_class
from faviconcrawl.storage.icon_store import IconStore

_ROWS_PER_BLOCK = 4000
_HASH_PREFIX_LENGTH = 12  # Hex digits of the SHA-256 that identify an icon in the page's URL.

# A row's value for each filter. A million rows have only a few thousand distinct combinations, so
# the page can count the matches of any set of filters without loading a row.
type _FacetCombination = tuple[str | None, ...]


class Gallery:
    """Write rows to block files as they are added, then write the page that loads them."""

    def __init__(self, icon_store: IconStore, run_name: str, target_size: int) -> None:
        self._icon_store, self._target_size = icon_store, target_size
        self._directory = f"gallery/{run_name}"
        self._combination_indexes: dict[_FacetCombination, int] = {}
        self._row_counts: Counter[int] = Counter()  # Keyed by combination index.
        self._text_rows: list[tuple[Any, ...]] = []
        self._icon_rows: list[tuple[Any, ...]] = []
        self._detail_lines: list[bytes] = []
        self._block_count = 0
        self._block_paths: list[str] = []

    def add_row(self, row: Row, history: Sequence[IconChange]) -> None:
        icon = row.icon
        indexes = self._combination_indexes
        index = indexes.setdefault(_get_facet_combination(row), len(indexes))
        shared_icon = None
        if icon and icon.shared_by and icon.shared_by > 1:
            shared_icon = f"{icon.sha256[:_HASH_PREFIX_LENGTH]} {icon.shared_by}"
        aliases = _get_host_aliases(row)
        self._text_rows.append((index, row.seed, row.title, row.detail, aliases, shared_icon))
        self._icon_rows.append((_serialize_icon(icon), _serialize_icon(row.previous_icon)))
        self._detail_lines.append(json.encode(_serialize_details(row, history, self._target_size)))
        if len(self._text_rows) == _ROWS_PER_BLOCK:
            self._write_block()

    def write_page(self, page_path: Path, summary: dict[str, Any]) -> list[str]:
        """Write the last block and the page. Return the paths of all block files."""
        if self._text_rows:
            self._write_block()
        manifest = {
            "summary": summary,
            "directory": self._directory,
            "blockCount": self._block_count,
            "rowsPerBlock": _ROWS_PER_BLOCK,
            "facetCombinations": [
                (self._row_counts[index], *combination)
                for combination, index in self._combination_indexes.items()
            ],
        }
        page_path.write_text(_render_page(manifest), "utf-8")
        return self._block_paths

    def _write_block(self) -> None:
        columns = list(zip(*self._text_rows, strict=True))
        self._row_counts.update(columns[0])
        # Details are most of the bytes and compress well. Browsers can decompress zlib natively.
        compressed_details = isal_zlib.compress(b"\n".join(self._detail_lines), 1)
        # Each file has one string literal, which a browser parses much faster than array literals.
        for prefix, payload in (
            ("text", json.encode(columns)),
            ("icons", json.Encoder().encode_lines(self._icon_rows)),
            ("details", base64.b64encode(compressed_details)),
        ):
            path = f"{self._directory}/{prefix}-{self._block_count}.js"
            self._block_paths.append(path)
            self._icon_store.write_file(path, b"receive(%b)" % json.encode(payload.decode()))
        self._text_rows, self._icon_rows, self._detail_lines = [], [], []
        self._block_count += 1


def _get_facet_combination(row: Row) -> _FacetCombination:
    if (icon := row.icon) is None:
        return row.status, row.change
    legible_on = " and ".join(icon.legible_on)
    size = get_size_class(icon)
    return row.status, row.change, icon.source, icon.format, size, icon.label, legible_on


def _get_host_aliases(row: Row) -> str | None:
    """Return searchable hosts that the seed may lack: its Punycode form and redirect target."""
    if not row.url:
        return None
    host, final_host = _extract_host(row.url), _extract_host(row.final_url or row.url)
    if final_host != host:
        return f"{host} {final_host}"
    return None if host in row.seed else host


def _extract_host(url: str) -> str:
    return url.partition("//")[2].partition("/")[0].removeprefix("www.")


def _serialize_icon(icon: Icon | None) -> tuple[Any, ...] | None:
    return (icon.path, icon.width, icon.height) if icon else None


def _serialize_details(
    row: Row, history: Sequence[IconChange], target_size: int
) -> tuple[Any, ...]:
    icon, dark_icon = row.icon, row.dark_icon
    return (
        row.rank,
        row.url,
        row.final_url,
        row.checked_at,
        icon and (icon.url, icon.bytes, icon.mmh3, icon.shared_by, icon.fetched_at),
        dark_icon and (dark_icon.path, dark_icon.url),
        [
            (explain_outcome(c, icon, target_size), c.source, c.url, c.format, c.width, c.height)
            for c in row.candidates
        ],
        [
            (step.at, step.change, _serialize_icon(step.previous_icon), _serialize_icon(step.icon))
            for step in history
        ],
    )


def _render_page(manifest: dict[str, Any]) -> str:
    assets = package_files(__package__)
    script = (assets / "gallery.js").read_text("utf-8")
    substitutions = {
        "style": (assets / "gallery.css").read_text("utf-8"),
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "manifest": json.encode(manifest).decode().replace("<", "\\u003c"),
    }
    template = (assets / "gallery.html").read_text("utf-8")
    return re.sub(r"\{\{(\w+)\}\}", lambda match: substitutions[match[1]], template)
