"""Find sites with similar icons, by the Hamming distance of perceptual hashes."""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from faviconcrawl.core import limits, urls
from faviconcrawl.core.errors import InputError
from faviconcrawl.core.rows import CandidateResult, Icon, Row
from faviconcrawl.core.sanitize import sanitize_seed
from faviconcrawl.images.formats import NotAnIconError
from faviconcrawl.lookup.index import LineLocation, list_comparable_icons, parse_hash
from faviconcrawl.lookup.snapshot import Snapshot
from faviconcrawl.storage.migrations import is_format_1_icon

# Lazy, because a search by URL does not need Pillow.
lazy from faviconcrawl.images.icons import compute_phash, compute_shape
lazy from faviconcrawl.images.phash import is_same_shape

logger = logging.getLogger(__name__)

DEFAULT_MAX_DISTANCE = 10  # In bits. Above it, false positives soon outnumber the copies.
# Above this distance a million icons give some false positives, so shapes are compared too.
_MAX_UNVERIFIED_DISTANCE = 6
_HASH_DTYPE = np.dtype([("hash", "<u8"), ("start", "<u8"), ("length", "<u4"), ("checksum", "<u4")])
_SHAPE_CACHE_SIZE = 256
_UNHASHED_WARNING_THRESHOLD = 1000


