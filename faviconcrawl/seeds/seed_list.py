"""A run's seed list: numbered, sanitised entries, optionally restricted to one shard."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import batched, chain, islice
from typing import NamedTuple, Self

from msgspec import msgpack

from faviconcrawl.core import limits, urls
from faviconcrawl.core.errors import InputError
from faviconcrawl.core.sanitize import sanitize_seed, sanitize_seed_keeping_login
from faviconcrawl.seeds.patterns import SitePatterns
from faviconcrawl.seeds.reader import HEAD_ENTRIES, Seed, SeedReader, resolve_source

type Entry = tuple[int, str, int | None, str]  # position, seed, rank, site

_BATCH_SIZE = 1024
_LOCAL_SAMPLE_SIZE = 1000
_PLAIN_NAME = re.compile(r"(?:[a-z0-9_-]+\.)+[a-z]+")
_BARE_HOST = re.compile(r"[\w.-]{0,255}")  # the common case, which needs no parsing


class Shard(NamedTuple):
    number: int  # counted from 1
    shard_count: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise InputError(
                f"shard={text} is not valid: expected a form like 2/16, counted from 1."
            )
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.shard_count}"


class PartialSelection(NamedTuple):
    """The sites that a partial run visits."""

    new: bool
    failed: bool
    seeds: tuple[str, ...]

    @classmethod
    def parse(cls, value: str | Iterable[str]) -> Self:
        parts = value.split(",") if isinstance(value, str) else value
        words = [word for part in parts if (word := sanitize_seed(part.strip()))]
        if not words:
            raise InputError("only= is empty: expected new, failed, or seeds separated by commas.")
        seeds = tuple(word for word in words if word.lower() not in ("new", "failed"))
        for seed in seeds:
            try:
                urls.parse_seed(seed)
            except ValueError as error:
                raise InputError(f"only={seed} is not valid. {error}") from None
        kinds = {word.lower() for word in words}
        return cls("new" in kinds, "failed" in kinds, seeds)


def hash_domain(site: str) -> int:
    """Return a stable hash of the site's registrable domain."""
    try:
        host = site if _PLAIN_NAME.fullmatch(site) else urls.parse_seed(site).host
        domain = urls.get_registrable_domain(host)
    except ValueError:
        domain = site
    return int.from_bytes(hashlib.blake2b(domain.encode(), digest_size=8).digest())


def get_shard_number(site: str, shard_count: int) -> int:
    return hash_domain(site) % shard_count + 1


def get_worker_index(site: str, workers: int) -> int:
    """Use other hash bits than the shard number, or one worker would get a whole shard."""
    return (hash_domain(site) >> 32) % workers


@dataclass
class SeedList:
    """Once `batches` is exhausted, `digest` and `total` describe the whole list, not the shard."""

    batches: Iterable[list[Entry]] = ()
    shard: Shard | None = None
    digest: str = ""
    total: int = 0
    passwords: dict[str, str] = field(default_factory=dict)  # logins by site; never stored
    cluster_run: str | None = None  # the cluster run that requested this shard
    only: PartialSelection | None = None  # set for a partial run
    is_mostly_local: bool = False  # decides FAVICON_LOCAL_SEEDS=auto
    has_origins_only: bool = False  # read from a table with passwords

    @classmethod
    def from_source(
        cls,
        source: str | os.PathLike[str] | Iterable[str],
        column: str | None = None,
        limit: str | int | None = None,
        shard: str | None = None,
        only: str | Iterable[str] | None = None,
        encoding: str | None = None,
    ) -> Self:
        """Build from unparsed spider arguments. `source` is a file, a URL, or the seeds."""
        if limit is not None and not (str(limit).isdecimal() and int(limit) > 0):
            raise InputError(f"limit={limit} is not valid: expected a whole number of 1 or more.")
        try:
            "".encode(encoding or "utf-8")
        except LookupError, UnicodeError:
            raise InputError(
                f"encoding={encoding} is not valid: expected a name such as cp1252 or shift_jis."
            ) from None
        seed_list = cls(
            shard=None if shard is None else Shard.parse(shard),
            only=None if only is None else PartialSelection.parse(only),
        )
        reader = (
            SeedReader(resolve_source(os.fspath(source)), column, encoding)
            if isinstance(source, str | os.PathLike)
            else _iter_seeds(source)
        )
        seeds = iter(reader)
        # Before `limit` and `shard` apply, so that every part of one list gets the same result.
        head, seed_list.is_mostly_local = _sample_local_seeds(seeds)
        seed_list.has_origins_only = isinstance(reader, SeedReader) and reader.has_passwords
        seeds = islice(chain(head, seeds), int(limit) if limit else None)
        seed_list.batches = seed_list._iter_batches(seeds)
        return seed_list

    def _iter_batches(self, seeds: Iterator[Seed]) -> Iterator[list[Entry]]:
        digest = hashlib.sha256()
        selection = SitePatterns(self.only.seeds if self.only else ())
        for batch in batched(seeds, _BATCH_SIZE, strict=False):
            entries = [
                (position, seed, rank, seed.lower())
                if _BARE_HOST.fullmatch(seed)
                else self._build_entry(position, seed, rank)
                for position, (seed, rank) in enumerate(batch, self.total)
            ]
            self.total += len(entries)
            digest.update(msgpack.encode(entries))
            if selection.unmatched:
                for entry in entries:
                    selection.match(entry[3])
            if self.shard:
                number, shard_count = self.shard
                entries = [e for e in entries if get_shard_number(e[3], shard_count) == number]
            yield entries
        if not self.total:
            raise InputError("The list has no entries.")
        if selection.unmatched:
            missing = ", ".join(selection.unmatched.values())
            raise InputError(f"only= names {missing}, which is not in the list.")
        self.digest = digest.hexdigest()[:16]

    def _build_entry(self, position: int, seed: str, rank: int | None) -> Entry:
        max_length = limits.MAX_URL_CHARACTERS + 1  # so that a truncated entry is still too long
        sanitized = sanitize_seed(seed)[:max_length]
        site = urls.normalize_site_key(sanitized)
        with_login = sanitize_seed_keeping_login(seed)[:max_length] if "@" in seed else sanitized
        if with_login != sanitized:
            self.passwords.setdefault(site, with_login)
        return position, sanitized, rank, site


def _sample_local_seeds(seeds: Iterator[Seed]) -> tuple[list[Seed], bool]:
    """Return the seeds consumed, and whether at least half of the first valid ones are local."""
    head: list[Seed] = []
    valid_count = local_count = 0
    for seed in islice(seeds, HEAD_ENTRIES):
        head.append(seed)
        with suppress(ValueError):
            local_count += urls.is_local(urls.parse_seed(seed[0]).host)
            valid_count += 1
        if valid_count == _LOCAL_SAMPLE_SIZE:
            break
    return head, 2 * local_count >= valid_count > 0


def _iter_seeds(seeds: Iterable[str]) -> Iterator[Seed]:
    """Yield seeds from a caller's iterable, such as an open file or a query result."""
    for number, seed in enumerate(seeds, 1):
        if not isinstance(seed, str):
            raise InputError(f"Seed {number} is a {type(seed).__name__}, not a string.")
        if seed := seed.strip():
            yield seed.encode(errors="replace").decode(), None
