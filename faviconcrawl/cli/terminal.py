"""Format terminal output. Text from a site is untrusted, so control characters are replaced."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from faviconcrawl.core.rows import BEST, VALID

_MAX_COLUMN_WIDTH = 40
_SORT_ORDER = {BEST: -2, VALID: -1}  # before failures, which are 0


def sanitize_text(value: object) -> str:
    """Return `value` as one line, without control or bidirectional characters."""
    return "".join(
        char if char.isprintable() else " " if char.isspace() else "?" for char in str(value)
    )


def print_diagnostic(message: str) -> None:
    print(sanitize_text(f"faviconcrawl: {message}"), file=sys.stderr)


def format_table(rows: Iterable[Sequence[object]]) -> str:
    """Align `rows` in columns, with a dash for None."""
    cells = [["-" if cell is None else sanitize_text(cell) for cell in row] for row in rows]
    widths = [min(_MAX_COLUMN_WIDTH, max(map(len, column))) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in cells)


def format_dimensions(icon: Mapping[str, Any]) -> str | None:
    return f"{icon['width']}x{icon['height']}" if icon.get("width") else None


def format_candidates(candidates: Iterable[Mapping[str, Any]]) -> str:
    """Format the result of `Result.explain_candidates`, with the best first and failures last."""
    ordered = sorted(candidates, key=lambda item: _SORT_ORDER.get(item["outcome"], 0))
    rows = (
        (item["source"], item.get("format"), format_dimensions(item), item["why"], item["url"])
        for item in ordered
    )
    return format_table([("SOURCE", "FORMAT", "SIZE", "OUTCOME", "URL"), *rows])
