"""Streaming the entries of a seed list in any supported format."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from faviconcrawl.core import urls
from faviconcrawl.core.errors import InputError
from faviconcrawl.core.remote import is_url
from faviconcrawl.core.text import REPLACEMENT_CHARACTER, iter_lines, open_text
from faviconcrawl.seeds import columns, decorations, markup, tables
from faviconcrawl.seeds.columns import RawEntry
from faviconcrawl.seeds.password_tables import may_have_passwords, read_origins
from faviconcrawl.seeds.tables import INVISIBLE_CHARACTERS, SAMPLE_LINES, Table, parse_rank
from faviconcrawl.seeds.validation import ListValidator

type Seed = tuple[str, int | None]  # not yet sanitised, and its rank

HEAD_ENTRIES = 10_000  # validated before the first entry is yielded
_TRAILING_COMMENT = re.compile(r"\s#.*")
_MARKUP = re.compile(r"\s*<(!doctype|\?xml|!--|opml|html|meta|title|dl|dt|h1|a\s)", re.I)
_TOTAL_LABELS = ("total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt")
_JSON = re.compile(r'\s*(\{\s*"|\[\s*["{])')


def resolve_source(source: str) -> str:
    """Return the path or URL. A relative path is tried in the working directory, then `seeds/`."""
    if source == "-" or is_url(source):
        return source
    for path in (Path(source).expanduser(), Path("seeds", source)):
        if path.exists():
            return str(path)
    searched = "" if Path(source).is_absolute() else " in the working directory or in seeds/"
    raise InputError(f"The seed file {source} does not exist{searched}.")


class SeedReader:
    """Iterates over a file's seeds. `has_passwords` is valid once the first one is yielded."""

    def __init__(self, source: str, column: str | None = None, encoding: str | None = None) -> None:
        self._source, self._column, self._encoding = source, column, encoding
        self._is_plain_text = False
        self.has_passwords = False

    def __iter__(self) -> Iterator[Seed]:
        validator = ListValidator()
        with open_text(self._source, self._encoding) as text:
            seeds = self._extract_seeds(iter_lines(text), validator)
            head = list(islice(seeds, HEAD_ENTRIES))
            validator.check_majority()
            yield from chain(head, seeds)
            validator.check_majority()

    def _read_entries(self, lines: Iterator[str]) -> Iterator[RawEntry]:
        sample, line_offset = _read_sample(lines)
        start, lines = "".join(sample)[:1024], chain(sample, lines)
        if _MARKUP.match(start):
            return markup.read_links(lines)
        if _JSON.match(start):
            raise InputError("The list is JSON. Export it as CSV, HTML bookmarks or plain text.")
        if start.count("\0") > 2:
            raise InputError("The list is not text. Save it as CSV or plain text, in UTF-8.")
        if not sample:
            return iter(())
        if not self._column and _is_hosts_file(sample):
            table = Table("", 0, [], [])
        else:
            table = tables.sniff_table(sample, columns.SiteSchema(self._column))
        if table.delimiter and may_have_passwords(table, self._column):
            self.has_passwords = True
            return read_origins(lines, table, self._column, line_offset)
        site_index = columns.find_site_column(table, self._column)
        if table.delimiter:
            return _read_delimited(lines, table, site_index, line_offset)
        self._is_plain_text = True
        return _read_plain_text(lines, table.skip_rows, line_offset)

    def _extract_seeds(self, lines: Iterator[str], validator: ListValidator) -> Iterator[Seed]:
        for line_number, entry, rank in self._read_entries(lines):
            if urls.PLAIN_SEED.fullmatch(entry):
                validator.site_count += 1
                yield entry, rank
                continue
            for seed in decorations.extract_sites(entry, is_line=self._is_plain_text):
                if REPLACEMENT_CHARACTER in seed and not self._encoding:
                    raise InputError(
                        f"Line {line_number} of the list is not UTF-8. Save it as UTF-8, or name "
                        "its code page, such as -a encoding=cp1252 (--encoding)."
                    )
                validator.count_entry(seed, line_number)
                yield seed, rank


def _read_sample(lines: Iterator[str]) -> tuple[list[str], int]:
    """Return the first lines, and the number of leading comment lines omitted from them."""
    sample: list[str] = []
    content_line_count = omitted_count = 0
    for line in lines:
        has_content = bool(line.strip()) and not line.lstrip().startswith("#")
        if has_content or len(sample) < SAMPLE_LINES or content_line_count:
            sample.append(line)
        else:
            omitted_count += 1
        content_line_count += has_content
        if content_line_count == SAMPLE_LINES or len(sample) == 10 * SAMPLE_LINES:
            break
    return sample, omitted_count


def _is_hosts_file(sample: list[str]) -> bool:
    """Detect a hosts file, whose tabs and spaces would otherwise be sniffed as delimiters."""
    lines = [line for line in sample if line.partition("#")[0].strip()]
    return 2 * sum(decorations.parse_hosts_line(line) is not None for line in lines) > len(lines)


def _read_plain_text(lines: Iterable[str], skip_rows: int, line_offset: int) -> Iterator[RawEntry]:
    for line_number, line in islice(enumerate(lines, line_offset + 1), skip_rows, None):
        entry = line.strip(INVISIBLE_CHARACTERS)
        if "#" in entry or "`" in entry:
            if entry.startswith(tables.COMMENT_PREFIXES):
                continue
            entry = _TRAILING_COMMENT.sub("", entry).strip(INVISIBLE_CHARACTERS)
        if entry and entry[-1] in "\"',;":
            entry = entry.rstrip(",;") if "/" not in entry.partition("//")[2] else entry
            if entry[:1] in ("'", '"') and entry[0] == entry[-1]:
                entry = entry[1:-1].strip(INVISIBLE_CHARACTERS)
        if entry:
            yield line_number, entry, None


def _read_delimited(
    lines: Iterable[str], table: Table, site_index: int, line_offset: int
) -> Iterator[RawEntry]:
    rank_index = columns.find_rank_column(table, site_index)
    width = max(site_index, rank_index or 0) + 1
    strict = table.delimiter != "\t"
    rows = tables.read_rows(lines, table.delimiter, line_offset, tables.LIST_NAME, strict=strict)
    for line_number, row in islice(rows, table.skip_rows, None):
        if len(row) < width:
            if not row:
                continue
            # A line without a delimiter contains only a site.
            row = [row[0]] * width if len(row) == 1 else row + [""] * (width - len(row))
        entry = row[site_index].strip(INVISIBLE_CHARACTERS)
        if "." not in entry or "\n" in entry or row[0][:1] in "#`":
            if _is_ignored_row(row, entry, site_index):
                continue
            if "\n" in entry and table.delimiter in entry:
                raise tables.make_quote_error(line_number, tables.LIST_NAME)
        yield line_number, entry, None if rank_index is None else parse_rank(row[rank_index])


def _is_ignored_row(row: list[str], seed: str, site_index: int) -> bool:
    """Return whether `row` is empty, a comment or a totals row."""
    first = row[0].strip(" :").lower()
    if tables.is_comment(first):  # unless it is a name, as in `#1 shop,shop.example`
        return site_index == 0 or not columns.is_site(seed) or parse_rank(first[1:]) is not None
    is_empty = not "".join(row).strip(INVISIBLE_CHARACTERS)
    return is_empty or ("." not in seed and first in _TOTAL_LABELS)
