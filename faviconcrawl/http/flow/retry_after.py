"""Recognising a response that asks for fewer requests."""

import time
from datetime import UTC
from email.utils import parsedate_to_datetime

from faviconcrawl.http.messages import FetchResponse
from faviconcrawl.parsers.challenges import has_challenge_header

_MAX_RETRY_AFTER_SECONDS = 86400.0


def get_throttle_delay(response: FetchResponse) -> float | None:
    """Return the seconds of Retry-After, 0 without any, or None if `response` is no throttling.

    A challenge page is no throttling, whatever its status, because a lower rate does not pass it.
    """
    status, headers = response.status, response.headers
    if status < 400 or not (status in (429, 503) or b"retry-after" in headers):
        return None
    seconds = _parse_retry_after(response.header("retry-after") or "0")
    is_throttled = (seconds or status in (429, 503)) and not has_challenge_header(headers)
    return min(seconds, _MAX_RETRY_AFTER_SECONDS) if is_throttled else None


def _parse_retry_after(value: str) -> float:
    try:
        if value.isdecimal():
            return float(value)
        date = parsedate_to_datetime(value)
        # The asctime format has no zone, and means UTC (RFC 9110, section 5.6.7).
        return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())
    except ValueError, OverflowError:
        return 0.0
