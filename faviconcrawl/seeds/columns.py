"""Identifying the site column and the rank column of a seed list."""

import re
from collections.abc import Iterable

from faviconcrawl.core import urls
from faviconcrawl.core.errors import InputError
from faviconcrawl.seeds.tables import Table, TableSchema, is_comment, parse_rank

type RawEntry = tuple[int, str, int | None]  # line number, text, rank

_SITE_HEADER = re.compile(
    r"((login|secret|origin|site|web|website|page|homepage|root|full|company) ?)?"
    r"(domain|url|uri|origin|host|site|website|homepage|link|address|seed|fqdn)(e?s)?( ?names?)?"
    r"|webseite|domaine|dominio|sitio( web)?|site (web|internet)|adresse"
)
_RANK_HEADER = re.compile(r"(global ?)?rank(ing)?|rang|position|platz|#|no\.?|nr\.?")
_SITE_PREFIX = re.compile(r"(?:https?://)?[^\s,;|]+", re.I)


class SiteSchema(TableSchema):
    """A table keyed by site. `column` is the user's choice of column, by name or by number."""

    delimiters = "\t,;| "

    def __init__(self, column: str | None = None) -> None:
        self._column = column
        self._column_name = normalize_header(column) if column and not column.isdecimal() else None

    def is_key(self, cell: str) -> bool:
        return is_site(cell)

    def has_key_header(self, row: list[str]) -> bool:
        names = [normalize_header(cell.lstrip("#")) for cell in row]
        return any(map(is_site_header, row)) or self._column_name in names

    def is_single_key(self, cell: str) -> bool:
        return self.is_key(cell) and not re.search(r"[,;|\t]", cell.partition("?")[0].split("/")[0])

    def confirms_delimiter(self, row: list[str]) -> bool:
        # With `column=2`, the row `2,nas` is the only evidence in a list of single-label hosts.
        return self.is_header(row) or (self._column in row and not is_comment(row[0]))

    def is_partial_cell(self, cell: str) -> bool:
        # In `https://a.example/x,y` the comma may be part of the URL.
        return bool(re.search(r"[^/]/[^/]|\?", cell))


def is_site(cell: str) -> bool:
    """Return whether `cell` is unambiguously a site, unlike a single label or an email address."""
    if not _SITE_PREFIX.match(cell) or " " in cell.partition("/")[0] or " [" in cell:
        return False
    try:
        host = urls.parse_seed(cell).host
    except ValueError:
        return False
    return ":" in cell or "." in host.rstrip(".") or host == "localhost"


def normalize_header(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name.lower()).strip(" :*")


def is_site_header(name: str) -> bool:
    return bool(_SITE_HEADER.fullmatch(normalize_header(name.lstrip("#"))))


def find_named_column(table: Table, column: str) -> int | None:
    """Return the index of `column`, which is a header name or a 1-based number."""
    names = [normalize_header(name) for name in table.header]
    if normalize_header(column) in names:
        return names.index(normalize_header(column))
    if column.isdecimal() and 1 <= int(column) <= table.column_count:
        return int(column) - 1
    return None


def find_site_column(table: Table, column: str | None) -> int:
    """Return the index of the site column. Raise InputError if it is missing or ambiguous."""
    all_indexes = range(table.column_count)
    if column:
        if (index := find_named_column(table, column)) is None:
            choices = _format_choices(table.header, all_indexes)
            raise InputError(f"The list has no column {column}. Its columns are: {choices}.")
        return index
    if table.column_count <= 1:
        return 0
    by_content = table.find_columns(is_site)
    by_header = table.find_headers(is_site_header)
    # "Site" may contain a title and "Address" a street, so the header alone is not enough.
    indexes = [n for n in by_header if n in by_content] or by_content or by_header
    if len(indexes) == 1:
        return indexes[0]
    problem = "More than one column could hold" if indexes else "No column seems to hold"
    choices = _format_choices(table.header, indexes or all_indexes)
    raise InputError(f"{problem} the sites. Choose with -a column=NAME (--column) from: {choices}.")


def find_rank_column(table: Table, site_index: int) -> int | None:
    """Return the index of the rank column: by header, or else a numeric column before the sites."""
    if names := list(map(normalize_header, table.header)):
        indexes = [n for n, name in enumerate(names) if _RANK_HEADER.fullmatch(name)]
        return min(indexes, key=lambda n: "rank" not in names[n], default=None)
    cells = [row[site_index - 1] for row in table.sample_rows if 0 < site_index <= len(row)]
    is_numeric = 2 * sum(parse_rank(cell) is not None for cell in cells) > len(cells)
    return site_index - 1 if is_numeric else None


def _format_choices(header: list[str], indexes: Iterable[int]) -> str:
    return ", ".join(header[n] if n < len(header) and header[n] else str(n + 1) for n in indexes)
