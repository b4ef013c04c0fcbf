"""Probing for an interceptor at the start of a run, at intervals, and at its end."""

import asyncio
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from faviconcrawl.core import urls
from faviconcrawl.core.interception import LOCAL_PROBE_SUFFIX, Interceptor, Probe
from faviconcrawl.core.proxies import EnvironmentProxies

_MIN_INTERVAL_SECONDS, _MAX_INTERVAL_SECONDS = 1.0, 10.0
_MAX_SHARED_PROBES = 6
_LOCAL_NAME = "www.{}" + LOCAL_PROBE_SUFFIX
# Resolvers tend to rewrite only names under real TLDs. No registry may issue a `zz--` label.
_PUBLIC_NAME = "www.zz--{}.com"


class InterceptionMonitor:
    """It visits names that cannot exist, and passes whatever answers to `add_interceptor`."""

    def __init__(
        self,
        templates: list[Probe],
        run_probes: Callable[[list[Probe]], Awaitable[Interceptor]],
        add_interceptor: Callable[[Interceptor], None],
    ) -> None:
        self._templates = templates
        self._run_probes, self._add_interceptor = run_probes, add_interceptor
        self.has_first_result = asyncio.Event()

    async def run(self) -> None:
        """Run until cancelled."""
        started_at = time.monotonic()
        while True:
            await self.probe_network()
            self.has_first_result.set()
            interval = (time.monotonic() - started_at) / 10
            await asyncio.sleep(min(max(interval, _MIN_INTERVAL_SECONDS), _MAX_INTERVAL_SECONDS))

    async def probe_network(self) -> None:
        label = secrets.token_hex(10)  # a new one each time, which no cache has
        if probes := [replace(each, seed=each.seed.format(label)) for each in self._templates]:
            self._add_interceptor(await self._run_probes(probes))


def list_probes(seeds: Iterable[str], proxies: EnvironmentProxies) -> list[Probe]:
    """Return probes that resemble `seeds` in scope, route and port, with `{}` for a label.

    Another port than the default is probed only if several hosts use it, because a server with
    one site answers for any name.
    """
    probes: dict[Probe, None] = {}
    hosts_by_probe = defaultdict[Probe, set[str]](set)
    for parts in _iter_start_urls(seeds):
        if parts.host == "localhost" or urls.parse_address(parts.host):
            continue  # A list of only these must cause no DNS query.
        name = _LOCAL_NAME if urls.is_local(parts.host) else _PUBLIC_NAME
        is_direct = proxies.select_proxy(parts) is None
        probes[Probe(f"{parts.scheme}://{name}", is_direct)] = None
        if is_direct and proxies.select_proxy(parts._replace(scheme="http")) is None:
            probes[Probe(f"http://{name}", is_direct)] = None  # A portal may speak nothing else.
        probe = Probe(f"{parts.scheme}://{name}{parts.port_suffix}", is_direct)
        hosts_by_probe[probe].add(parts.host.removeprefix("www."))
    counts = Counter({probe: len(hosts) for probe, hosts in hosts_by_probe.items()})
    shared = [probe for probe, count in counts.most_common(_MAX_SHARED_PROBES) if count > 1]
    return list(probes | dict.fromkeys(shared))


def _iter_start_urls(seeds: Iterable[str]) -> Iterator[urls.UrlParts]:
    """Yield each valid seed's URL in each of its schemes."""
    for seed in seeds:
        with suppress(ValueError):
            yield from map(urls.split_url, urls.parse_seed(seed).urls[:2])
