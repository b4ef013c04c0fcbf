"""The limits on one visit's requests, and what those requests showed about each server."""

from faviconcrawl.core import limits, urls
from faviconcrawl.core.causes import Cause
from faviconcrawl.core.options import Options
from faviconcrawl.http.clocks import SiteTimer
from faviconcrawl.http.errors import FetchError
from faviconcrawl.http.flow.retry_after import get_throttle_delay
from faviconcrawl.http.messages import FetchRequest, FetchResponse, Send

_MAX_CONSECUTIVE_THROTTLES = 7  # the page and /favicon.ico with their retries, and one guess


class BudgetMiddleware:
    def __init__(self, send: Send, options: Options, timer: SiteTimer) -> None:
        self._send, self._options, self._timer = send, options, timer
        self._request_count = 0
        self._throttle_statuses: dict[str, list[int]] = {}  # consecutive ones, by host
        self.responding_origins: set[str] = set()
        self.is_host_public: dict[str, bool] = {}

    @property
    def is_exhausted(self) -> bool:
        return self._request_count > limits.MAX_REQUESTS

    def has_full_timeout(self) -> bool:
        return self._timer.get_remaining() >= min(self._options.timeout, self._options.site_timeout)

    async def send(self, request: FetchRequest) -> FetchResponse:
        parts, visit = request.parts, request.visit
        self._request_count += 1
        if self.is_exhausted:
            raise FetchError(Cause.REQUEST_LIMIT, request.url, limit=limits.MAX_REQUESTS)
        if statuses := self._throttle_statuses.get(parts.host):
            has_too_many = len(statuses) >= _MAX_CONSECUTIVE_THROTTLES and not request.is_retry
            if has_too_many or visit.retry_after_seconds > 2 * limits.MAX_SERVER_WAIT_SECONDS:
                note = f"{parts.host} keeps throttling this visit."
                raise FetchError.from_status(statuses[-1], request.url, note)
        try:
            response = await self._send(request)
        except FetchError as error:
            self.record_server(parts, False, error.is_public)
            raise
        self.record_server(parts, True, response.is_public)
        if (retry_after := get_throttle_delay(response)) is not None:
            visit.throttled_count += 1
            visit.retry_after_seconds += retry_after
            self._throttle_statuses.setdefault(parts.host, []).append(response.status)
        elif statuses:
            self._throttle_statuses.pop(parts.host, None)
        return response

    def record_server(
        self, parts: urls.UrlParts, has_response: bool, is_public: bool | None
    ) -> None:
        if has_response:
            self.responding_origins.add(parts.origin)
        if is_public is not None:
            self.is_host_public[parts.host] = self.is_host_public.get(parts.host, True) & is_public
