"""Reading links from bookmark exports and OPML files."""

from collections.abc import Iterable, Iterator
from itertools import chain

from lxml import etree

from faviconcrawl.core import limits
from faviconcrawl.core.errors import InputError
from faviconcrawl.seeds.columns import RawEntry


class _LinkCollector:
    """A parser target, so that no tree is built and memory stays flat."""

    def __init__(self) -> None:
        self.links: list[str] = []
        self.pending_characters = 0  # fed since the last start tag
        self._previous_tag = ""
        self._is_bookmark_file = False

    def doctype(self, name: str | None, *_: object) -> None:
        self._is_bookmark_file = "netscape-bookmark" in (name or "").lower()

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "a" and "href" in attributes and self._is_bookmark(attributes):
            self.links.append(attributes["href"])
        elif tag == "outline":
            # Fall back to the feed's URL, whose host is usually the site. A category outline has no
            # URL.
            links = (attributes.get(name, "").strip() for name in ("htmlurl", "xmlurl", "url"))
            if link := next(filter(None, links), None):
                self.links.append(link)
        self._previous_tag, self.pending_characters = tag, 0

    def close(self) -> None:
        pass

    def _is_bookmark(self, attributes: dict[str, str]) -> bool:
        """Exclude the links of an error page or a login page that was saved as the list."""
        has_date = "add_date" in attributes or "time_added" in attributes
        return self._is_bookmark_file or self._previous_tag == "dt" or has_date


def read_links(lines: Iterable[str]) -> Iterator[RawEntry]:
    """Yield the links. OPML is parsed as HTML too, because exports are often not well-formed."""
    collector, link_count = _LinkCollector(), 0
    parser = etree.HTMLParser(target=collector, encoding="utf-8", huge_tree=True)  # type: ignore[arg-type]
    for line_number, line in enumerate(chain(lines, [""]), 1):
        collector.pending_characters += len(line)
        parser.feed(line.encode()) if line else parser.close()
        if collector.pending_characters > 2 * limits.MAX_LINE_CHARACTERS:
            raise InputError(
                f"The list has a tag or text longer than the limit of "
                f"{2 * limits.MAX_LINE_CHARACTERS:,} characters, at line {line_number}."
            )
        link_count += len(collector.links)
        yield from ((line_number, link.strip(), None) for link in collector.links)
        collector.links.clear()
    if not link_count:
        raise InputError(
            "The file is not a list of sites: from line 1 it is HTML or XML, "
            "but it holds no bookmarks or OPML outlines."
        )
