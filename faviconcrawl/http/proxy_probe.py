"""Telling an HTTP proxy's own error responses from a site's.

Over plain HTTP both arrive alike, and some proxies reject a login with 401 in place of 407. The
probe requests a name that cannot exist, so the response to it is always the proxy's own.
"""

import asyncio
from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

from cachebox import TTLCache

from faviconcrawl.core.causes import Cause
from faviconcrawl.core.single_flight import SingleFlight
from faviconcrawl.http.errors import FetchError
from faviconcrawl.http.messages import FetchRequest, FetchResponse, get_header
from faviconcrawl.http.routes import Route
from faviconcrawl.http.wreq_client import WreqClient

_PROBE_URL = "http://proxy-probe.invalid/"
_TIMEOUT_SECONDS = 5.0
_CACHE_SECONDS = 5.0
_LOGIN_STATUSES = (401, 407)
_GATEWAY_STATUSES = (403, 500, 502, 503, 504)


class _ProbeResult(NamedTuple):
    status: int | None  # None if the proxy did not answer
    server: str | None = None


class ProxyProbe:
    def __init__(self, client: WreqClient) -> None:
        self._client = client
        self._results: TTLCache[Hashable, _ProbeResult] = TTLCache(1024, _CACHE_SECONDS)
        self._probes: SingleFlight[_ProbeResult] = SingleFlight()

    async def check_login(self, request: FetchRequest, route: Route) -> None:
        """Raise FetchError if the proxy rejects our login. wreq hides a failed CONNECT's status."""
        if (status := (await self._get_result(request, route)).status) in _LOGIN_STATUSES:
            raise _make_login_error(status, request.url)

    async def check_response(
        self, request: FetchRequest, route: Route, response: FetchResponse
    ) -> None:
        """Raise FetchError if the proxy, and not the site, generated `response`."""
        status = response.status
        if status == 407:
            raise _make_login_error(status, request.url)
        if status == 401:
            await self.check_login(request, route)
        is_ambiguous = status in _GATEWAY_STATUSES and not response.header("retry-after")
        if is_ambiguous and _is_from_proxy(response, await self._get_result(request, route)):
            note = f"It answered HTTP {status}."
            raise FetchError(Cause.PROXY_CONNECTION_FAILED, request.url, note=note)

    async def _get_result(self, request: FetchRequest, route: Route) -> _ProbeResult:
        key = route.proxy, route.proxy_authorization
        if (result := self._results.get(key)) is None:
            send_probe = partial(self._send_probe, request, route)
            result = await self._probes.run(key, send_probe, request.visit.wait_blocked)
            self._results[key] = result
        return result

    async def _send_probe(self, request: FetchRequest, route: Route) -> _ProbeResult:
        headers = {"user-agent": request.headers.get("user-agent", "")}
        probe = request.with_url(_PROBE_URL, headers=headers, method="GET", body=b"")
        try:
            with request.timer:
                async with asyncio.timeout(min(_TIMEOUT_SECONDS, request.timer.get_remaining())):
                    incoming = await self._client.send(probe, route)
        except FetchError, TimeoutError:
            return _ProbeResult(None)
        return _ProbeResult(incoming.status, get_header(incoming.headers, b"server"))


def _is_from_proxy(response: FetchResponse, probe: _ProbeResult) -> bool:
    if probe.status is None:
        return response.status >= 500
    if probe.status not in _GATEWAY_STATUSES or response.header("server") != probe.server:
        return False
    return bool(probe.server) or response.status // 100 == probe.status // 100


def _make_login_error(status: int | None, url: str) -> FetchError:
    return FetchError(Cause.PROXY_UNUSABLE, url, reason=f"rejects our login (HTTP {status})")
