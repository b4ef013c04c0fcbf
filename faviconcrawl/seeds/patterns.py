"""Matching seeds against the sites named in an overrides file or in `only=`."""

import re
from collections.abc import Iterable

from faviconcrawl.core import urls
from faviconcrawl.core.sanitize import sanitize_url

type Pattern = tuple[str, str]  # a host with its port, and a path that may be empty

_HOST = re.compile(r"(?:[a-z]+://)?(?:www\.)?([a-z0-9_.-]+)(?::\d+)?(?:[/?#]|$)")


def build_pattern(target: urls.SeedTarget) -> Pattern:
    parts = urls.split_url(sanitize_url(target.urls[0]))
    return parts.authority.removeprefix("www."), parts.path.rstrip("/")


class SitePatterns:
    """`example.com` matches every seed on that host, in any scheme and with or without `www.`.

    `example.com/shop` matches only the seeds with that path.
    """

    def __init__(self, seeds: Iterable[str]) -> None:
        self.unmatched = {build_pattern(urls.parse_seed(seed)): seed for seed in seeds}
        self._patterns = set(self.unmatched)
        self._hosts = {authority.partition(":")[0] for authority, _ in self._patterns}

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def match(self, site: str) -> Pattern | None:
        """Return the most specific matching pattern. Most sites are ruled out without parsing."""
        if not self._patterns:
            return None
        if (host_match := _HOST.match(site)) and host_match[1] not in self._hosts:
            return None
        try:
            authority, path = build_pattern(urls.parse_seed(site))
        except ValueError:
            return None
        matches = [each for each in ((authority, path), (authority, "")) if each in self._patterns]
        for pattern in matches:
            self.unmatched.pop(pattern, None)
        return matches[0] if matches else None
