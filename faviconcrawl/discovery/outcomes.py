"""Deriving a row's cause, detail and candidate outcomes from a completed search."""

from faviconcrawl.core import urls
from faviconcrawl.core.causes import Cause, Status
from faviconcrawl.core.rows import BEST, NOT_NEEDED, VALID, CandidateResult, Icon
from faviconcrawl.core.visits import Role
from faviconcrawl.discovery import ranking
from faviconcrawl.discovery.context import Attempt, is_common_path
from faviconcrawl.discovery.failures import FORBIDDEN, TOO_MANY_REQUESTS
from faviconcrawl.discovery.labels import Labels
from faviconcrawl.discovery.search import FailedRequest, IconSearch
from faviconcrawl.http.errors import LIMIT_CAUSES, FetchError

# The fields that a verdict copies from its icon.
_ICON_FIELDS = {*CandidateResult.__struct_fields__} & {*Icon.__struct_fields__} - {"url", "source"}
# After these, the file may still exist. An unreachable declared host, by contrast, has no file.
_INCONCLUSIVE = {
    Status.INTERNAL_ERROR,
    Status.ROBOTS,
    Status.BLOCKED,
    Status.TIMEOUT,
    Status.HTTP_ERROR,
}


def build_candidate_result(attempt: Attempt, labels: Labels, *, is_best: bool) -> CandidateResult:
    candidate, download = attempt
    outcome, fields = download.reason if download else NOT_NEEDED, {}
    if download and download.icon:
        outcome = BEST if is_best else VALID
        fields = {name: getattr(download.icon, name) for name in _ICON_FIELDS}
    elif download and download.rejected_file:
        size, hashes = download.rejected_file
        label = labels.find_label(hashes.md5, hashes.mmh3)
        fields = {"bytes": size, "label": label, **hashes._asdict()}
    url, role = urls.shorten_url(candidate.url), ranking.get_role_name(candidate)
    return CandidateResult(url, candidate.source, outcome, role=role, **fields)


def find_cause(search: IconSearch) -> tuple[Cause | None, str | None]:
    """Return the row's cause, which is None if there is an icon, and its detail."""
    cause: Cause | None = None
    if search.best:
        errors = (item.error for item in _list_significant_failures(search))
        error = search.page.error or next((item for item in errors if item.is_transient), None)
        detail = error.detail if error else None
    elif error := search.page.failure or _find_masking_error(search):
        cause, detail = error.cause, error.detail
    else:
        cause, detail = _diagnose_missing_icon(search)
    sentences = filter(None, [detail, _describe_http_downgrade(search), *search.notes])
    return cause, " ".join(sentences) or None


def list_failed_urls(search: IconSearch) -> list[str]:
    """Return the URLs whose transient failure may mask an icon until another run."""
    errors = [(page.redirect_chain[0], page.error) for page in (*search.failed_pages, search.page)]
    errors += [(item.url, item.error) for item in _list_significant_failures(search)]
    return [url for url, error in errors if error and error.is_transient]


def can_retry_improve(search: IconSearch) -> bool:
    """Return whether a retryable failure may have masked the icon, or a better one."""
    page, best, context = search.page, search.best, search.context
    options, page_tier = context.options, context.plan.page_tier
    # A failure over https is irrelevant once http has returned the page.
    has_page = page.failure is None and (page.status or 0) < 400
    pages = [page] if has_page else [page, *search.failed_pages]
    failures = [
        FailedRequest(item.url, item.error, page_tier, None) for item in pages if item.error
    ]
    for _, error, tier, candidate in (*failures, *search.failures.values()):
        is_relevant = context.is_expected(candidate) or error.http_status == TOO_MANY_REQUESTS
        if not (error.is_retryable and is_relevant):
            continue
        if best is None:
            return True
        if candidate and candidate.role is Role.DARK and "dark" in options.themes:
            if search.dark is None:
                return True
        elif tier is not None and ranking.can_outrank(candidate, tier, best.rank, options.size):
            return True
    return False


def _list_significant_failures(search: IconSearch) -> list[FailedRequest]:
    """Omit most failures of common paths: servers return arbitrary errors for missing files."""
    return [
        item
        for item in search.failures.values()
        if search.context.is_expected(item.candidate)
        or item.error.cause.status is Status.TIMEOUT
        or (item.error.cause.status is Status.BLOCKED and item.error.http_status not in FORBIDDEN)
    ]


def _find_masking_error(search: IconSearch) -> FetchError | None:
    """Return the first error after which the site may still have an icon."""
    page, error = search.page, search.page.partial_failure
    if error and error.cause not in (*LIMIT_CAUSES, Cause.ADDRESS_REFUSED):
        return error
    origin = urls.split_url(page.url).origin
    declared_urls = [item.url for item in (*page.declared.icons, *page.declared.feed_icons)]
    undeclared_urls = {f"{origin}/", f"{origin}/favicon.ico"}.difference(declared_urls)
    for url, error, _, _ in _list_significant_failures(search):
        # Object stores such as S3 return 403 for missing files, so it masks only a declared file.
        is_missing = url in undeclared_urls and error.http_status in FORBIDDEN
        may_exist = error.cause.status in _INCONCLUSIVE or error.cause is Cause.CONNECTION_CLOSED
        if may_exist and not is_missing and error.cause not in LIMIT_CAUSES:
            return error
    return None


def _describe_http_downgrade(search: IconSearch) -> str | None:
    if search.page.status and search.page.url.startswith("http://"):
        for error in (page.failure for page in search.failed_pages if page.failure):
            if error.cause.status is Status.TLS_ERROR and error.cause is not Cause.NOT_TLS:
                return f"{error.detail} The page was fetched over http instead."
    return None


def _diagnose_missing_icon(search: IconSearch) -> tuple[Cause, str]:
    page = search.page
    attempts = [item for item in search.list_attempts() if not is_common_path(item.candidate)]
    requested = [(item, download) for item, download in attempts if download]
    declared = [(item, download) for item, download in requested if item.source != "favicon_ico"]
    rejected = [(item, download) for item, download in requested if download.rejected_file]
    if declared or rejected:
        candidate, download = (declared or rejected)[0]
        url, reason = urls.shorten_url(candidate.url), download.reason.rstrip(".")
        cause = Cause.NO_VALID_ICON
        detail = cause.format_detail(url=url, reason=reason)
    else:
        cause = Cause.PAGE_NOT_FOUND if (page.status or 0) >= 400 else Cause.NO_ICON_DECLARED
        detail = cause.format_detail(http_status=page.status)
    errors = (page.partial_failure, *search.site.documents.failures.values())
    return cause, " ".join([detail, *(error.detail for error in errors if error)])
