"""The visit to one site. It accesses no storage, and returns exactly one result."""

import asyncio
from contextlib import closing

from msgspec.structs import replace

from faviconcrawl.core import urls
from faviconcrawl.core.causes import Cause, Status
from faviconcrawl.core.errors import InputError
from faviconcrawl.core.interception import Interceptor, Probe
from faviconcrawl.core.records import VisitResult
from faviconcrawl.core.rows import Icon, Row, format_timestamp
from faviconcrawl.core.sanitize import sanitize_row, sanitize_state
from faviconcrawl.core.tracebacks import report_exception
from faviconcrawl.core.version import __version__
from faviconcrawl.core.visits import VECTOR_SIZE, CacheEntry, PreviousVisit, VisitState
from faviconcrawl.discovery import interception, outcomes, ranking
from faviconcrawl.discovery.context import Attempt, SearchContext
from faviconcrawl.discovery.decoding import IconDecoder
from faviconcrawl.discovery.fallbacks import FallbackFetcher
from faviconcrawl.discovery.labels import Labels
from faviconcrawl.discovery.search import IconSearch, search_site
from faviconcrawl.discovery.strategies import SearchPlan
from faviconcrawl.http.client import HttpClient
from faviconcrawl.http.session import Session
from faviconcrawl.http.visit_context import VisitContext
from faviconcrawl.seeds.overrides import Overrides

_NO_PREVIOUS_VISIT = PreviousVisit(VisitState(release=__version__), frozenset())


