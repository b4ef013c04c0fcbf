"""Resolving names without a thread for each, through a bounded cache."""

import asyncio
import socket
from collections import deque
from contextlib import closing, suppress
from functools import lru_cache, partial
from ipaddress import ip_address
from typing import Any

import pycares
from cachebox import TTLCache
from pycares import errno as codes

from faviconcrawl.core import urls
from faviconcrawl.core.addresses import Address
from faviconcrawl.core.causes import Cause
from faviconcrawl.core.interception import LOCAL_PROBE_SUFFIX
from faviconcrawl.core.single_flight import SingleFlight
from faviconcrawl.http.dns_channel import AresChannel, open_ares
from faviconcrawl.http.errors import FetchError

type _Question = tuple[str, socket.AddressFamily]
type _Answer = tuple[Address, ...] | int  # or c-ares' error code

_NEGATIVE_ANSWERS = {
    codes.ARES_ENOTFOUND: Cause.DNS_NXDOMAIN,
    codes.ARES_EBADNAME: Cause.DNS_NXDOMAIN,
    codes.ARES_ENONAME: Cause.DNS_NXDOMAIN,
    codes.ARES_ENODATA: Cause.DNS_NO_ADDRESS,
}
_CAUSES = _NEGATIVE_ANSWERS | {
    codes.ARES_EREFUSED: Cause.DNS_REFUSED,
    codes.ARES_ETIMEOUT: Cause.DNS_TIMEOUT,
    codes.ARES_ECONNREFUSED: Cause.RESOLVER_UNREACHABLE,
    codes.ARES_ENOMEM: Cause.RESOLVER_UNREACHABLE,
    codes.ARES_EFILE: Cause.RESOLVER_UNREACHABLE,
}
# c-ares keeps every answer for its TTL, without bound; a new channel starts empty.
_LOOKUPS_PER_CHANNEL = 4096


@lru_cache(maxsize=8)
def _has_one_server(servers: tuple[str, ...]) -> bool:
    with closing(open_ares(servers)) as channel:
        return len(channel.servers) == 1


class Resolver:
    """A local name gets the search domains. A public one does not, so it leaks to no suffix."""

    def __init__(self, servers: tuple[str, ...]) -> None:
        self._servers = servers
        # After an error c-ares asks the next server, which is only worthwhile if there is one.
        self._base_flags = pycares.ARES_FLAG_NOCHECKRESP if _has_one_server(servers) else 0
        self._channels: dict[bool, AresChannel] = {}  # by whether they use the search domains
        self._retired_channels: list[AresChannel] = []
        self._lookup_count = 0
        self._answers: TTLCache[_Question, _Answer] = TTLCache(4096, 120)
        self._queries: SingleFlight[_Answer] = SingleFlight()
        self.resolved_names: deque[str] = deque(maxlen=3)  # the latest, for connectivity probes

    async def resolve_host(self, host: str, url: str, *, ipv6: bool = False) -> tuple[Address, ...]:
        """Return IPv4 addresses if there are any, which halves the queries; else IPv6 ones."""
        answer = await self._get_answer((host, socket.AF_INET6 if ipv6 else socket.AF_INET))
        if answer == codes.ARES_ENODATA and not ipv6:
            answer = await self._get_answer((host, socket.AF_INET6))
        if isinstance(answer, int):
            cause = _CAUSES.get(answer, Cause.DNS_SERVFAIL)
            error = FetchError(cause, url, reason=codes.strerror(answer))
            error.was_retried = not self._base_flags
            raise error
        return answer

    async def probe_name(self, host: str) -> bool:
        """Return whether one query gets an answer, even a negative one."""
        answer = await self._send_query((host, socket.AF_INET))
        return not isinstance(answer, int) or answer in _NEGATIVE_ANSWERS

    def close(self) -> None:
        channels = [*self._retired_channels, *self._channels.values()]
        self._retired_channels, self._channels = [], {}
        for channel in channels:
            channel.close()

    async def _get_answer(self, question: _Question) -> _Answer:
        return self._answers.get(question) or await self._queries.run(
            question, partial(self._send_query, question)
        )

    async def _send_query(self, question: _Question) -> _Answer:
        host, family = question
        if host.endswith(".local"):  # multicast DNS, which only the system's resolver speaks
            with suppress(socket.gaierror):
                found = await asyncio.to_thread(socket.getaddrinfo, host, None, family)
                addresses = tuple(dict.fromkeys(ip_address(item[4][0]) for item in found))
                self._answers[question] = addresses
                return addresses
        future: asyncio.Future[_Answer] = asyncio.get_running_loop().create_future()
        # A probe's name must not be looked up under the user's own domain, which may be a wildcard.
        uses_search_domains = urls.is_local(host) and not host.endswith(LOCAL_PROBE_SUFFIX)
        channel = self._get_channel(uses_search_domains=uses_search_domains)
        channel.lookup_host(host, family, partial(self._handle_result, question, future))
        return await future

    def _get_channel(self, *, uses_search_domains: bool) -> AresChannel:
        self._lookup_count += 1
        if self._lookup_count % _LOOKUPS_PER_CHANNEL == 0:
            for channel in [item for item in self._retired_channels if not item.pending_count]:
                self._retired_channels.remove(channel)
                channel.close()
            self._retired_channels += self._channels.values()
            self._channels.clear()
        if uses_search_domains not in self._channels:
            flags = self._base_flags | (0 if uses_search_domains else pycares.ARES_FLAG_NOSEARCH)
            self._channels[uses_search_domains] = AresChannel(self._servers, flags)
        return self._channels[uses_search_domains]

    def _handle_result(
        self, question: _Question, future: asyncio.Future[_Answer], result: Any, code: int | None
    ) -> None:
        found = [] if code else [ip_address(node.addr[0].decode()) for node in result.nodes]
        answer = tuple(found) or code or codes.ARES_ENODATA
        if found:
            self.resolved_names.append(question[0])
        if found or answer in _NEGATIVE_ANSWERS:
            self._answers[question] = answer
        if not future.done():
            future.set_result(answer)
