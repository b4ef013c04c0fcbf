"""The sources of candidates, and their order. docs/choosing.md describes each strategy."""

import inspect
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from faviconcrawl.core import urls
from faviconcrawl.core.limits import MAX_CANDIDATES
from faviconcrawl.core.options import LOGO_PATHS, Options, Plugin, get_plugin_name
from faviconcrawl.core.tracebacks import ExceptionReport, report_exception
from faviconcrawl.core.visits import Candidate
from faviconcrawl.discovery.ranking import sort_by_expected_quality, sort_by_preference
from faviconcrawl.discovery.site import Site
from faviconcrawl.http.errors import FetchError

_MAX_GENERATED_CANDIDATES = 20 * MAX_CANDIDATES
_TOUCH_PATHS = ("/apple-touch-icon.png", "/apple-touch-icon-precomposed.png")


@dataclass(frozen=True, eq=False, slots=True)
class Strategy:
    """A source of candidates, with the flags that control how the search uses them."""

    name: str
    find_candidates: Callable[[Site], Any]  # of any kind that `call_plugin` accepts
    # It is the user's, so it may return strings and relative URLs.
    is_custom: bool = False
    # Its candidates are tried in the given order, up to the first icon.
    stops_at_first_icon: bool = False
    # If it directly follows the named strategy, their icons are ranked in one tier.
    shares_tier_with: str | None = None
    # An undeclared touch icon may replace its icon, if that is too small.
    allows_touch_icons: bool = False
    # It sends no request, so its candidates are listed even if none is needed.
    is_eager: bool = False
    # Its URLs are undeclared, so its candidates are listed only once they are requested.
    is_speculative: bool = False
    # Its candidates are last resorts, unless the user lists it before another strategy.
    is_last_resort: bool = False
    # Its icons belong to another page, so FAVICON_KEEP=all does not request them.
    reads_another_page: bool = False

    async def run(
        self, site: Site, notes: list[str], exceptions: list[ExceptionReport]
    ) -> list[Candidate]:
        """Return the candidates. After an exception, return those that preceded it."""
        candidates = []
        try:
            async with aclosing(call_plugin(self.find_candidates, site)) as generator:
                async for item in generator:
                    if candidate := self._resolve_candidate(item, site) if self.is_custom else item:
                        candidates.append(candidate)
                    if len(candidates) >= _MAX_GENERATED_CANDIDATES:
                        break
        except Exception as error:
            notes.append(f"The strategy {self.name} failed: {error!r}.")
            if not isinstance(error, FetchError):
                exceptions.append(report_exception(error))
        if len(candidates) > MAX_CANDIDATES:
            candidates = list(dict.fromkeys(candidates))
        if len(candidates) <= MAX_CANDIDATES:
            return candidates
        notes.append(
            f"Only the {MAX_CANDIDATES} highest-ranked of {len(candidates)} "
            f"candidates from {self.name} were considered (the limit)."
        )
        ranked = sort_by_expected_quality(sort_by_preference(candidates), site.options.size)
        retained = set(ranked[:MAX_CANDIDATES])
        return [candidate for candidate in candidates if candidate in retained]

    def _resolve_candidate(self, item: str | Candidate, site: Site) -> Candidate | None:
        candidate = Candidate(item) if isinstance(item, str) else item
        url = urls.resolve_url(site.url, candidate.url)
        return replace(candidate, url=url, source=candidate.source or self.name) if url else None


async def _read_manifest(site: Site) -> list[Candidate]:
    return await site.documents.fetch_manifest(site.declared.manifest)


async def _read_root_page(site: Site) -> list[Candidate]:
    parts = urls.split_url(site.url)
    root_url = f"{parts.origin}/"
    if parts.path.partition("?")[0] == "/" or root_url in site.fetched_page.redirect_chain:
        return []
    declared = await site.documents.fetch_declarations(root_url)
    return declared.icons + await site.documents.fetch_manifest(declared.manifest)


def _list_favicon_ico(site: Site) -> list[Candidate]:
    return [Candidate(f"{urls.split_url(site.url).origin}/favicon.ico", "favicon_ico")]


def _generate_common_paths(site: Site) -> Iterable[Candidate]:
    for path in site.options.common_paths:
        if url := urls.resolve_url(site.url, path):
            yield Candidate(url, "common_path", last_resort=path in LOGO_PATHS)


_FEED = Strategy("feed", lambda site: site.declared.feed_icons, is_eager=True)
_PAGE = Strategy("page", lambda site: site.declared.icons, is_eager=True, allows_touch_icons=True)
_BUILT_IN_STRATEGIES = {
    strategy.name: strategy
    for strategy in (
        _PAGE,
        Strategy("manifest", _read_manifest, shares_tier_with="page", allows_touch_icons=True),
        Strategy("root_page", _read_root_page, reads_another_page=True),
        Strategy("favicon_ico", _list_favicon_ico, is_speculative=True, allows_touch_icons=True),
        Strategy(
            "common_paths",
            _generate_common_paths,
            is_speculative=True,
            stops_at_first_icon=True,
            allows_touch_icons=True,
        ),
        Strategy(
            "social",
            lambda site: site.declared.social,
            is_eager=True,
            stops_at_first_icon=True,
            is_last_resort=True,
        ),
    )
}


@dataclass(slots=True)
class Tier:
    """Strategies whose icons have equal precedence."""

    strategies: list[Strategy]
    accepts_last_resorts: bool
    touch_paths: list[str]  # requested if this tier's icon is too small


class SearchPlan:
    """The tiers of strategies that `options` specifies, computed once for all visits."""

    def __init__(self, options: Options) -> None:
        self.strategies = order = [_resolve_strategy(plugin) for plugin in options.strategies]
        if _PAGE in order:
            # A feed's own icon precedes those of the site that it links to.
            order.insert(order.index(_PAGE), _FEED)
        common_paths = options.common_paths if "common_paths" in options.strategies else ()
        touch_paths = [path for path in _TOUCH_PATHS if path in common_paths]
        self.tiers: list[Tier] = []
        self.page_tier: int | None = None  # the first tier that has no candidates if the page fails
        for index, strategy in enumerate(order):
            if index and strategy.shares_tier_with == order[index - 1].name:
                self.tiers[-1].strategies.append(strategy)
                continue
            if self.page_tier is None and not strategy.is_speculative and strategy is not _FEED:
                self.page_tier = len(self.tiers)
            subsequent = order[index + 1 :]
            is_promoted = strategy.is_last_resort and bool(subsequent)
            # Listing a strategy before "page" selects its icon, regardless of the size.
            is_replaceable = strategy.allows_touch_icons and _PAGE not in subsequent
            self.tiers.append(Tier([strategy], is_promoted, touch_paths if is_replaceable else []))


def _resolve_strategy(plugin: Plugin) -> Strategy:
    if isinstance(plugin, str):
        return _BUILT_IN_STRATEGIES[plugin]
    return Strategy(get_plugin_name(plugin), plugin, is_custom=True)


async def call_plugin(function: Callable[[Site], Any], site: Site) -> AsyncGenerator[Any]:
    """Yield the results of a sync or async `function`: a generator, an iterable, one or None."""
    result = function(site)
    if inspect.isawaitable(result):
        result = await result
    if isinstance(result, AsyncIterable):
        async for item in result:
            yield item
    elif isinstance(result, Iterable) and not isinstance(result, str | bytes):
        for item in result:
            yield item
    elif result is not None:
        yield result
