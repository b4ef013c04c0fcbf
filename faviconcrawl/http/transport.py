"""One request, from the DNS lookup to the last byte, within its timeout."""

import asyncio
import math
from collections import Counter
from functools import partial
from typing import cast

from msgspec.structs import replace

from faviconcrawl.core.causes import Cause, Status
from faviconcrawl.core.options import Options
from faviconcrawl.http import resources, trust
from faviconcrawl.http.bodies import Body, IncomingResponse
from faviconcrawl.http.clocks import HedgeTimer, LoopClock
from faviconcrawl.http.errors import FetchError
from faviconcrawl.http.flow.concurrency import ConcurrencyController
from faviconcrawl.http.flow.limiter import AdaptiveLimiter
from faviconcrawl.http.flow.table import LimitTable
from faviconcrawl.http.flow.throttle import ServerThrottle
from faviconcrawl.http.lenient import send_leniently
from faviconcrawl.http.messages import FetchRequest, FetchResponse
from faviconcrawl.http.middlewares.retry import record_retry
from faviconcrawl.http.proxy_probe import ProxyProbe
from faviconcrawl.http.routes import PROXY_AUTHORIZATION, Route, Router
from faviconcrawl.http.wreq_client import StrictClientError, WreqClient

_SLOW_FRACTION = 0.1  # of DOWNLOAD_TIMEOUT


class _Operation:
    """A lookup or a transfer. It acts like `asyncio.timeout`, but the clock's tick cancels it."""

    body: Body | None = None
    receiving_since = math.inf  # the resolver's answer, or a body
    has_expired = False

    def __init__(self, deadline: float, operations: set[_Operation]) -> None:
        self.deadline, self._operations = deadline, operations
        self.task = cast("asyncio.Task[object]", asyncio.current_task())

    def __enter__(self) -> None:
        self._operations.add(self)

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._operations.remove(self)
        if error_type is asyncio.CancelledError and self.has_expired and not self.task.uncancel():
            raise TimeoutError


