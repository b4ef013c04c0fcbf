"""A row as flat columns, for CSV and Parquet.

Programs read CSV by position, so a new column goes at the end.
"""

from collections.abc import Iterable
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

from msgspec.structs import replace

from faviconcrawl.core.rows import Icon, Row

# The columns in order: the row's own fields, and those of its icons.
_FIELDS = """
    seed rank url final_url page_status title status detail
    icon.url icon.source icon.format icon.width icon.height icon.bytes icon.sha256 icon.md5
    icon.mmh3 icon.path icon.fetched_at icon.stored_sha256 icon.png icon.upscaled icon.data_uri
    icon.color icon.phash icon.shared_by fallback_url change checked_at
    icon.label icon.faithful icon.legible_on icon.png_light icon.png_dark
    dark_icon.url dark_icon.sha256 dark_icon.path
    previous_icon.url previous_icon.sha256 previous_icon.path cause
"""
COLUMNS = tuple(_FIELDS.replace(".", "_").split())

_get_cells = attrgetter(*_FIELDS.split())
_NO_ICON = SimpleNamespace(dict.fromkeys(Icon.__struct_fields__))
_LIST_COLUMNS = [
    COLUMNS.index(f"icon_{name}")
    for name in ("png", "upscaled", "legible_on", "png_light", "png_dark")
]
_FAITHFUL_COLUMN = COLUMNS.index("icon_faithful")
_FORMULA_PREFIXES = frozenset("=+-@\t\r\n＝＋－＠")  # noqa: RUF001


def flatten_row(row: Row) -> list[Any]:
    row = replace(
        row,
        icon=row.icon or _NO_ICON,
        dark_icon=row.dark_icon or _NO_ICON,
        previous_icon=row.previous_icon or _NO_ICON,
    )
    return _join_lists(list(_get_cells(row)))


def escape_cells(cells: list[Any]) -> list[Any]:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    escaped = [
        f"'{cell}" if type(cell) is str and cell[:1] in _FORMULA_PREFIXES else cell
        for cell in cells
    ]
    if type(escaped[_FAITHFUL_COLUMN]) is bool:
        escaped[_FAITHFUL_COLUMN] = "true" if escaped[_FAITHFUL_COLUMN] else "false"
    return escaped


def flatten_item(item: dict[str, Any]) -> dict[str, Any]:
    """Return the CSV cells of a row as pipelines see it, then any fields that they have added."""
    cells = dict.fromkeys(COLUMNS)
    for name, value in item.items():
        if name == "icon":
            cells |= {f"icon_{field}": cell for field, cell in (value or {}).items()}
        elif name in ("dark_icon", "previous_icon"):
            cells |= {f"{name}_{key}": (value or {}).get(key) for key in ("url", "sha256", "path")}
        elif name != "candidates":
            cells[name] = value
    return dict(zip(cells, escape_cells(_join_lists([*cells.values()])), strict=True))


def _join_lists(cells: list[Any]) -> list[Any]:
    for column in _LIST_COLUMNS:
        values: Iterable[object] | None = cells[column]
        if isinstance(values, dict):
            values = values.values()
        cells[column] = " ".join(map(str, values)) if values else None
    return cells
