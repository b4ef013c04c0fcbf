"""Recognising a visit that a captive portal, a filter or a rewriting resolver answered."""

from typing import Self

from msgspec import Struct

from faviconcrawl.core import urls
from faviconcrawl.core.records import Observation

# Stub resolvers answer for `.invalid` themselves, so it would never reach an interceptor.
LOCAL_PROBE_SUFFIX = ".example"
PROXY_ADDRESS = "proxy"  # in place of the addresses of a server that a proxy connects to


class Probe(Struct, frozen=True):
    seed: str  # whose name cannot exist
    is_direct: bool  # It stands for seeds that no proxy variable applies to.


class Interceptor(Struct, frozen=True, omit_defaults=True):
    """What answered for names that cannot exist. It is false if nothing did."""

    addresses: frozenset[str] = frozenset()
    pages: frozenset[str] = frozenset()  # as `describe_page` returns them
    icons: frozenset[str] = frozenset()  # their SHA-256
    hosts: frozenset[str] = frozenset()  # its own, to which its page redirects or links

    def __bool__(self) -> bool:
        return bool(self.addresses)

    def __or__(self, other: Self) -> Interceptor:
        return Interceptor(
            self.addresses | other.addresses,
            self.pages | other.pages,
            self.icons | other.icons,
            self.hosts | other.hosts,
        )

    def matches_visit(self, observation: Observation) -> bool:
        """Two of the address, the page and the icon must match. One alone is common."""
        row = observation.row
        icon = row.icon.sha256 if row.icon else None
        if not (self and row.url) or (observation.has_own_icon and icon not in self.icons):
            return False
        if (host := urls.split_url(row.url).host.removeprefix("www.")) in self.hosts:
            return False
        matches = (
            not self.addresses.isdisjoint(observation.state.addresses),
            describe_page(host, row.page_status, row.title, row.cause) in self.pages,
            icon in self.icons,
        )
        return sum(matches) >= 2


def describe_page(host: str, status: int | None, title: str | None, cause: str | None) -> str:
    """Return the page's status and title without `host`, or the cause if there was no page."""
    if status is None:
        return str(cause)
    title = (title or "").lower().replace("www.", "")
    return f"{status} {title.replace(host.removeprefix('www.'), '')}"