class Transport:
    """`stats` counts under Scrapy's names, so that they are the same without its downloader."""

    def __init__(self, options: Options, table: LimitTable | None = None) -> None:
        self.options = options
        self.ca_files = trust.list_ca_files(options.ca_file)
        self.stats: Counter[str] = Counter()
        self.router = Router(options)
        self.clock = clock = LoopClock()
        limiter = AdaptiveLimiter(table or LimitTable(), clock)
        self.concurrency = ConcurrencyController(options, limiter, clock)
        self.throttle = ServerThrottle(options, limiter, self.concurrency, clock)
        self.hedge_timer = HedgeTimer(clock, options.timeout)
        self._client = WreqClient(self.ca_files, self.concurrency.maximum)
        self._proxy_probe = ProxyProbe(self._client)
        self._operations: set[_Operation] = set()
        clock.tick_callbacks.append(self._cancel_expired_operations)

    async def send(self, request: FetchRequest) -> FetchResponse:
        """Raises FetchError, unless headers arrived: then the response holds what was read."""
        visit = request.visit
        stats: Counter[str] = Counter() if visit.is_probe else self.stats
        stats["downloader/request_count"] += 1
        authorization = request.headers.get(PROXY_AUTHORIZATION)
        route_key = request.parts.origin, request.is_local, request.proxy, authorization
        route: Route | None = visit.routes.get(route_key)
        lookup_seconds = 0.0
        try:
            if route is None:
                started_at = self.clock.get_active_time()
                route = visit.routes[route_key] = await self._find_route(request, ipv6=False)
                lookup_seconds = self.clock.get_active_time() - started_at
            try:
                response = await self._send_on_route(request, route, lookup_seconds)
            except FetchError as error:
                if error.cause is Cause.PROXY_CONNECTION_FAILED and route.has_http_proxy:
                    await self._proxy_probe.check_login(request, route)
                if error.cause is not Cause.CONNECTION_FAILED or route.proxy:
                    raise
                response = await self._send_over_ipv6(request, route, error)
        except FetchError as error:
            if route:
                error.is_public = route.is_public
            stats["downloader/exception_count"] += 1
            stats[f"downloader/exception_type_count/{error.cause}"] += 1
            raise
        finally:
            visit.mark_active()
        stats["downloader/response_count"] += 1
        stats[f"downloader/response_status_count/{response.status}"] += 1
        stats["downloader/response_bytes"] += response.wire_bytes
        return response

    def close(self) -> None:
        self._client.close()
        self.router.close()
        self.clock.close()

    async def _send_over_ipv6(
        self, request: FetchRequest, ipv4_route: Route, ipv4_error: FetchError
    ) -> FetchResponse:
        """The site, or this machine, may be reachable over IPv6 alone."""
        try:
            route = await self._find_route(request, ipv6=True)
            if route == ipv4_route:
                raise ipv4_error
            record_retry(self.stats, request.url, "ipv6")
            return await self._send_on_route(request, route, 0.0)
        except FetchError as error:
            has_no_route = error.cause.status in (Status.DNS_ERROR, Status.ADDRESS_REFUSED)
            is_unreachable = has_no_route or error.cause is Cause.CONNECTION_FAILED
            raise (ipv4_error if is_unreachable else error) from None

    async def _find_route(self, request: FetchRequest, *, ipv6: bool) -> Route:
        timeout, now = self._get_timeout(request), self.clock.get_active_time()
        operation = _Operation(now + timeout, self._operations)
        operation.receiving_since = now
        try:
            with operation, request.timer:
                return await self.router.find_route(request, ipv6=ipv6)
        except TimeoutError:
            raise self._make_timeout(request, timeout, Cause.DNS_TIMEOUT) from None

    async def _send_on_route(
        self, request: FetchRequest, route: Route, lookup_seconds: float
    ) -> FetchResponse:
        """Behind a proxy the server's address is unknown, so it has no limit."""
        transfer = partial(self._run_transfer, route, lookup_seconds)
        if route.address and self.options.per_ip:
            response = await self.throttle.limit_address(transfer, route.address, request)
        else:
            response = await transfer(request)
        if route.has_http_proxy and request.parts.scheme == "http":
            await self._proxy_probe.check_response(request, route, response)
        request.visit.has_response = self.concurrency.has_progress = True
        return response

    async def _run_transfer(
        self, route: Route, lookup_seconds: float, request: FetchRequest
    ) -> FetchResponse:
        await self.concurrency.start_request(request.visit)
        started_at = self.clock.get_active_time()
        operation = _Operation(math.inf, self._operations)
        try:
            timeout = self._get_timeout(request)
            after_lookup = self._get_full_timeout(request) - lookup_seconds
            operation.deadline = started_at + min(timeout, after_lookup)
            with operation, request.timer:
                await self._send_with_fallback(request, route, operation)
        except (FetchError, TimeoutError) as error:
            if not isinstance(error, FetchError):
                action = "finish" if operation.body else "answer"
                error = self._make_timeout(request, timeout, Cause.REQUEST_TIMEOUT, action)
            if operation.body is None:
                raise error from None
            operation.body.truncated_by = error.copy(request.url)
        except BaseException:
            if operation.body:
                operation.body.close()
            raise
        finally:
            self.concurrency.finish_request()
        assert operation.body
        latency = operation.receiving_since - started_at
        return await self._build_response(request, route, operation.body, latency)

    async def _send_with_fallback(
        self, request: FetchRequest, route: Route, operation: _Operation
    ) -> None:
        if PROXY_AUTHORIZATION in request.headers:  # The route carries it to the proxy.
            headers = request.headers.copy()
            del headers[PROXY_AUTHORIZATION]
            request = replace(request, headers=headers)
        strict_error = None
        if route.proxy or not request.intermediates:  # The lenient client connects directly.
            try:
                incoming = await self._client.send(request, route)
                return await self._start_body(request, incoming, operation).receive_chunks()
            except StrictClientError as error:
                if route.proxy:
                    raise
                strict_error = error.copy()
                record_retry(self.stats, request.url, "lenient_client")
        incoming = await send_leniently(request, route, self.ca_files, strict_error)
        return await self._start_body(request, incoming, operation).receive_chunks()

    def _start_body(
        self, request: FetchRequest, incoming: IncomingResponse, operation: _Operation
    ) -> Body:
        if operation.body:
            operation.body.close()
        operation.body = Body(incoming, request)
        operation.receiving_since = self.clock.get_active_time()
        return operation.body

    async def _build_response(
        self, request: FetchRequest, route: Route, body: Body, latency: float
    ) -> FetchResponse:
        visit, budget = request.visit, self.concurrency.body_budget
        # A page is dropped once it is parsed, unless a user's strategy may read it.
        is_held = request.resource is not resources.PAGE or self.options.has_plugins
        try:
            if is_held and budget.is_exhausted(visit):
                await visit.wait_bounded(budget.wait_for_bytes(visit))
            data = body.load_bytes()
        finally:
            body.close()
        if is_held and request.resource is not resources.ROBOTS:
            budget.add_bytes(visit, len(data))
        self.hedge_timer.record_latency(latency)
        return FetchResponse(
            request.url,
            body.incoming.status,
            body.incoming.headers,
            data,
            body.truncated_by,
            wire_bytes=body.size,
            latency=latency,
            address=route.address,
            is_public=route.is_public,
        )

    def _cancel_expired_operations(self) -> None:
        now, slow_count = self.clock.get_active_time(), 0
        for operation in self._operations:
            if operation.deadline <= now and not operation.has_expired:
                operation.has_expired = True
                operation.task.cancel()
            elif now - operation.receiving_since > _SLOW_FRACTION * self.options.timeout:
                slow_count += 1
        self.concurrency.slow_transfer_count = slow_count

    def _get_full_timeout(self, request: FetchRequest) -> float:
        return request.timeout or self.options.timeout

    def _get_timeout(self, request: FetchRequest) -> float:
        timeout = min(self._get_full_timeout(request), request.timer.get_remaining())
        if timeout <= 0:
            raise self._make_timeout(request, timeout, Cause.SITE_TIMEOUT)
        return timeout

    def _make_timeout(
        self, request: FetchRequest, timeout: float, cause: Cause, action: str = ""
    ) -> FetchError:
        """`cause` applies only if the site had time left for the request's whole timeout."""
        if timeout < self._get_full_timeout(request):
            cause, timeout = Cause.SITE_TIMEOUT, self.options.site_timeout
        return FetchError(cause, request.url, action=action, seconds=timeout)
