"""Reading the files of `FAVICON_FINGERPRINTS`: Recog's XML, favirecon's JSON, or a CSV."""

import io
import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from lxml import etree

from faviconcrawl.core.errors import InputError
from faviconcrawl.core.text import REPLACEMENT_CHARACTER, open_text
from faviconcrawl.seeds.tables import Table, TableSchema, read_table

type Fingerprint = tuple[str | int, str]  # an MD5 or a signed mmh3, and the icon's name

_MD5 = re.compile(r"[0-9a-f]{32}")
# A spreadsheet may group the digits and add decimals: -1,000,719,429.00
_MMH3 = re.compile(r"([-+]?)(\d{1,3}(?:[,.' ]\d{3})+|\d{1,10})(?:[.,]0{1,2})?")
_EXPONENT = re.compile(r"(-?\d)[.,]?(\d*)e\+(\d+)", re.I)
_CODE_FENCE = re.compile(r"^```.*", re.M)
_SPACE_OR_CONTROL = re.compile(r"[\s\x00-\x1f]+")
_HASH_HEADER = re.compile(r"hash|md5|mmh3|murmur", re.I)
_NAME_HEADER = re.compile(r"name|label|product", re.I)
_HASH_FRAGMENT = re.compile(r"\d{6}|[0-9a-f]{8}", re.I)
_LETTER = re.compile(r"[^\W\d]")
_ROUNDED_HASH = "which a spreadsheet has rounded. Format the column as text, and enter it again"
_INVALID_HASH = "which is neither an MD5 nor an mmh3 hash"
_EXPECTED_FORMATS = "Expected Recog's favicons.xml, favirecon's db.json, or a CSV of hash and name."


def read_fingerprints(file: Path) -> list[Fingerprint]:
    with open_text(str(file)) as stream:
        text = _CODE_FENCE.sub("", stream.read())
    try:
        match text.lstrip()[:1]:
            case "<":
                entries = _parse_recog(text)
            case "{" | "[":
                entries = _parse_favirecon(text)
            case _:
                entries = _parse_table(text, file)
        fingerprints = [(key, _SPACE_OR_CONTROL.sub(" ", name).strip()) for key, name in entries]
    except InputError:
        raise
    except (ValueError, RecursionError, etree.XMLSyntaxError) as error:
        raise InputError(f"Cannot read the labels in {file}: {str(error).rstrip('.')}.") from None
    if not fingerprints:
        raise InputError(f"{file} holds no labels. {_EXPECTED_FORMATS}")
    if any(REPLACEMENT_CHARACTER in name for _, name in fingerprints):
        raise InputError(f"A label in {file} is not UTF-8. Save the file as UTF-8.")
    return fingerprints


def _parse_recog(text: str) -> Iterator[Fingerprint]:
    """Parse Recog's XML. Each pattern is a regular expression that only lists whole MD5s."""
    if re.match(r"\s*<(!doctype )?html", text, re.I):
        raise ValueError("it is a web page. Download the raw file")
    parser = etree.XMLParser(encoding="utf-8", resolve_entities=False)
    for entry in etree.fromstring(text.lstrip().encode(), parser).iter("fingerprint"):
        if name := (entry.findtext("description") or "").strip():
            yield from ((md5, name) for md5 in _MD5.findall(entry.get("pattern", "").lower()))


def _parse_favirecon(text: str) -> Iterator[Fingerprint]:
    names = json.loads(text)
    if not isinstance(names, dict):
        raise ValueError(f"it is a JSON array. {_EXPECTED_FORMATS}")
    for key, name in names.items():
        if (digest := _parse_hash(key)) is None or not isinstance(name, str) or not name.strip():
            problem = f"the entry {key[:80]!r} is not a hash with a name"
            raise ValueError(f"{problem}. {_EXPECTED_FORMATS}")
        yield digest, name


class _LabelSchema(TableSchema):
    delimiters = "\t;,|"  # In `81586312,00;Name` the comma is a decimal separator.
    # An unknown header is indistinguishable from a first row with a mistyped hash.
    allows_unknown_header = False

    def is_key(self, cell: str) -> bool:
        return _is_probable_hash(cell)

    def is_title(self, row: list[str]) -> bool:
        # A title is in the first column. `,Name` is a label whose hash is missing.
        return not any(row[1:]) and super().is_title(row)

    def has_key_header(self, row: list[str]) -> bool:
        # A single cell is a title, and `md5:0123…` is a malformed hash.
        names = [cell for cell in row if not _HASH_FRAGMENT.search(cell)]
        return sum(map(bool, row)) > 1 and any(map(_HASH_HEADER.search, names))


def _parse_table(text: str, file: Path) -> Iterator[Fingerprint]:
    table, rows = read_table(io.StringIO(text, newline=""), _LabelSchema(), str(file))
    if not (table.delimiter and rows):
        return
    hash_indexes, name_index = _find_hash_and_name_columns(table)
    for line_number, cells in rows:
        cells = cells + [""] * (table.column_count - len(cells))
        if not (hashes := [cells[index] for index in hash_indexes if cells[index]]):
            raise ValueError(f"line {line_number} has no hash")
        for cell in hashes:
            if (digest := _parse_hash(cell)) is None:
                cause = _ROUNDED_HASH if _EXPONENT.fullmatch(cell) else _INVALID_HASH
                if not table.header and line_number == rows[0][0]:
                    cause += '. If the line is a header, name that column "hash"'
                raise ValueError(f"line {line_number} has {cell[:80]!r}, {cause}")
            if not cells[name_index]:
                raise ValueError(f"line {line_number} has no name")
            yield digest, cells[name_index]


def _is_probable_hash(cell: str) -> bool:
    """Exclude short numbers, which are far more likely to be row numbers or years."""
    return len(cell) > 5 and (_parse_hash(cell) is not None or bool(_EXPONENT.fullmatch(cell)))


def _find_hash_and_name_columns(table: Table) -> tuple[list[int], int]:
    """Return the indexes of the hash columns, and the index of the name column."""
    columns = [table.get_cells(index) for index in range(table.column_count)]
    by_header = table.find_headers(_HASH_HEADER.search)
    # A column such as "Hash type" has no hashes. If none has any, the row's error reports it.
    with_hashes = [n for n in by_header if any(map(_is_probable_hash, columns[n]))]
    hash_indexes = with_hashes or by_header or table.find_columns(_is_probable_hash)
    name_indexes = table.find_headers(_NAME_HEADER.search)
    name_indexes += [n for n, cells in enumerate(columns) if any(map(_LETTER.search, cells))]
    name_indexes = [n for n in name_indexes if n not in hash_indexes]
    if not hash_indexes or not name_indexes:
        missing = "names" if hash_indexes else "hashes"
        raise ValueError(f"no column contains {missing}. {_EXPECTED_FORMATS}")
    return hash_indexes, name_indexes[0]


def _parse_hash(cell: str) -> str | int | None:
    cell = unicodedata.normalize("NFKC", cell).strip().lower().lstrip("'").replace("\u2212", "-")
    if _MD5.fullmatch(cell):
        return cell
    if (match := _EXPONENT.fullmatch(cell)) and len(match[2]) == int(match[3]):
        cell = match[1] + match[2]  # 8.1586312E+07 still has every digit.
    if not (match := _MMH3.fullmatch(cell)):
        return None
    number = int(match[1] + re.sub(r"\D", "", match[2]))
    if not -(2**31) <= number < 2**32:
        return None
    return number - 2**32 if number >= 2**31 else number  # Some tools print it unsigned.
