"""Per-site icon overrides, from the file that `FAVICON_OVERRIDES` names."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from faviconcrawl.core import urls
from faviconcrawl.core.errors import InputError
from faviconcrawl.core.sanitize import sanitize_seed
from faviconcrawl.core.text import REPLACEMENT_CHARACTER, iter_lines, open_text
from faviconcrawl.seeds.columns import SiteSchema, is_site, is_site_header
from faviconcrawl.seeds.patterns import Pattern, SitePatterns, build_pattern
from faviconcrawl.seeds.seed_list import get_shard_number
from faviconcrawl.seeds.tables import read_table

_MAX_NAMED_OVERRIDES = 10
_ICON_HEADER = re.compile(r"icon|logo|image|file", re.I)
_ICON_REFERENCE = re.compile(r"^data:|\.(?:png|ico|cur|svg|jpe?g|gif|webp|avif|bmp)$", re.I)


class Overrides:
    """Rows of `site, icon`. An icon is a URL, or a path relative to the overrides file."""

    def __init__(self, file: Path | None) -> None:
        self._icons: dict[Pattern, str | Path] = {}
        sites = []
        for line_number, site, reference in read_overrides(file) if file else ():
            assert file
            location = f"Line {line_number} of {file}"
            try:
                pattern = build_pattern(urls.parse_seed(site))
            except ValueError as error:
                raise InputError(f"{location} does not start with a site. {error}") from None
            is_url = reference.lower().startswith(("http://", "https://", "data:"))
            icon = reference if is_url else file.parent / reference
            if isinstance(icon, Path) and not icon.is_file():
                raise InputError(f"{location} names {icon}, which is not a file.")
            site = sanitize_seed(site)
            if self._icons.setdefault(pattern, icon) != icon:
                raise InputError(f"{location} sets a second icon for {site}.")
            sites.append(site)
        self._patterns = SitePatterns(sites)

    def find_override(self, target: urls.SeedTarget) -> str | bytes | None:
        """Return the icon's URL or bytes. An override without a path covers its whole host."""
        if not self._icons:
            return None
        authority, path = build_pattern(target)
        icon = self._icons.get((authority, path)) or self._icons.get((authority, ""))
        return icon.read_bytes() if isinstance(icon, Path) else icon

    def get_digest(self, site: str) -> str:
        """Return a digest of the override's URL or file content, or "" if `site` has none."""
        if (pattern := self._patterns.match(site)) is None:
            return ""
        icon = self._icons[pattern]
        content = icon.read_bytes() if isinstance(icon, Path) else icon.encode()
        return hashlib.sha256(content).hexdigest()[:16]

    def list_warnings(self, sites: Iterable[str], shard: tuple[int, int] | None) -> list[str]:
        """Name the overrides that match none of `sites`, except those of other shards."""
        for site in sites:
            if not self._patterns.unmatched:
                break
            self._patterns.match(site)
        seeds = [
            seed
            for seed in self._patterns.unmatched.values()
            if not shard or get_shard_number(urls.normalize_site_key(seed), shard[1]) == shard[0]
        ]
        names = ", ".join(seeds[:_MAX_NAMED_OVERRIDES])
        if len(seeds) > _MAX_NAMED_OVERRIDES:
            names += f" and {len(seeds) - _MAX_NAMED_OVERRIDES:,} more"
        return [f"The override for {names} matches no seed."] if seeds else []


class _OverrideSchema(SiteSchema):
    delimiters = "\t,;|"

    def is_key(self, cell: str) -> bool:
        # `wiki,icons/wiki.png` has only a single-label host, and must not pass as a header.
        return is_site(cell) or bool(_ICON_REFERENCE.search(cell))

    def has_key_header(self, row: list[str]) -> bool:
        site, _, icon = row[0].rpartition(" ")
        is_space_separated = is_site_header(site) and bool(_ICON_HEADER.fullmatch(icon))
        return is_space_separated or super().has_key_header(row)

    def is_partial_cell(self, cell: str) -> bool:
        # In `https://a.example/ https://b.example/x,y.png` the space is the separator.
        return " " in cell


def read_overrides(file: Path) -> Iterator[tuple[int, str, str]]:
    """Yield the line number, the site and the icon reference of each row."""
    with open_text(str(file)) as text:
        table, rows = read_table(iter_lines(text), _OverrideSchema(), str(file))
    icon_indexes = table.find_headers(_ICON_HEADER.search)
    site_indexes = [n for n in table.find_headers(is_site_header) if n not in icon_indexes]
    # The header decides the order only if it names exactly one column of each kind.
    indexes = site_indexes + icon_indexes if len(site_indexes) == len(icon_indexes) == 1 else []
    for line_number, cells in rows:
        if not table.delimiter:
            cells = re.split(r"[\s,;]+", cells[0], maxsplit=1)
            cells = [cell.strip('"') for cell in cells]
        elif indexes and max(indexes) < len(cells) <= len(table.header):
            cells = [cells[index] for index in indexes]
        if not (cells := list(filter(None, cells))):
            continue
        if len(cells) < 2:
            raise InputError(f"Line {line_number} of {file} needs a site and then an icon.")
        site, icon = cells[:2]
        if icon.startswith("data:") and table.delimiter:  # It may contain the delimiter, unquoted.
            icon = table.delimiter.join(cells[1:])
        if REPLACEMENT_CHARACTER in site + icon:
            raise InputError(f"Line {line_number} of {file} is not UTF-8. Save the file as UTF-8.")
        yield line_number, site, icon
