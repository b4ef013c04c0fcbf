"""The delimited-text reader shared by seed lists, override files and label files."""

import csv
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import dropwhile, islice
from typing import Any, NamedTuple

from faviconcrawl.core import limits
from faviconcrawl.core.errors import InputError

type NumberedRow = tuple[int, list[str]]  # the row's first line number, and its cells

COMMENT_PREFIXES = ("#", "```")
INVISIBLE_CHARACTERS = " \t\r\n\x0b\x0c\x1a\xa0\u200b\u200e\u200f\u2060\u3000\ufeff"
LIST_NAME = "the list"  # the `file_name` of a seed list in error messages
SAMPLE_LINES = 100
_MAX_HEADER_ROWS = 20
_NUMBER = re.compile(r"#?(\d{1,3}([,.' \u00a0\u202f]\d{3})+|\d{1,15})([.,]0{1,2}|\.)?")
_EXPONENT = re.compile(r"\d([.,]\d+)?e\+?(0?\d|1[0-4])", re.I)  # R and Excel write 1e+05
_HEADER_UNDERLINE = re.compile(r"[\s\-=|:+]*")
# `#N/A` and `#REF!` are failed spreadsheet formulas, and must not be skipped as comments.
_COMMENT_LINE = re.compile(r"#(?!N/A\b|[A-Z/0]+[!?])|```")
_HOST_LABEL = re.compile(r"[a-z0-9_-]+")

csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_CHARACTERS))


class TableSchema(ABC):
    """Tells the sniffer how to recognise the data rows and the header of one file type."""

    delimiters = "\t,;|"  # A tie goes to the first.
    allows_unknown_header = True  # whether any row of text above the data may be the header

    @abstractmethod
    def is_key(self, cell: str) -> bool:
        """Return whether `cell` marks a data row, as a site or a hash does."""

    @abstractmethod
    def has_key_header(self, row: list[str]) -> bool:
        """Return whether a cell of `row` is a known name for the key column."""

    def is_single_key(self, cell: str) -> bool:
        """Return whether `cell` is a key that no other delimiter would split further."""
        return self.is_key(cell)

    def is_partial_cell(self, cell: str) -> bool:
        """Return whether the delimiter after a row's first cell may be part of its value."""
        return False

    def confirms_delimiter(self, row: list[str]) -> bool:
        """Return whether `row`, above the first key, shows that the delimiter is correct."""
        return self.is_header(row)

    def is_title(self, row: list[str]) -> bool:
        """Return whether `row` may be skipped above the data of a table without a header."""
        cells = [cell for cell in row if cell]
        return len(cells) < 2 and not any(self.is_key(cell) or parse_rank(cell) for cell in cells)

    def is_header(self, row: list[str]) -> bool:
        """Return whether `row` names the key column. `#url,rank` does; a prose comment does not."""
        is_prose = is_comment(row[0]) and row[0] != "#" and (len(row) == 1 or " " in row[0][2:])
        return not is_prose and self.has_key_header(row)


class Table(NamedTuple):
    delimiter: str  # empty for one entry per line
    skip_rows: int  # title and header rows
    header: list[str]
    sample_rows: list[list[str]]  # the first data rows

    @property
    def column_count(self) -> int:
        return max(map(len, [self.header, *self.sample_rows]))

    def find_headers(self, predicate: Callable[[str], object]) -> list[int]:
        """Return the columns whose header satisfies `predicate`."""
        return [index for index, name in enumerate(self.header) if predicate(name)]

    def find_columns(self, predicate: Callable[[str], bool]) -> list[int]:
        """Return the columns in which at least half of the non-empty cells satisfy `predicate`."""
        columns = enumerate(map(self.get_cells, range(self.column_count)))
        return [n for n, cells in columns if 2 * sum(map(predicate, cells)) >= len(cells) > 0]

    def get_cells(self, index: int) -> list[str]:
        """Return the non-empty sample cells of a column."""
        return [row[index] for row in self.sample_rows if index < len(row) and row[index]]


def sniff_table(sample: list[str], schema: TableSchema) -> Table:
    """Detect the delimiter, the title rows and the header from a file's first lines."""
    delimiter = _detect_delimiter(sample, schema)
    rows = _split_sample(sample, delimiter)
    header, skip_rows = [], 0
    if (index := _find_header(rows, schema, is_delimited=bool(delimiter))) is not None:
        header, skip_rows = rows[index], index + 1
        if skip_rows < len(rows) and _HEADER_UNDERLINE.fullmatch("".join(rows[skip_rows])):
            skip_rows += 1  # PowerShell prints dashes under the header.
    elif delimiter:
        skip_rows = next((n for n, row in enumerate(rows) if not schema.is_title(row)), 0)
    sample_rows = [row for row in rows[skip_rows:] if any(row) and not is_comment(row[0])]
    return Table(delimiter, skip_rows, header, sample_rows)


def read_rows(
    lines: Iterable[str], delimiter: str, line_offset: int, file_name: str, **dialect: Any
) -> Iterator[NumberedRow]:
    """Yield every row, including titles and comments. A quoted cell may span several lines.

    `dialect` is passed to `csv.reader`. Without `strict`, an unclosed quote consumes later rows.
    """
    line_number = line_offset + 1
    if delimiter in ("", " "):
        rows = (line.split() if delimiter else [line.strip().strip('"')] for line in lines)
        yield from enumerate(rows, line_number)
        return
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, **dialect)
    try:
        for row in reader:
            yield line_number, row
            line_number = line_offset + reader.line_num + 1
    except csv.Error as error:
        raise make_quote_error(line_number, file_name, str(error)) from None


