"""Why a request or a visit failed. docs/output.md lists these codes, which are stable."""

from enum import StrEnum, auto
from typing import Self


class Status(StrEnum):
    OK = auto()
    NO_ICON = auto()
    BLOCKED = auto()
    ROBOTS = auto()
    HTTP_ERROR = auto()
    DNS_ERROR = auto()
    CONNECT_ERROR = auto()
    TLS_ERROR = auto()
    TIMEOUT = auto()
    ADDRESS_REFUSED = auto()
    INVALID_SEED = auto()
    INTERNAL_ERROR = auto()


class Cause(StrEnum):
    """A code (its name in lower case), the row status that it implies, and its `detail` template.

    When several URLs of a seed fail, the row gets the cause that is declared first.
    """

    status: Status
    template: str

    def __new__(cls, code: str, status: str, template: str) -> Self:
        member = str.__new__(cls, code)
        member._value_, member.status, member.template = code, Status(status), template
        return member

    def format_detail(self, **fields: object) -> str:
        return self.template.format_map(fields)

    EXCEPTION = auto(), "internal_error", "The crawler failed: {reason}."
    VISIT_STALLED = (
        auto(),
        "internal_error",
        "The visit made no progress for {seconds:g} s, and was cancelled.",
    )
    FILE_DAMAGED = (
        auto(),
        "internal_error",
        "The icon's stored file is missing or damaged. The next visit fetches it.",
    )
    SOCKET_ERROR = auto(), "internal_error", "This machine could not connect: {reason}."
    RESOLVER_UNREACHABLE = auto(), "internal_error", "This machine's resolver is failing: {reason}."
    PROXY_UNUSABLE = auto(), "internal_error", "The proxy {reason}. Check the proxy URL."

    ROBOTS_DISALLOWED = auto(), "robots", "robots.txt disallows {url}"
    CRAWL_DELAY_TOO_LONG = (
        auto(),
        "robots",
        "The robots.txt of {host} asks for {seconds:g} s between requests (Crawl-delay), "
        "past the limit of {limit} s.",
    )

    HTTP_401 = auto(), "blocked", "{url} answered HTTP 401."
    HTTP_403 = auto(), "blocked", "{url} answered HTTP 403."
    HTTP_429 = auto(), "blocked", "{url} answered HTTP 429."
    CHALLENGE = (
        auto(),
        "blocked",
        "{url} answered with a challenge for browsers from {vendor} (HTTP {status}).",
    )
    SIGN_IN_REDIRECT = auto(), "blocked", "{url} leads to a sign-in or consent page on {provider}."
    REQUEST_DROPPED = auto(), "blocked", "A downloader middleware dropped the request."
    INTERCEPTED = (
        auto(),
        "blocked",
        "A portal, a filter or the resolver answered in place of the site, "
        "as it does for names that do not exist.",
    )
    MASS_CHANGE = (
        auto(),
        "blocked",
        "Many hosts changed to one icon at once, "
        "as behind a captive portal, a filter or a parking page.",
    )

    HTTP_4XX = auto(), "http_error", "{url} answered HTTP {http_status}."
    HTTP_5XX = auto(), "http_error", "{url} answered HTTP {http_status}."
    INVALID_RESPONSE = auto(), "http_error", "{server} sent an invalid HTTP response."
    TOO_MANY_REDIRECTS = (
        auto(),
        "http_error",
        "More than {limit} redirects (REDIRECT_MAX_TIMES); probably a loop.",
    )
    REQUEST_LIMIT = auto(), "http_error", "The site reached the limit of {limit} requests."
    RESPONSE_TOO_LARGE = auto(), "http_error", "The {resource} is larger than the limit of {limit}."
    INVALID_URL = auto(), "http_error", "The URL {reason}, so it is not fetched."

    ADDRESS_REFUSED = auto(), "address_refused", "{host} {reason}."

    CERTIFICATE_EXPIRED = auto(), "tls_error", "The certificate of {host} has expired."
    CERTIFICATE_NOT_YET_VALID = auto(), "tls_error", "The certificate of {host} is not yet valid."
    CERTIFICATE_WRONG_HOST = auto(), "tls_error", "The certificate of {host} is for another name."
    CERTIFICATE_UNTRUSTED = (
        auto(),
        "tls_error",
        "The certificate of {host} is not trusted: {reason}.",
    )
    TLS_HANDSHAKE_FAILED = auto(), "tls_error", "TLS with {server} failed: {reason}."

    REQUEST_TIMEOUT = (
        auto(),
        "timeout",
        "{host} did not {action} within {seconds:g} s (DOWNLOAD_TIMEOUT).",
    )
    SITE_TIMEOUT = auto(), "timeout", "The site used up its {seconds:g} s (FAVICON_SITE_TIMEOUT)."
    QUEUE_TIMEOUT = auto(), "timeout", "The wait for {host} is too long: {reason}."
    HOST_UNRESPONSIVE = (
        auto(),
        "timeout",
        "{host} keeps timing out, so requests to it are suspended.",
    )
    NOT_VISITED = auto(), "timeout", "Not visited yet: {reason}."

    CONNECTION_CLOSED = (
        auto(),
        "connect_error",
        "{server} closed the connection before it finished.",
    )
    CONNECTION_FAILED = auto(), "connect_error", "Cannot connect to {server}: {reason}."
    PROXY_CONNECTION_FAILED = auto(), "connect_error", "The proxy did not connect to {server}."

    NOT_TLS = auto(), "tls_error", "{server} does not speak TLS. Try http://."

    DNS_SERVFAIL = auto(), "dns_error", "The resolver failed to look up {host}: {reason}."
    DNS_REFUSED = auto(), "dns_error", "The resolver refused to look up {host}."
    DNS_TIMEOUT = auto(), "dns_error", "The resolver gave no answer for {host} in time."
    DNS_NO_ADDRESS = auto(), "dns_error", "The name {host} has no address."
    DNS_NXDOMAIN = auto(), "dns_error", "The name {host} does not resolve."

    INVALID_SEED = auto(), "invalid_seed", "{reason}"

    NO_ICON_DECLARED = auto(), "no_icon", "The page declares no icon, and no common path has one."
    NO_VALID_ICON = auto(), "no_icon", "No candidate is an icon. {url}: {reason}."
    PAGE_NOT_FOUND = (
        auto(),
        "no_icon",
        "The page answered HTTP {http_status}, and no common path has an icon.",
    )

    # Of a row that an earlier release stored. Such a row keeps its own status and detail.
    UNKNOWN = auto(), "internal_error", ""


def get_http_cause(http_status: int) -> Cause:
    blocked = {401: Cause.HTTP_401, 403: Cause.HTTP_403, 429: Cause.HTTP_429}
    return blocked.get(http_status, Cause.HTTP_5XX if http_status >= 500 else Cause.HTTP_4XX)
