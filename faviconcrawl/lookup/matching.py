"""Match a URL to a row.

Rows are indexed by key, and a URL is expanded to a sequence of lookup keys. The key of
`https://www.Example.com:8443/app/` is `example.com:8443/app`.
"""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple
from urllib.parse import unquote

from faviconcrawl.core import limits, urls
from faviconcrawl.core.causes import Status
from faviconcrawl.core.rows import Change, Row

type Match = Literal["path", "host", "moved", "parent"]

_STRIPPED_CHARACTERS = " \t\r\n\xa0\ufeff\u200b<>\"'"
_PREFIX = re.compile(r"(?:view-source:|blob:|feed:(?=https?:))?(?:\*\.|\.)?", re.I)
_OTHER_SCHEME = re.compile(r"^(?!https?:|file:)[a-z][a-z0-9+.-]*://", re.I)
_SPELLING = re.compile(r"^(?:(https?):/*)?(?:[^/@]*@)?(www\.)?")

# Why a row is indexed under a key. Among the rows of one key, the lowest role has priority.
ROLE_SEED = 0  # The key is the seed's.
ROLE_DEEP_SEED = 1  # The seed is the key followed by a path or a query.
ROLE_REDIRECT = 2  # The seed redirects to the root path of the key's host.
ROLE_DEEP_REDIRECT = 3  # The seed redirects to another path on that host.


class UrlParts(NamedTuple):
    """The parts of a URL that identify a site. All but `host` may be empty."""

    host: str  # Without "www.".
    port: str  # For example ":8443".
    path: str  # For example "/app", without a trailing slash.
    query: str  # For example "?id=1".


def parse_url(text: str) -> urls.SeedTarget | None:
    """Parse `text` as a seed, but also accept quotes, brackets, any scheme and any length."""
    text = text[: limits.MAX_URL_CHARACTERS // 2].encode(errors="replace").decode()
    text = _PREFIX.sub("", text.strip(_STRIPPED_CHARACTERS), count=1)
    try:
        return urls.parse_seed(_OTHER_SCHEME.sub("https://", text))
    except ValueError:
        return None


def split_url(url: str) -> UrlParts:
    """Split a normalised URL. This runs for every row of a report, so it does not validate."""
    _, _, server, rest = url.split("/", 3)
    host, port = server, ""
    if ":" in server and not server.endswith("]"):
        host = server.rpartition(":")[0]
        port = server[len(host) :]
    host = host.removesuffix(".")
    if host.startswith("www.") and "." in host[4:]:
        host = host[4:]
    path, _, query = rest.partition("?")
    if "%" in path:  # `/%7Eann` is `/~ann`, but an escaped slash does not end a segment.
        segments = map(unquote, path.split("/"))
        path = "/".join(segment.replace("/", "%2F").replace("?", "%3F") for segment in segments)
    return UrlParts(host, port, f"/{path}".rstrip("/"), query and f"?{query}")


def list_row_keys(row: Row) -> list[tuple[str, int]]:
    """Return the (key, role) pairs under which `row` is indexed. An invalid seed has none."""
    if (url := row.url) is None:
        if row.status is Status.INVALID_SEED or (target := parse_url(row.seed)) is None:
            return []
        url = target.urls[0]
    host, port, path, query = split_url(url)
    server = host + port
    keys = [(server + path + query, ROLE_SEED)]
    if (path or query) and not has_foreign_icon(row, url):
        if path and query:
            keys.append((server + path, ROLE_DEEP_SEED))
        keys.append((server, ROLE_DEEP_SEED))
    final_url = row.final_url or url
    if final_url not in (url, f"https://www.{server}/") and _has_icon_of_final_url(row):
        host, port, path, _ = split_url(final_url)
        if host + port != server:
            keys.append((host + port, ROLE_DEEP_REDIRECT if path else ROLE_REDIRECT))
    return keys


def has_foreign_icon(row: Row, url: str) -> bool:
    """Return whether `row` is a short link or a feed, whose icon does not represent its host.

    A redirect to the same path on another host means that the whole site has moved.
    """
    if row.icon and row.icon.source == "feed":
        return True
    if not urls.is_http_url(final_url := row.final_url or ""):
        return False
    seed, final = split_url(url), split_url(final_url)
    return seed.host != final.host and not (seed.path and seed.path == final.path)


def _has_icon_of_final_url(row: Row) -> bool:
    """Exclude stale icons and overrides, which belong to the seed and not to `final_url`."""
    return (
        row.status is Status.OK
        and row.change is not Change.STALE
        and row.icon is not None
        and row.icon.source != "override"
        and urls.is_http_url(row.final_url or "")
    )


def iter_lookup_keys(url: str, max_depth: int) -> Iterator[tuple[str, Match]]:
    """Yield the keys for a normalised URL by priority, with up to `max_depth` path segments."""
    host, port, path, query = split_url(url)
    server = host + port
    if query:
        yield server + path + query, "path"
    segments = path.split("/")[: max_depth + 1]
    for count in range(len(segments), 1, -1):
        yield server + "/".join(segments[:count]), "path"
    yield server, "host"
    labels, domain = host.split("."), urls.get_parent_domain(host) or host
    parents = [".".join(labels[start:]) for start in range(1, len(labels) - domain.count("."))]
    for parent in parents:
        yield parent + port, "parent"
    # On an intranet each port is a separate app. On a public host all ports have one owner.
    if port and not urls.parse_address(host) and not urls.is_local(host):
        for parent in (host, *parents):
            yield parent, "parent"


def score_spelling(url: str, seed: str) -> tuple[bool, bool, bool]:
    """Rank seeds that share a key, such as `a.com` and `www.a.com`. Higher is closer to `url`."""
    [(url_scheme, url_www)] = _SPELLING.findall(url.lower())
    [(seed_scheme, seed_www)] = _SPELLING.findall(seed.lower())
    is_same_site = urls.normalize_site_key(url) == urls.normalize_site_key(seed)
    return is_same_site, url_www == seed_www, (url_scheme or "https") == (seed_scheme or "https")
