"""How a request reaches its server: the address guard, proxies and TLS exceptions."""

import asyncio
from contextlib import suppress
from functools import partial

from msgspec import Struct

from faviconcrawl.core import addresses, urls
from faviconcrawl.core.addresses import Address, Scope
from faviconcrawl.core.causes import Cause
from faviconcrawl.core.interception import PROXY_ADDRESS
from faviconcrawl.core.options import AUTO, Options
from faviconcrawl.core.proxies import EnvironmentProxies
from faviconcrawl.http import trust
from faviconcrawl.http.dns import Resolver
from faviconcrawl.http.errors import FetchError
from faviconcrawl.http.messages import FetchRequest

PROXY_AUTHORIZATION = "proxy-authorization"
_PROXIED_LOOKUP_SECONDS = 1.0


class Route(Struct, frozen=True, cache_hash=True):
    """A connection goes to `addresses` alone: the name is not looked up a second time."""

    origin: str
    addresses: tuple[Address, ...]
    address: str | None  # the first of them, unless a proxy chooses
    proxy: str | None
    proxy_authorization: str | None
    verify: bool
    legacy: bool
    is_public: bool

    @property
    def has_http_proxy(self) -> bool:
        return self.proxy is not None and self.proxy.startswith("http")


class Router:
    def __init__(self, options: Options) -> None:
        self._options = options
        self.resolver = Resolver(options.dns_servers)
        self.proxies = EnvironmentProxies(options)
        self.has_middleware_proxy = False  # whether any request so far had one
        self._refuses_local_names = options.local_seeds == AUTO and not options.allow_networks

    async def find_route(self, request: FetchRequest, *, ipv6: bool) -> Route:
        """Raises FetchError if the name does not resolve, or the address guard refuses it."""
        options, parts, networks = self._options, request.parts, self._options.allow_networks
        proxy = request.proxy or None
        if proxy:
            self.has_middleware_proxy = True
        elif request.proxy is None and not request.visit.ignores_proxy_variables:
            proxy = self.proxies.select_proxy(parts)
        if literal := urls.parse_address(parts.host):
            found: tuple[Address, ...] = (literal,)
        elif self._refuses_local_names and not request.is_local and urls.is_local(parts.host):
            raise self._make_address_error(request)  # A lookup would disclose the name.
        elif proxy:
            found = await self._resolve_behind_proxy(request)
        else:
            found = await self.resolver.resolve_host(parts.host, request.url, ipv6=ipv6)
        request.visit.addresses.update([PROXY_ADDRESS] if proxy else map(str, found))
        is_allowed = partial(addresses.is_address_allowed, local=request.is_local, allowed=networks)
        allowed = tuple(filter(is_allowed, found))
        # A proxy chooses among the addresses itself, so all of them must pass.
        if found and (not allowed or (proxy and allowed != found)):
            refused = next(address for address in found if address not in allowed)
            raise self._make_address_error(request, refused)
        legacy, insecure = options.legacy_tls_hosts, options.insecure_hosts
        is_insecure = bool(insecure) and trust.is_host_listed(request.url, insecure)
        scopes = set(map(addresses.get_scope, found))
        return Route(
            parts.origin,
            allowed,
            None if proxy else str(allowed[0]),
            proxy,
            request.headers.get(PROXY_AUTHORIZATION) if proxy else None,
            verify=not (is_insecure or request.visit.is_probe),
            legacy=bool(legacy) and trust.is_host_listed(request.url, legacy),
            is_public=not urls.is_local(parts.host) and scopes == {Scope.PUBLIC},
        )

    def close(self) -> None:
        self.resolver.close()

    async def _resolve_behind_proxy(self, request: FetchRequest) -> tuple[Address, ...]:
        """Outside names often resolve only at the proxy. Then the name is all we can judge."""
        host = request.parts.host
        with suppress(FetchError, TimeoutError):
            async with asyncio.timeout(min(_PROXIED_LOOKUP_SECONDS, self._options.timeout / 2)):
                return await self.resolver.resolve_host(host, request.url)
        if urls.is_local(host) and not request.is_local:
            raise self._make_address_error(request)
        return ()

    def _make_address_error(
        self, request: FetchRequest, address: Address | None = None
    ) -> FetchError:
        """Without `address`, the host is refused for its name alone."""
        host, scope = request.parts.host, addresses.get_scope(address) if address else Scope.PRIVATE
        if address is None:
            reason = "is a local name"
        elif urls.parse_address(host):
            reason = f"is a {scope.value} address"
        else:
            shown = "" if self._options.redacts_addresses else f" {address},"
            reason = f"leads to{shown} a {scope.value} address"
        advice = "List its range in FAVICON_ALLOW_NETWORKS"
        if scope is Scope.PRIVATE and urls.is_local(host) and self._options.local_seeds is not True:
            advice += ", or turn on FAVICON_LOCAL_SEEDS (local_seeds=True),"
        note = f"{advice} to fetch it."
        error = FetchError(Cause.ADDRESS_REFUSED, request.url, note=note, reason=reason)
        error.is_public = False
        return error
