"""The exception for a failed request, and the groups of causes that callers treat alike."""

from typing import Any

from faviconcrawl.core import urls
from faviconcrawl.core.causes import Cause, Status, get_http_cause

RESOLVER_CAUSES = frozenset({Cause.DNS_SERVFAIL, Cause.DNS_REFUSED, Cause.DNS_TIMEOUT})
# Our own network, resolver or proxy can cause each of these, and so can the site.
NETWORK_CAUSES = RESOLVER_CAUSES | {
    Cause.SOCKET_ERROR,
    Cause.RESOLVER_UNREACHABLE,
    Cause.PROXY_UNUSABLE,
    Cause.REQUEST_TIMEOUT,
    Cause.SITE_TIMEOUT,
    Cause.CONNECTION_CLOSED,
    Cause.CONNECTION_FAILED,
    Cause.PROXY_CONNECTION_FAILED,
}
# The request passed one of our limits, and would do so in every run.
LIMIT_CAUSES = frozenset(
    {Cause.TOO_MANY_REDIRECTS, Cause.REQUEST_LIMIT, Cause.RESPONSE_TOO_LARGE, Cause.INVALID_URL}
)
_RETRYABLE_CAUSES = NETWORK_CAUSES | {Cause.QUEUE_TIMEOUT, Cause.HOST_UNRESPONSIVE}
_RETRYABLE_STATUSES = (408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524)


class FetchError(Exception):
    """A request that gave no usable response.

    `fields` fill the template of `cause`. `note` is a further sentence, such as a remedy.
    """

    is_public: bool | None = None  # of the host, if its name was resolved
    issuer_url: str | None = None  # of the intermediate certificate that the server omitted
    redirects: tuple[str, ...] = ()  # the URLs that led to the one that failed
    was_retried = False  # by c-ares, which does so if it has several servers

    def __init__(
        self, cause: Cause, url: str, http_status: int | None = None, note: str = "", **fields: Any
    ) -> None:
        super().__init__(cause, url, http_status, note)
        self.cause, self.url, self.http_status, self.note = cause, url, http_status, note
        self.fields = fields | {"url": url}

    def __str__(self) -> str:
        return self.detail

    def __repr__(self) -> str:
        return f"FetchError({self.detail!r})"

    @classmethod
    def from_status(cls, http_status: int, url: str, note: str = "") -> FetchError:
        return cls(get_http_cause(http_status), url, http_status, note)

    @property
    def detail(self) -> str:
        url = self.fields["url"]
        parts = urls.split_url(url) if urls.is_http_url(url) else urls.UrlParts("", "", "", "")
        fields = self.fields | {
            "url": urls.shorten_url(url),
            "host": parts.host,
            "server": parts.authority,
            "http_status": self.http_status,
        }
        return f"{self.cause.format_detail(**fields)} {self.note}".rstrip()

    @property
    def is_transient(self) -> bool:
        """Whether the failure may be gone in another run."""
        return self.cause.status is not Status.ROBOTS and self.cause not in LIMIT_CAUSES

    @property
    def is_retryable(self) -> bool:
        """Whether the failure may be gone within minutes, so that a second visit is worthwhile."""
        return self.cause in _RETRYABLE_CAUSES or self.http_status in _RETRYABLE_STATUSES

    def copy(self, url: str | None = None) -> FetchError:
        """Return a copy to store or raise again, optionally as the failure of another `url`.

        It has the same detail, and no traceback, which would keep a visit's memory alive.
        """
        error = FetchError(self.cause, self.url)
        vars(error).update(vars(self), url=url or self.url)
        return error
