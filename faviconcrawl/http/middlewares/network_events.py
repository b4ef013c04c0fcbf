"""Reporting successes and network failures to the connectivity monitor, as they happen."""

from collections.abc import Callable

from faviconcrawl.core.causes import Status
from faviconcrawl.http import resources
from faviconcrawl.http.errors import NETWORK_CAUSES, RESOLVER_CAUSES, FetchError
from faviconcrawl.http.flow.connectivity import NetworkEvent
from faviconcrawl.http.messages import FetchRequest, FetchResponse, Send
from faviconcrawl.http.visit_context import FailureKind


class NetworkEventsMiddleware:
    """A failure is reported at once, because a visit can outlast the outage that it met."""

    def __init__(self, send: Send, report: Callable[[NetworkEvent], None]) -> None:
        self._send, self._report = send, report
        self._has_reported_success = False

    async def send(self, request: FetchRequest) -> FetchResponse:
        try:
            response = await self._send(request)
        except FetchError as error:
            if error.cause in NETWORK_CAUSES:
                is_dns = error.cause in RESOLVER_CAUSES
                kind = FailureKind.DNS if is_dns else FailureKind.NO_RESPONSE
                self._report_failure(request, kind)
            raise
        if (truncation := response.truncated_by) and truncation.cause in NETWORK_CAUSES:
            is_stalled = truncation.cause.status is Status.TIMEOUT
            kind = FailureKind.STALLED_BODY if is_stalled else FailureKind.NO_RESPONSE
            self._report_failure(request, kind)
        elif request.resource is resources.PAGE and not self._has_reported_success:
            self._has_reported_success = True
            is_throttled = bool(request.crawl_delay) or response.status in (429, 503)
            event = NetworkEvent(
                request.visit.started_at,
                request.parts.origin,
                request.is_local,
                address=response.address,
                is_probe_target=response.is_reproducible and not is_throttled,
            )
            self._report(event)
        return response

    def _report_failure(self, request: FetchRequest, kind: FailureKind) -> None:
        visit, origin = request.visit, request.parts.origin
        visit.failure_kinds.add(kind)
        visit.failed_at = visit.clock.get_time()
        event = NetworkEvent(visit.started_at, origin, request.is_local, kind, visit.failed_at)
        self._report(event)
