"""DNS server of the simulated web."""

import asyncio
import struct
import time
import zlib
from collections.abc import Callable
from typing import Any, cast

from bench import hosting
from bench.sites import CDN_HOSTS, SiteSpec

NO_RESPONSE, NXDOMAIN, SERVFAIL = "no response", "NXDOMAIN", "SERVFAIL"
_RESPONSE_CODES = {SERVFAIL: 2, NXDOMAIN: 3}

# Maps a host name to an IPv4 address, NO_RESPONSE, NXDOMAIN or SERVFAIL.
type Resolver = Callable[[str], str]


class DnsServer(asyncio.DatagramProtocol):
    """Answer A queries with the result of `resolver`, after `delay_seconds`."""

    def __init__(self, resolver: Resolver, delay_seconds: float) -> None:
        self._resolver, self._delay_seconds = resolver, delay_seconds
        self.query_count, self.first_query_at = 0, 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast("asyncio.DatagramTransport", transport)

    def datagram_received(self, query: bytes, sender: tuple[str | Any, int]) -> None:
        self.query_count += 1
        self.first_query_at = self.first_query_at or time.monotonic()
        labels, offset = [], 12
        while length := query[offset]:
            labels.append(query[offset + 1 : offset + 1 + length].decode("latin-1").lower())
            offset += length + 1
        result = self._resolver(".".join(labels))
        if result == NO_RESPONSE:
            return
        answer = b""
        if result not in _RESPONSE_CODES and query[offset + 1 : offset + 3] == b"\0\1":
            answer = struct.pack(">HHHIH4B", 0xC00C, 1, 1, 300, 4, *map(int, result.split(".")))
        header = struct.pack(">5H", 0x8180 | _RESPONSE_CODES.get(result, 0), 1, bool(answer), 0, 0)
        response = query[:2] + header + query[12 : offset + 5] + answer
        loop = asyncio.get_running_loop()
        loop.call_later(self._delay_seconds, self._transport.sendto, response, sender)


class OutageResolver:
    """Return SERVFAIL for `duration_seconds` once over `site_threshold` sites have been queried."""

    def __init__(self, resolver: Resolver, site_threshold: int, duration_seconds: float) -> None:
        self._resolver = resolver
        self._site_threshold, self._duration_seconds = site_threshold, duration_seconds
        self._queried_domains: set[str] = set()
        self._ends_at: float | None = None

    def __call__(self, name: str) -> str:
        if self._ends_at is None:
            self._queried_domains.add(name.removeprefix("www."))
            if len(self._queried_domains) > self._site_threshold:
                self._ends_at = time.monotonic() + self._duration_seconds
        is_down = self._ends_at is not None and time.monotonic() < self._ends_at
        return SERVFAIL if is_down else self._resolver(name)


def resolve_name(name: str, specs: dict[str, SiteSpec]) -> str:
    """Return the address of `name`, NXDOMAIN or NO_RESPONSE.

    A site without a shared server has a dedicated address. 127.250.0.0/16 refuses connections.
    """
    if name == hosting.RATE_LIMITED_CDN_HOST:
        return hosting.RATE_LIMITED_CDN.address
    domain = name.removeprefix("www.")
    state = specs[domain]["fate"] if domain in specs else "live" if name in CDN_HOSTS else "no_dns"
    if state in ("no_dns", "silent_dns"):
        return NXDOMAIN if state == "no_dns" else NO_RESPONSE
    if state == "live" and domain in specs and (shared_address := specs[domain]["address"]):
        return shared_address
    checksum = zlib.crc32(domain.encode()).to_bytes(4, "big")
    second_octet = 250 if state == "refused" else 1 + checksum[0] % 200
    return f"127.{second_octet}.{checksum[1]}.{1 + checksum[2] % 254}"
