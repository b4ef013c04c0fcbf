"""The search for a site's own best icon. docs/choosing.md states its rules."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from faviconcrawl.core import limits, urls
from faviconcrawl.core.causes import Cause
from faviconcrawl.core.rows import Icon
from faviconcrawl.core.visits import Candidate, Role
from faviconcrawl.discovery import ranking
from faviconcrawl.discovery.context import Attempt, SearchContext, is_common_path
from faviconcrawl.discovery.decoding import IconDownload
from faviconcrawl.discovery.documents import DocumentFetcher, FetchedPage
from faviconcrawl.discovery.failures import TOO_MANY_REQUESTS
from faviconcrawl.discovery.hedging import HedgedRequests
from faviconcrawl.discovery.labels import is_default_icon
from faviconcrawl.discovery.seed_page import fetch_seed_page, is_origin_responding
from faviconcrawl.discovery.sign_in import find_shared_sign_in
from faviconcrawl.discovery.site import Site
from faviconcrawl.discovery.strategies import Strategy, Tier
from faviconcrawl.http.errors import FetchError

_MAX_HEDGED_REQUESTS = 4
# Under a Crawl-delay: the time limit for probing common paths, and the minimum number of probes.
_MAX_PROBE_SECONDS, _MIN_PROBES = 60, 3
_SKIPPED_PATHS_NOTE = "Not every common path was tried, because the site limits the request rate."


class RankedIcon(NamedTuple):
    rank: ranking.Rank
    candidate: Candidate
    icon: Icon


class FailedRequest(NamedTuple):
    url: str
    error: FetchError
    tier: int | None  # None if the request was not made to find the best icon
    candidate: Candidate | None  # None for a manifest or a page


async def search_site(target: urls.SeedTarget, context: SearchContext) -> IconSearch:
    """Fetch the page of `target`, and return the completed search."""
    session, options = context.session, context.options
    documents = DocumentFetcher(session, context.previous.state, keeps_bodies=options.has_plugins)
    page, failed_pages = await fetch_seed_page(target, documents, session)
    sign_in = find_shared_sign_in(page.redirect_chain)
    if sign_in and await _probe_favicon(sign_in.site_url, context):
        page = FetchedPage(page.redirect_chain, sign_in.site_url, failure=sign_in.failure)
    search = IconSearch(context, Site(page, session, documents, options), failed_pages)
    if is_origin_responding(page, session) or page.declared.feed_icons:
        session.set_page_url(page.url)
        feed_site = page.declared.feed_site
        is_deep_link = (urls.SeedTarget((feed_site,)) if feed_site else target).has_path
        await search.run(is_deep_link)
    return search


async def _probe_favicon(url: str, context: SearchContext) -> bool:
    """Return whether the origin of `url` may have its own /favicon.ico.

    A retryable failure counts, or an outage would replace an app's icon with its portal's.
    """
    if "favicon_ico" not in context.options.strategies:
        return False
    parts = urls.split_url(url)
    context.session.set_page_url(url)
    download = await context.download_icon(Candidate(f"{parts.origin}/favicon.ico", "favicon_ico"))
    if icon := download.icon:
        return not is_default_icon(icon.md5, parts.host)
    return bool(download.failure and download.failure.is_retryable)


class IconSearch:
    """One search. After `run`, the public attributes are its results."""

    def __init__(self, context: SearchContext, site: Site, failed_pages: list[FetchedPage]) -> None:
        self.context, self.site, self.page = context, site, site.fetched_page
        self.failed_pages = failed_pages  # the seed's other URLs that were requested
        self.best: RankedIcon | None = None
        self.dark: RankedIcon | None = None
        self.downloads: dict[str, IconDownload] = {}
        self.failures: dict[str, FailedRequest] = {}
        self.notes: list[str] = []
        self._target_size = size = context.options.size
        self._sort_by_quality = partial(ranking.sort_by_expected_quality, target_size=size)
        self._by_strategy: dict[Strategy, list[Candidate]] = {}
        self._indexes: dict[str, int] = {}  # of each URL, in the overall order of preference
        self._reported: dict[str, Candidate] = {}  # those in the row, by URL, in declaration order
        self._requests = HedgedRequests(context.download_icon, context.session)
        self._probe_count = 0
        self._is_rate_limited = False

    def list_attempts(self) -> list[Attempt]:
        """Return the candidates for the row, including those that were not needed."""
        return [Attempt(item, self.downloads.get(url)) for url, item in self._reported.items()]

    async def run(self, is_deep_link: bool) -> None:
        options, plan = self.context.options, self.context.plan
        for strategy in plan.strategies:
            if strategy.is_eager:
                await self._collect_candidates(strategy, None)

        async with self._requests:
            best = None
            for index, tier in enumerate(plan.tiers):
                best = await self._search_tier(tier, index, best)
                if best and best.rank.is_acceptable:
                    # An app under a path has its own icon. The root's belongs to another app.
                    if not is_deep_link:
                        best = await self._select_icon(self._list_touch_icons(tier), index, best)
                    break
            if not (best and best.rank.is_own):
                last_resorts, index = self._list_last_resorts(), ranking.LAST_RESORT_TIER
                best = await self._select_icon(last_resorts, index, best, accepts_any_size=True)
            self.best = best
            if best and "dark" in options.themes:
                self.dark = await self._find_dark_variant(best)
            if options.keep == "all":
                await self._download_remaining()

        if self.context.session.budget.is_exhausted:
            self.notes.append(Cause.REQUEST_LIMIT.format_detail(limit=limits.MAX_REQUESTS))

    async def _search_tier(
        self, tier: Tier, index: int, best: RankedIcon | None
    ) -> RankedIcon | None:
        """Defer a strategy's small candidates until the other strategies of `tier` have run."""
        candidates: list[Candidate] = []
        for strategy in tier.strategies:
            if candidates:
                large = (item for item in candidates if (item.size or 0) >= self._target_size)
                best = await self._select_icon(self._sort_by_quality(large), index, best)
                if best and best.rank.is_sufficient(self._target_size):
                    return best
            candidates += [
                candidate
                for candidate in await self._collect_candidates(strategy, index)
                if tier.accepts_last_resorts or not ranking.is_last_resort(candidate)
            ]
        if tier.strategies[0].stops_at_first_icon:
            return await self._select_icon(candidates, index, best, accepts_any_size=True)
        return await self._select_icon(self._sort_by_quality(candidates), index, best)

    def _list_touch_icons(self, tier: Tier) -> list[Candidate]:
        origin = urls.split_url(self.site.url).origin
        return [Candidate(origin + path, "common_path") for path in tier.touch_paths]

    def _list_last_resorts(self) -> list[Candidate]:
        """Order: full-colour variants, masks, logos at common paths, then preview images."""

        def get_sort_key(item: Candidate) -> tuple[bool, bool, bool]:
            return item.role is Role.SOCIAL, is_common_path(item), item.role is Role.MASK

        candidates = filter(ranking.is_last_resort, self._list_collected())
        return sorted(self._sort_by_quality(candidates), key=get_sort_key)

    async def _find_dark_variant(self, best: RankedIcon) -> RankedIcon | None:
        """Return the site's own icon for dark themes, if it declares one."""
        if best.candidate.role is Role.DARK:
            return best
        candidates = self._sort_by_quality(self._list_collected())
        dark = await self._select_icon(item for item in candidates if item.role is Role.DARK)
        if dark is None and best.candidate.role is Role.LIGHT:
            # In a dark theme a browser skips that link, and uses one without `media`.
            links = (c for c in candidates if c.role is Role.ORDINARY and c.source == "icon")
            if "dark" not in best.icon.legible_on and (dark := await self._select_icon(links)):
                dark = dark if "dark" in dark.icon.legible_on else None
        is_variant = dark and dark.rank.is_acceptable and dark.icon.sha256 != best.icon.sha256
        return dark if is_variant else None

    async def _download_remaining(self) -> None:
        for strategy in self.context.plan.strategies:
            if not strategy.reads_another_page:
                await self._collect_candidates(strategy, None)
        queue = self._list_collected()
        while queue:
            await self._download_icon(queue.pop(0), queue, None)

    async def _select_icon(
        self,
        candidates: Iterable[Candidate],
        tier: int = 0,
        best: RankedIcon | None = None,
        *,
        accepts_any_size: bool = False,
    ) -> RankedIcon | None:
        """Download `candidates` in order until an icon is sufficient, and return the best."""
        queue, host, size = list(candidates), self.site.host, self._target_size
        while queue and not (best and best.rank.is_sufficient(0 if accepts_any_size else size)):
            candidate = queue.pop(0)
            if not self._should_request(candidate, tier, best):
                continue
            if icon := await self._download_icon(candidate, queue, tier):
                index = self._indexes.setdefault(candidate.url, len(self._indexes))
                rank = ranking.rank_icon(icon, host, tier, index, size)
                ranked_icon = RankedIcon(rank, candidate, icon)
                best = self._keep_better(best, ranked_icon) if best else ranked_icon
        return best

    def _keep_better(self, old: RankedIcon, new: RankedIcon) -> RankedIcon:
        """Return the icon with the higher rank, and release the other's data if it is unused."""
        better, worse = (new, old) if new.rank > old.rank else (old, new)
        url = worse.candidate.url
        if not self.context.keeps_unselected and url != better.candidate.url:
            self.downloads[url] = replace(self.downloads[url], data=None)
        return better

    def _should_request(self, candidate: Candidate, tier: int, best: RankedIcon | None) -> bool:
        """If the site limits the request rate, trust declared sizes and probe fewer paths."""
        if candidate.url in self.downloads:
            return True
        if not is_common_path(candidate):
            if best is None or ranking.can_outrank(candidate, tier, best.rank, self._target_size):
                return True
            return not self._get_crawl_delay(candidate)
        self._probe_count += 1
        probe_seconds = self._probe_count * self._get_crawl_delay(candidate)
        is_too_slow = self._probe_count > _MIN_PROBES and probe_seconds > _MAX_PROBE_SECONDS
        if not (is_too_slow or self._is_rate_limited) or self.context.is_expected(candidate):
            return True
        if best is None and _SKIPPED_PATHS_NOTE not in self.notes:
            self.notes.append(_SKIPPED_PATHS_NOTE)
        return False

    async def _download_icon(
        self, candidate: Candidate, queue: list[Candidate], tier: int | None
    ) -> Icon | None:
        """Download `candidate` once. If it is slow, hedge with the next candidates in `queue`."""

        def list_next() -> list[Candidate]:
            queued = (item for item in queue if item.url not in self.downloads)
            undelayed = [item for item in queued if not self._get_crawl_delay(item)]
            return undelayed[:_MAX_HEDGED_REQUESTS]

        url = candidate.url
        if url not in self.downloads:
            self._reported[url] = candidate  # A URL may be declared in several roles.
            download = await self._requests.fetch_result(candidate, list_next if queue else None)
            self.downloads[url] = download
            if error := download.failure:
                self.failures[url] = FailedRequest(url, error, tier, candidate)
                if is_common_path(candidate) and error.http_status == TOO_MANY_REQUESTS:
                    self._is_rate_limited = True
        return self.downloads[url].icon

    async def _collect_candidates(self, strategy: Strategy, tier: int | None) -> list[Candidate]:
        """Run `strategy` once, and return its candidates in order of preference."""
        if strategy not in self._by_strategy:
            candidates = await strategy.run(self.site, self.notes, self.context.exceptions)
            self._by_strategy[strategy] = ranking.sort_by_preference(candidates)
            for candidate in self._by_strategy[strategy]:
                self._indexes.setdefault(candidate.url, len(self._indexes))
            for candidate in [] if strategy.is_speculative else candidates:
                self._reported.setdefault(candidate.url, candidate)
            for url, error in self.site.documents.failures.items():
                self.failures.setdefault(url, FailedRequest(url, error, tier, None))
        return self._by_strategy[strategy]

    def _list_collected(self) -> list[Candidate]:
        return [item for candidates in self._by_strategy.values() for item in candidates]

    def _get_crawl_delay(self, candidate: Candidate) -> float:
        url = candidate.url
        return self.context.session.get_crawl_delay(url) if urls.is_http_url(url) else 0
