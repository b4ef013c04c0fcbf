"""Sending a failed request again, unchanged."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from faviconcrawl.core.causes import Cause, get_http_cause
from faviconcrawl.core.options import Options
from faviconcrawl.core.sanitize import sanitize_url
from faviconcrawl.http.errors import FetchError
from faviconcrawl.http.flow.retry_after import get_throttle_delay
from faviconcrawl.http.flow.throttle import ServerThrottle
from faviconcrawl.http.messages import FetchRequest, FetchResponse, Send
from faviconcrawl.parsers.challenges import has_challenge_header

logger = logging.getLogger(__name__)

# The site never saw these requests, so RETRY_EXCEPTIONS does not apply.
_LOCAL_CAUSES = (Cause.SOCKET_ERROR, Cause.RESOLVER_UNREACHABLE, Cause.PROXY_UNUSABLE)


class RetryPolicy(NamedTuple):
    max_retries: int
    initial_backoff: float  # seconds, doubled for each retry


type _Policies = Iterator[tuple[str, RetryPolicy]]  # each with the reason for its retry

# A server that only limits our rate will answer in the end. The limiter does the waiting.
_RATE_LIMIT_POLICY = RetryPolicy(8, 0.0)
_SERVFAIL_POLICY = RetryPolicy(6, 0.01)  # A resolver's SERVFAIL is often momentary.
_DEFAULT_BACKOFF_SECONDS = 0.25


def record_retry(stats: Counter[str], url: str, reason: str) -> None:
    """It is also called for a request that is sent again in another way, such as over IPv6."""
    logger.debug("Retrying %s: %s", sanitize_url(url), reason)
    stats.update(("retry/count", f"retry/reason_count/{reason}"))


class RetryMiddleware:
    """Each policy counts its own retries."""

    def __init__(
        self, send: Send, options: Options, throttle: ServerThrottle, stats: Counter[str]
    ) -> None:
        self._send, self._options, self._throttle, self._stats = send, options, throttle, stats
        self._default_policy = RetryPolicy(options.max_retries, _DEFAULT_BACKOFF_SECONDS)

    async def send(self, request: FetchRequest) -> FetchResponse:
        retry_counts: dict[RetryPolicy, int] = {}
        while True:
            try:
                response = await self._send(request)
            except FetchError as error:
                policies = self._iter_error_policies(request, error)
                if not await self._wait_for_retry(request, policies, retry_counts):
                    raise
            else:
                if response.ok and response.body:
                    return response
                policies = self._iter_response_policies(request, response)
                if not await self._wait_for_retry(request, policies, retry_counts):
                    return response
            request = replace(request, is_retry=True)

    async def _wait_for_retry(
        self, request: FetchRequest, policies: _Policies, counts: dict[RetryPolicy, int]
    ) -> bool:
        """Take a retry from the first policy that has one left. Return False if none has."""
        for reason, policy in policies:
            count = counts.get(policy, 0)
            backoff = policy.initial_backoff * 2.0**count
            if count < policy.max_retries and backoff < request.timer.get_remaining():
                counts[policy] = count + 1
                record_retry(self._stats, request.url, reason)
                # The visit keeps its permit, or new visits would add to the failing load.
                await request.visit.wait_bounded(asyncio.sleep(backoff))
                request.timer.charge(backoff)
                return True
        return False

    def _iter_error_policies(self, request: FetchRequest, error: FetchError) -> _Policies:
        if error.cause is Cause.DNS_SERVFAIL and not error.was_retried:
            yield error.cause, _SERVFAIL_POLICY
        elif request.may_retry and error.cause in (*self._options.retry_causes, *_LOCAL_CAUSES):
            yield error.cause, self._default_policy

    def _iter_response_policies(self, request: FetchRequest, response: FetchResponse) -> _Policies:
        """A successful `response` is retried only if it was truncated before its first byte."""
        options, status = self._options, response.status
        if response.ok and response.truncated_by:
            yield from self._iter_error_policies(request, response.truncated_by)
        is_listed = options.max_retries and status in options.retry_codes and not response.ok
        if is_listed and not has_challenge_header(response.headers):
            is_throttled = get_throttle_delay(response) is not None
            if is_throttled and self._throttle.is_rate_limiting(request, response):
                yield "rate_limited", _RATE_LIMIT_POLICY
            if request.may_retry:
                yield get_http_cause(status), self._default_policy
