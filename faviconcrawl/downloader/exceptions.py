"""Our failures as the exceptions that Scrapy's users know from middlewares and RETRY_EXCEPTIONS."""

from collections.abc import Iterable

from scrapy import exceptions
from scrapy.utils.misc import load_object

from faviconcrawl.core.causes import Cause
from faviconcrawl.core.errors import InputError
from faviconcrawl.http.errors import RESOLVER_CAUSES, FetchError

# When a middleware raises the exception itself, it stands for the first of its causes.
_CAUSES: dict[type[Exception], tuple[Cause, ...]] = {
    exceptions.CannotResolveHostError: (Cause.DNS_NXDOMAIN, Cause.DNS_NO_ADDRESS, *RESOLVER_CAUSES),
    exceptions.DownloadTimeoutError: (Cause.REQUEST_TIMEOUT, Cause.SITE_TIMEOUT),
    exceptions.DownloadConnectionRefusedError: (
        Cause.CONNECTION_FAILED,
        Cause.PROXY_CONNECTION_FAILED,
    ),
    exceptions.DownloadFailedError: (Cause.CONNECTION_CLOSED,),
    exceptions.IgnoreRequest: (Cause.REQUEST_DROPPED,),
}
_EXCEPTIONS = {cause: exception for exception, causes in _CAUSES.items() for cause in causes}


def to_scrapy_exception(error: FetchError) -> Exception:
    """Raise the result `from error`, where `to_fetch_error` finds that again."""
    return _EXCEPTIONS[error.cause](error.detail) if error.cause in _EXCEPTIONS else error.copy()


def to_fetch_error(error: Exception, url: str, timeout: float) -> FetchError | None:
    """Return None for an exception that is not a download failure, and so is a bug."""
    if isinstance(original := error.__cause__ or error, FetchError):
        return original.copy(url)
    for exception, (cause, *_) in _CAUSES.items():
        if isinstance(error, exception):
            fields = {"action": "answer", "seconds": timeout, "reason": "connection refused"}
            return FetchError(cause, url, None, str(error), **fields)
    return None


def list_retried_causes(names: Iterable[str | type[Exception]]) -> list[Cause]:
    try:
        retried = tuple(load_object(name) for name in names)
        return [cause for cause, exception in _EXCEPTIONS.items() if issubclass(exception, retried)]
    except (ImportError, NameError, TypeError, ValueError) as error:
        raise InputError(f"RETRY_EXCEPTIONS is not valid: {error}.") from None