def read_table(
    lines: Iterable[str], schema: TableSchema, file_name: str
) -> tuple[Table, list[NumberedRow]]:
    """Load a small file. Return its structure and its data rows, with the cells stripped."""
    # Comments are blanked before parsing, because one may contain an unbalanced quote.
    all_lines = ["\n" if _is_comment_line(line, schema) else line for line in lines]
    content = list(dropwhile(str.isspace, all_lines))
    table = sniff_table(content[:SAMPLE_LINES] or [""], schema)
    line_offset, strict = len(all_lines) - len(content), table.delimiter != "\t"
    rows = read_rows(content, table.delimiter, line_offset, file_name, strict=strict)
    data_rows = []
    for line_number, row in islice(rows, table.skip_rows, None):
        if not strict and any("\n" in cell and "\t" in cell for cell in row):
            raise make_quote_error(line_number, file_name)
        cells = [cell.strip(INVISIBLE_CHARACTERS) for cell in row]
        # Concatenated files repeat the header.
        if any(cells) and cells != table.header and not _COMMENT_LINE.match(cells[0]):
            data_rows.append((line_number, cells))
    return table, data_rows


def make_quote_error(
    line_number: int, file_name: str, cause: str = "a quote is not closed on its line"
) -> InputError:
    return InputError(f"Line {line_number} of {file_name} has a stray quote: {cause}.")


def is_comment(first_cell: str) -> bool:
    """Return whether the row is a comment. A rank such as `#1` is not one."""
    return first_cell.startswith(COMMENT_PREFIXES) and not _NUMBER.fullmatch(first_cell)


def parse_rank(cell: str) -> int | None:
    """Parse a non-negative integer in any notation that spreadsheets write."""
    if cell.isdecimal() and len(cell) < 16:
        return int(cell)
    if _EXPONENT.fullmatch(cell := cell.strip()):
        return round(float(cell.replace(",", ".")))
    match = _NUMBER.fullmatch(cell)
    return int(re.sub(r"\D", "", match[1])) if match else None


def _is_comment_line(line: str, schema: TableSchema) -> bool:
    line = line.strip()
    return bool(_COMMENT_LINE.match(line)) and not schema.is_header(re.split(r"[\t,;|]", line))


def _split_sample(sample: list[str], delimiter: str) -> list[list[str]]:
    return [[cell.strip() for cell in row] for _, row in read_rows(sample, delimiter, 0, LIST_NAME)]


def _detect_delimiter(sample: list[str], schema: TableSchema) -> str:
    if declaration := re.fullmatch(r'"?sep=(.)"?\s*', sample[0], re.S):
        return declaration[1]
    scores = {each: _score_delimiter(sample, each, schema) for each in schema.delimiters}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] else ""


def _score_delimiter(sample: list[str], delimiter: str, schema: TableSchema) -> float:
    """Score how well `delimiter` splits the sample into columns. Return 0 if it does not."""
    if not any(delimiter in line.strip("\r\n") for line in sample):
        return 0
    try:
        rows = list(filter(any, _split_sample(sample, delimiter)))
    except InputError:
        return 0
    data = [row for row in rows if not is_comment(row[0]) and any(map(schema.is_single_key, row))]
    split_rows = [row for row in data if len(row) > 1]
    if delimiter == " ":  # A space separates columns only in lines such as `1 example.com`.
        split_rows = [row for row in split_rows if len(row) == 2 and parse_rank(row[0]) is not None]
    else:
        data_start = rows.index(data[0]) if data else _MAX_HEADER_ROWS
        if any(len(row) > 1 and schema.confirms_delimiter(row) for row in rows[:data_start]):
            return len(split_rows) + 0.5 if split_rows or not data else 0
        is_ambiguous = delimiter != "\t" and all(schema.is_partial_cell(r[0]) for r in split_rows)
        widths = Counter(map(len, data))
        if is_ambiguous and min(widths, default=0) < 3 and (len(widths) > 1 or len(split_rows) < 3):
            return 0
    split_count = len(split_rows)
    unsplit_count = sum(len(row) == 1 and not is_comment(row[0]) for row in rows)
    return split_count if 2 * split_count > len(data) and 4 * split_count >= unsplit_count else 0


def _find_header(rows: list[list[str]], schema: TableSchema, *, is_delimited: bool) -> int | None:
    """Return the index of the header row, if any. The rows above it are titles."""
    data_start = next((n for n, row in enumerate(rows) if any(map(schema.is_key, row))), len(rows))
    preamble = [n for n in range(min(data_start, _MAX_HEADER_ROWS)) if any(rows[n])]
    known = [n for n in preamble if schema.is_header(rows[n])]
    if not is_delimited:
        # In the lines `wiki`, `site`, `a.example`, the word `site` is a host and not a header.
        # Only prose, such as a title, may precede the header of a single column.
        first_host = next((n for n in preamble if _HOST_LABEL.fullmatch(rows[n][0])), len(rows))
        return next((n for n in known if n <= first_host), None)
    if known:
        return max(known, key=lambda n: (sum(map(bool, rows[n])), n))
    if not schema.allows_unknown_header or data_start == len(rows):
        return None
    return next((n for n in preamble if _is_text_row(rows[n])), None)


def _is_text_row(row: list[str]) -> bool:
    has_number = any(parse_rank(cell) is not None for cell in row)
    return sum(map(bool, row)) > 1 and not is_comment(row[0]) and not has_number
