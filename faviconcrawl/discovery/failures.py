"""Detecting failures in responses: bot challenges, sign-in redirects and error statuses."""

from faviconcrawl.core.causes import Cause
from faviconcrawl.discovery.sign_in import find_sign_in
from faviconcrawl.http.errors import FetchError
from faviconcrawl.http.messages import FetchResponse
from faviconcrawl.parsers import challenges

NOT_FOUND = (404, 410)
FORBIDDEN = (401, 403)
TOO_MANY_REQUESTS = 429


def find_failure(request_url: str, response: FetchResponse) -> FetchError | None:
    """Return why `response` is not the requested file. A missing file is not a failure."""
    sign_in = find_sign_in(get_redirect_chain(request_url, response))
    return find_challenge(response) or (sign_in and sign_in.failure) or find_http_error(response)


def get_redirect_chain(request_url: str, response: FetchResponse) -> tuple[str, ...]:
    """Return every requested URL, from `request_url` to the final one."""
    if not response.redirects:
        return (request_url,)
    # A single-page application takes its parameters in the fragment: /#/login?redirect=…
    final_url = f"{response.url}#{response.fragment}" if "=" in response.fragment else response.url
    return request_url, *response.redirects[1:], final_url


def find_challenge(response: FetchResponse, refresh_url: str | None = None) -> FetchError | None:
    """Return an error without `http_status`, because a retry does not pass a challenge."""
    vendor = challenges.find_vendor_by_response(response.headers, response.body)
    # The session does not follow a redirect to a challenge token, and returns the redirect itself.
    if not vendor and (next_url := refresh_url if response.ok else response.header("location")):
        vendor = challenges.find_vendor_by_url(next_url)
    if not vendor:
        return None
    return FetchError(Cause.CHALLENGE, response.url, vendor=vendor, status=response.status)


def find_http_error(response: FetchResponse) -> FetchError | None:
    if response.ok or response.status in NOT_FOUND:
        return None
    return FetchError.from_status(response.status, response.url)
