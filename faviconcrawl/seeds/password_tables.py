"""Reading only the origins from a table that may contain passwords.

No error message quotes a cell, because any cell can be a secret.
"""

import logging
import re
from collections.abc import Iterator
from itertools import chain, islice

from faviconcrawl.core import urls
from faviconcrawl.core.errors import InputError
from faviconcrawl.seeds import columns, tables
from faviconcrawl.seeds.columns import RawEntry
from faviconcrawl.seeds.tables import Table

logger = logging.getLogger(__name__)

_PASSWORD_HEADER = re.compile(
    r"pass ?(?:word|wort|phrase|code)|passwd|pwd|^(?:pass|pw|pin)$|secret|token|api ?key|\bt?otp"
    r"|kennwort|mot de passe|contraseña|senha|wachtwoord|hasło|lösenord"
    r"|пароль|密码|パスワード|비밀번호"
)
# KeePass 1.x escapes quotes with a backslash, and always writes this header.
_KEEPASS_HEADER = '"Account","Login Name","Password","Web Site","Comments"'
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*://", re.I)
_URL_SEPARATOR = re.compile(r"[,;\r\n]|\s(?=https?://)", re.I)
# The lookahead rejects `https://user:12/3@host`, whose password has an unescaped slash.
_ORIGIN = re.compile(
    r"(?!(?:https?://)?[^/?#@:]*:\d+[/?#][^@]*[^/=]@)"
    r"(?:(https?://)(?:[^\s/?#]*@)?)?([\w.:\[\]-]+)([/?#].*)?",
    re.I,
)
_MIN_TEXT_COLUMNS = 3  # a site, a user name and a password
_ADVICE = "Save a copy with only the column of URLs."


def may_have_passwords(table: Table, column: str | None) -> bool:
    """Return whether `table` has a password column, or room for one and no known header."""
    if table.find_headers(_is_password_header):
        return True
    if table.header and columns.SiteSchema(column).is_header(table.header):
        return False
    text_columns = {
        index
        for row in table.sample_rows
        for index, cell in enumerate(row)
        if cell and tables.parse_rank(cell) is None
    }
    return len(text_columns) >= _MIN_TEXT_COLUMNS


def get_origin(url: str) -> str | None:
    """Return the scheme, host and port as written, if `url` is unambiguously a site."""
    match = _ORIGIN.fullmatch(url)
    origin = f"{match[1] or ''}{match[2]}" if match else ""
    return origin if columns.is_site(origin) else None


def read_origins(
    lines: Iterator[str], table: Table, column: str | None, line_offset: int
) -> Iterator[RawEntry]:
    """Yield the origin of each URL. Raise InputError whenever the URL column is ambiguous."""
    site_index = _find_url_column(table, column)
    rank_index = columns.find_rank_column(table, site_index)
    regular_widths = _get_regular_widths(table, column, site_index)
    first_line = next(lines)
    dialect = {
        "strict": True,
        "escapechar": "\\" if first_line.strip() == _KEEPASS_HEADER else None,
    }
    lines = chain([first_line], lines)
    rows = tables.read_rows(lines, table.delimiter, line_offset, tables.LIST_NAME, **dialect)
    skipped_count = first_skipped_line = 0
    for line_number, row in islice(rows, table.skip_rows, None):
        cell = _get_cell(row, site_index)
        if len(row) not in regular_widths and not _SCHEME.match(cell):
            if (cell or any(map(urls.is_http_url, row))) and not tables.is_comment(row[0]):
                raise InputError(
                    f"The list may have passwords, and the {len(row)} cells on line {line_number} "
                    f"do not match its columns, so the URL cannot be identified. {_ADVICE}"
                )
            continue
        if not (origins := list(_extract_origins(cell))) and cell:
            skipped_count += 1
            first_skipped_line = first_skipped_line or line_number
        rank = None if rank_index is None else tables.parse_rank(_get_cell(row, rank_index))
        yield from ((line_number, origin, rank) for origin in origins)
    logger.info("The list may have passwords, so only the origin of each URL is used.")
    if skipped_count:
        message = "URL cells skipped, as they are not HTTP(S) sites: %d. The first is on line %d."
        logger.warning(message, skipped_count, first_skipped_line)


def _get_cell(row: list[str], index: int) -> str:
    return row[index].strip() if index < len(row) else ""


def _get_regular_widths(table: Table, column: str | None, site_index: int) -> set[int]:
    """In a row of another width, the cell at `site_index` can belong to another column."""
    header, widths = table.header, {len(row) for row in table.sample_rows}
    if site_index < len(header) and (column or columns.is_site_header(header[site_index])):
        return {len(header)}
    return widths if site_index == 0 or len(widths) == 1 else set()


def _is_password_header(name: str) -> bool:
    has_keyword = bool(_PASSWORD_HEADER.search(columns.normalize_header(name)))
    return has_keyword and not columns.is_site_header(name)


def _find_url_column(table: Table, column: str | None) -> int:
    password_indexes = table.find_headers(_is_password_header)
    has_labels = any("password" in map(str.lower, row[1:-1]) for row in table.sample_rows)
    if has_labels and not password_indexes:
        raise InputError(f"The list has label and value pairs in place of columns. {_ADVICE}")
    if column:
        index = columns.find_named_column(table, column)
        indexes = [] if index is None else [index]
    else:
        # User names, titles and passwords can all look like host names.
        with_sites = table.find_columns(columns.is_site)
        with_urls = table.find_columns(urls.is_http_url)
        if by_header := table.find_headers(columns.is_site_header):
            indexes = [index for index in by_header if index in with_sites] or by_header
        else:
            indexes = with_urls if password_indexes or with_urls else with_sites
    indexes = [index for index in indexes if index not in password_indexes]
    if len(indexes) != 1:
        choices = f" from {', '.join(str(index + 1) for index in indexes)}" if indexes else ""
        raise InputError(
            "The list may have passwords, and its column of URLs cannot be identified. "
            f"Choose it by number{choices} with -a column=N (--column)."
        )
    return indexes[0]


def _extract_origins(cell: str) -> Iterator[str]:
    """Yield each origin. After a path or a non-site, only a part with a scheme starts a URL."""
    is_at_boundary = True
    for part in filter(None, map(str.strip, _URL_SEPARATOR.split(cell))):
        origin = get_origin(part) if is_at_boundary or _SCHEME.match(part) else None
        if origin:
            yield origin
        is_at_boundary = origin == part.removesuffix("/")