class Visitor:
    """Unless `keep_unselected` is set, a result has only the files that FAVICON_KEEP stores."""

    def __init__(self, client: HttpClient, *, keep_unselected: bool = True) -> None:
        self._client, options = client, client.options
        self._options, self._plan, self._decoder = options, SearchPlan(options), IconDecoder()
        self._overrides, self._labels = Overrides(options.overrides), Labels(options.fingerprints)
        # An unselected icon may still become the dark variant.
        needs_unselected = options.keep == "all" or "dark" in options.themes
        self._keeps_unselected = keep_unselected or needs_unselected

    async def visit_site(
        self, seed: str, visit: VisitContext, previous: PreviousVisit | None = None
    ) -> VisitResult:
        """Visit `seed`. Flow control may cancel it as stalled, or to defer it (see `visit`)."""
        task = visit.task = asyncio.current_task()
        try:
            return await self._visit_seed(seed, visit, previous or _NO_PREVIOUS_VISIT)
        except asyncio.CancelledError:
            if not (task and visit.is_cancelled) or task.uncancel():
                raise
            seconds = self._client.transport.concurrency.idle_timeout
            return _make_failed_result(Cause.VISIT_STALLED, seconds=seconds)
        finally:
            visit.task = None

    async def run_probe(self, probe: Probe) -> Interceptor:
        """Return what answers for a name that cannot exist. No fallback is requested."""

        async def search_target(target: urls.SeedTarget, visit: VisitContext) -> IconSearch:
            with closing(Session.from_target(self._client, visit, target)) as session:
                return await search_site(target, self._build_context(session, _NO_PREVIOUS_VISIT))

        return await interception.run_probe(probe, search_target, self._client.transport)

    def _build_context(self, session: Session, previous: PreviousVisit) -> SearchContext:
        options, labels, keeps_unselected = self._options, self._labels, self._keeps_unselected
        return SearchContext(
            options, self._plan, labels, self._decoder, keeps_unselected, session, previous
        )

    async def _visit_seed(
        self, seed: str, visit: VisitContext, previous: PreviousVisit
    ) -> VisitResult:
        try:
            target = urls.parse_seed(seed)
        except ValueError as error:
            return _make_failed_result(Cause.INVALID_SEED, reason=error)
        if previous.state.release != __version__:
            # Another release may parse the same bytes differently, so its cache is invalid.
            previous = replace(previous, state=VisitState())
        try:
            result = await self._visit_target(target, visit, previous)
            required = {part.sha256 for part in result.row.list_kept_parts(self._options.keep)}
            if required - previous.stored_hashes - result.files.keys():
                # A 304 validated an icon whose file was never stored, or is corrupt.
                previous = replace(previous, state=replace(previous.state, icons={}))
                result = await self._visit_target(target, visit, previous)
        except InputError:  # A middleware set an unusable proxy, which aborts the run.
            raise
        except Exception as error:
            report = report_exception(error)
            result = _make_failed_result(Cause.EXCEPTION, reason=report.summary)
            state = VisitState(abort_cause=report.summary)
            return replace(result, state=state, exceptions=[report])
        return replace(result, row=sanitize_row(result.row), state=sanitize_state(result.state))

    async def _visit_target(
        self, target: urls.SeedTarget, visit: VisitContext, previous: PreviousVisit
    ) -> VisitResult:
        options, labels, keeps_unselected = self._options, self._labels, self._keeps_unselected
        with closing(Session.from_target(self._client, visit, target)) as session:
            context = self._build_context(session, previous)
            search = await search_site(target, context)
            cause, detail = outcomes.find_cause(search)
            own = search.downloads[search.best.candidate.url] if search.best else None
            abort_cause = None if own else _find_abort_cause(search)

            # Precedence: an override, the site's own icon, then a fallback.
            fallbacks, override = FallbackFetcher(target, search), None
            if url_or_data := self._overrides.find_override(target):
                override = await fallbacks.load_icon(url_or_data, "override", is_configured=True)
                if override.icon is None:
                    note = f"The override is not used: {override.reason.rstrip('.')}."
                    override, detail = None, f"{note} {detail or ''}".strip()
            selected = override or own or await fallbacks.fetch_first_icon()
            if selected is None:  # A fallback may have raised an exception.
                abort_cause = _find_abort_cause(search)

        page, is_own = search.page, own is not None and selected is own
        attempts = search.list_attempts() + fallbacks.attempts
        service_urls = [] if selected else fallbacks.list_service_urls(options.fallback_service)
        row = Row(
            url=page.redirect_chain[0],
            final_url=page.url if page.status else None,
            page_status=page.status,
            title=page.title,
            status=cause.status if cause else Status.OK,
            cause=cause,
            detail=detail,
            icon=selected.icon if selected else None,
            dark_icon=search.dark.icon if is_own and search.dark else None,
            candidates=[
                outcomes.build_candidate_result(item, labels, is_best=item.download is selected)
                for item in attempts
            ],
            fallback_url=service_urls[0] if service_urls else None,
            checked_at=format_timestamp(),
        )
        state = VisitState(
            release=__version__,
            tier=search.best.rank.tier if is_own and search.best else None,
            failed_urls=outcomes.list_failed_urls(search) + fallbacks.failed_urls,
            abort_cause=abort_cause,
            addresses=sorted(visit.addresses),
            pages=search.site.documents.pages,
            manifests=search.site.documents.manifests,
            icons={
                candidate.url: CacheEntry(download.validators, download.icon)
                for candidate, download in attempts
                if download and download.icon and download.validators
            },
        )
        files = {
            download.icon.sha256: download.data
            for download in (selected, *(item.download for item in attempts))
            if download and download.icon and download.data
        }
        may_improve = not override and (fallbacks.may_improve or outcomes.can_retry_improve(search))
        others = [item for item in attempts if keeps_unselected and item.download is not selected]
        other_icons = _sort_icons(others, search.site.host)
        return VisitResult(row, state, files, other_icons, may_improve, context.exceptions)


def _make_failed_result(cause: Cause, **fields: object) -> VisitResult:
    row = replace(Row.from_cause(cause, **fields), checked_at=format_timestamp())
    return VisitResult(row, VisitState())


def _find_abort_cause(search: IconSearch) -> str | None:
    if search.context.exceptions:
        return search.context.exceptions[0].summary
    failure = search.page.failure
    return failure.detail if failure and failure.cause is Cause.PROXY_UNUSABLE else None


def _sort_icons(attempts: list[Attempt], host: str) -> list[Icon]:
    """Sort for `Result.top`, where larger is always better and the strategy is irrelevant."""
    icons: dict[ranking.Rank, Icon] = {}  # `index` makes each rank unique.
    for index, (candidate, download) in enumerate(attempts):
        if download and (icon := download.icon):
            tier = ranking.LAST_RESORT_TIER if ranking.is_last_resort(candidate) else 0
            icons[ranking.rank_icon(icon, host, tier, index, VECTOR_SIZE)] = icon
    return [icons[rank] for rank in sorted(icons, reverse=True)]