class SimilarSite(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """A site with an icon similar to the query. docs/dataset.md describes the fields."""

    seed: str
    distance: int
    is_same: bool
    part: Literal["icon", "dark_icon", "candidate"]
    icon_url: str | None
    sha256: str | None
    path: str | None
    label: str | None
    like_url: str | None
    final_url: str | None
    title: str | None

    def to_dict(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)


class _QueryIcon(NamedTuple):
    hash: int
    sha256: str | None
    url: str | None
    data: bytes  # Empty if the file is not stored.


class SimilaritySearch:
    def __init__(self, snapshot: Snapshot, max_distance: int | None) -> None:
        self._snapshot = snapshot
        self._max_distance = DEFAULT_MAX_DISTANCE if max_distance is None else max_distance
        self._verifies_shapes = max_distance is None
        self._get_shape = lru_cache(_SHAPE_CACHE_SIZE)(_compute_shape_or_empty)

    def find_by_url(self, url: str) -> list[SimilarSite]:
        """Search with all of a site's icons: imitators copy the tab's, often not the best one."""
        if (line := self._snapshot.find_line(url)) is None:
            seed = sanitize_seed(url)
            raise InputError(f"No seed matches {seed!r}. For a file, pass a Path or bytes.")
        row = self._snapshot.read_row(line[0])
        queries: dict[str | None, _QueryIcon] = {}
        for icon in list_comparable_icons(row):
            # A template's secondary icon does not identify the site.
            if icon.sha256 not in queries and (icon is row.icon or not icon.label):
                data = self._snapshot.read_image(icon.path)
                queries[icon.sha256] = _QueryIcon(self._get_hash(icon), icon.sha256, icon.url, data)
        if not queries:
            raise InputError(f"{row.seed!r} has no icon to compare: its status is {row.status}.")
        return self._find_sites(list(queries.values()), {urls.normalize_site_key(row.seed)})

    def find_by_file(self, file: bytes | os.PathLike[str]) -> list[SimilarSite]:
        name = "The image" if isinstance(file, bytes) else os.fspath(file)
        try:
            data = _read_query_file(file)
            phash = compute_phash(data)
        except NotAnIconError as error:
            raise InputError(f"{name} cannot be compared: {error}.") from None
        except OSError as error:
            raise InputError(f"Cannot read {name}: {error.strerror}.") from None
        sha256 = hashlib.sha256(data).hexdigest()
        return self._find_sites([_QueryIcon(parse_hash(phash, sha256), sha256, None, data)], set())

    def _find_sites(self, queries: list[_QueryIcon], excluded_keys: set[str]) -> list[SimilarSite]:
        sites = []
        for location in sorted(set(self._scan_hashes(queries))):
            row = self._snapshot.read_row(location)
            if (site_key := urls.normalize_site_key(row.seed)) not in excluded_keys:
                excluded_keys.add(site_key)  # A list may repeat a seed.
                if site := self._match_row(row, queries):
                    sites.append(site)
        sites.sort(key=lambda site: (site.distance, not site.is_same, site.part != "icon"))
        return sites

    def _scan_hashes(self, queries: list[_QueryIcon]) -> Iterator[LineLocation]:
        hashes = {query.hash for query in queries}
        exact_hashes = np.array([parse_hash(None, query.sha256) for query in queries], np.uint64)
        for block in self._snapshot.index.iter_hash_blocks():
            records = np.frombuffer(block, _HASH_DTYPE)
            is_near = np.isin(records["hash"], exact_hashes)
            for value in hashes:
                distances = np.bitwise_count(records["hash"] ^ np.uint64(value))
                is_near |= distances <= self._max_distance
            yield from (LineLocation(*record[1:]) for record in records[is_near].tolist())
        unhashed = self._snapshot.index.list_unhashed_icons()
        if len(unhashed) - len(self._snapshot.phash_cache) >= _UNHASHED_WARNING_THRESHOLD:
            logger.warning(
                "Hashing %s icons that an older release stored. "
                "Searches are slow until a run has visited their sites.",
                f"{len(unhashed):,}",
            )
        for path, location in unhashed:
            value = parse_hash(self._compute_stored_phash(path), Path(path).stem)
            if any((value ^ other).bit_count() <= self._max_distance for other in hashes):
                yield location

    def _match_row(self, row: Row, queries: list[_QueryIcon]) -> SimilarSite | None:
        """Return the nearest match between an icon of `row` and one of `queries`."""
        pairs = product(list_comparable_icons(row), queries)
        for icon, query in sorted(pairs, key=lambda pair: self._compare_hashes(*pair)):
            distance, is_different = self._compare_hashes(icon, query)
            if distance <= self._max_distance and self._verify_shape(icon, query, distance):
                other_part: Literal["dark_icon", "candidate"]
                other_part = "dark_icon" if icon is row.dark_icon else "candidate"
                return SimilarSite(
                    seed=row.seed,
                    distance=distance,
                    is_same=not is_different,
                    part="icon" if icon is row.icon else other_part,
                    icon_url=icon.url,
                    sha256=icon.sha256,
                    path=icon.path,
                    label=icon.label,
                    like_url=query.url,
                    final_url=row.final_url,
                    title=row.title,
                )
        return None

    def _verify_shape(self, icon: Icon | CandidateResult, query: _QueryIcon, distance: int) -> bool:
        if not self._verifies_shapes or distance <= _MAX_UNVERIFIED_DISTANCE:
            return True
        shapes = self._get_shape(query.data), self._get_shape(self._snapshot.read_image(icon.path))
        return not all(shapes) or is_same_shape(*shapes)

    def _compare_hashes(self, icon: Icon | CandidateResult, query: _QueryIcon) -> tuple[int, bool]:
        """Return the distance in bits, and whether the files differ."""
        if icon.sha256 == query.sha256:
            return 0, False
        return (self._get_hash(icon) ^ query.hash).bit_count(), True

    def _get_hash(self, icon: Icon | CandidateResult) -> int:
        phash = self._compute_stored_phash(icon.path) if is_format_1_icon(icon) else icon.phash
        return parse_hash(phash, icon.sha256)

    def _compute_stored_phash(self, path: str | None) -> str | None:
        cache = self._snapshot.phash_cache
        if path not in cache:
            phash = None
            with suppress(NotAnIconError):
                phash = compute_phash(self._snapshot.read_image(path))
            cache[path] = phash
        return cache[path]


def _read_query_file(file: bytes | os.PathLike[str]) -> bytes:
    if not isinstance(file, bytes):
        with Path(file).open("rb") as stream:
            file = stream.read(limits.MAX_ICON_BYTES + 1)
    if len(file) > limits.MAX_ICON_BYTES:
        raise NotAnIconError(f"over the limit of {limits.format_size(limits.MAX_ICON_BYTES)}")
    return file


def _compute_shape_or_empty(data: bytes) -> bytes:
    try:
        return compute_shape(data)
    except NotAnIconError:
        return b""
