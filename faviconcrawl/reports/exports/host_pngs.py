"""Render each host's PNGs for the PNG and SQLite exports."""

import sqlite3
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from operator import itemgetter

from msgspec import json
from msgspec.structs import replace

from faviconcrawl.core.causes import Status
from faviconcrawl.core.processes import count_cores
from faviconcrawl.core.rows import Row
from faviconcrawl.images.formats import NotAnIconError
from faviconcrawl.images.render import render_icon
from faviconcrawl.lookup.matching import has_foreign_icon, parse_url, split_url
from faviconcrawl.reports.exports.common import iter_report_rows
from faviconcrawl.storage.directory import OutputDirectory

_MAX_PENDING_TASKS = 256

# The hosts that share an icon, each with any non-default port (`nas.lan:8081`), and the icon's
# PNGs by size, which are empty if rendering failed.
type RenderedIcon = tuple[list[str], dict[int, bytes]]


class HostRenderer:
    """Reads the report on construction, and renders each distinct icon once per iteration."""

    def __init__(self, dataset: OutputDirectory, sizes: list[int], theme: str | None) -> None:
        self._store, self.sizes, self.theme = dataset.store, sizes, theme
        self.errors: set[str] = set()
        self._database = sqlite3.connect("")  # On disk, so that memory usage is constant.
        self._database.execute("CREATE TABLE seeds (host TEXT, is_deep INT, sources BLOB)")
        self._database.executemany("INSERT INTO seeds VALUES (?, ?, ?)", self._iter_seeds(dataset))

    def __iter__(self) -> Iterator[RenderedIcon]:
        # A seed without a path or query has priority. Ties go to the first seed.
        selected = self._database.execute(
            """SELECT host, sources, min(is_deep << 48 | rowid) FROM seeds
               GROUP BY host ORDER BY sources"""
        )
        tasks = (
            (sources, [host for host, *_ in group])
            for sources, group in groupby(selected, key=itemgetter(1))
        )
        # Pillow releases the GIL, and a remote store is I/O-bound.
        with ThreadPoolExecutor(max(self._store.read_concurrency, count_cores())) as executor:
            yield from executor.map(self._render_pngs, tasks, buffersize=_MAX_PENDING_TASKS)

    def close(self) -> None:
        self._database.close()

    def _iter_seeds(self, dataset: OutputDirectory) -> Iterator[tuple[str, bool, bytes]]:
        for row in iter_report_rows(dataset):
            if row.icon and row.icon.path and row.url:
                parts = split_url(row.url)
                is_deep = bool(parts.path or parts.query)
                if not (is_deep and has_foreign_icon(row, row.url)):
                    yield _get_host(row.seed, row.url), is_deep, self._encode_sources(row)

    def _encode_sources(self, row: Row) -> bytes:
        """Encode only what `render_icon` reads, which is equal for hosts that share their PNGs."""
        icon, dark_icon = (
            item
            and replace(item, url=None, source="", fetched_at="", shared_by=None, data_uri=None)
            for item in (row.icon, row.dark_icon if self.theme == "dark" else None)
        )
        return json.encode(Row(status=Status.OK, icon=icon, dark_icon=dark_icon))

    def _render_pngs(self, task: tuple[bytes, list[str]]) -> RenderedIcon:
        sources, hosts = task
        row, read_file = json.decode(sources, type=Row), self._store.read_file
        try:
            pngs = {size: render_icon(row, size, self.theme, read_file) for size in self.sizes}
        except NotAnIconError as error:
            self.errors.add(f"{hosts[0]}: {row.icon and row.icon.path}: {error}")
            pngs = {}
        return hosts, pngs


def _get_host(seed: str, url: str) -> str:
    """Return the seed's host. `url` is the normalised seed, but the crawl may have added `www.`."""
    if "//www." in url and not seed.startswith("www.") and (target := parse_url(seed)):
        url = target.urls[0]
    return url.split("/", 3)[2].rstrip(".")
