"""Rejecting a file that is not a seed list. No message quotes an entry: it can be a secret."""

from faviconcrawl.core import urls
from faviconcrawl.core.errors import InputError
from faviconcrawl.seeds.tables import parse_rank

_MAX_REPORTED_LINES = 5


class ListValidator:
    """Counts entries. Prose, other exports and error pages have more non-sites than sites."""

    def __init__(self) -> None:
        self.site_count = 0
        self._invalid_count = self._number_count = 0
        self._invalid_lines: list[int] = []

    def count_entry(self, entry: str, line_number: int) -> None:
        """Count an entry. Ignore empty cells, bookmarklets and Firefox's smart bookmarks."""
        if urls.is_valid_seed(entry) and not _is_word(entry):
            self.site_count += 1
        elif entry and not entry.startswith(("javascript:", "place:")):
            self._invalid_count += 1
            self._number_count += parse_rank(entry) is not None
            if len(self._invalid_lines) < _MAX_REPORTED_LINES:
                self._invalid_lines.append(line_number)

    def check_majority(self) -> None:
        if self._invalid_count <= self.site_count:
            return
        entry_count = self._invalid_count + self.site_count
        if 2 * self._number_count > entry_count:
            raise InputError(
                "The list has numbers where its sites should be. "
                "Save or choose the column that holds the sites, not their ranks."
            )
        line_numbers = ", ".join(map(str, self._invalid_lines))
        raise InputError(
            f"The file is not a list of sites: {self._invalid_count:,} of the {entry_count:,} "
            f"entries read are not domains or HTTP(S) URLs, starting at line {line_numbers}. "
            "Expected one site a line, CSV, HTML bookmarks or OPML."
        )


def _is_word(entry: str) -> bool:
    """Detect text that parses as a single-label host, such as `Forbidden` or a password."""
    if "." in entry or ":" in entry:
        return False
    return not entry.isascii() or entry not in (entry.lower(), entry.upper())
