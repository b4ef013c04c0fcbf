"""Turning the observations that match an interceptor into failures."""

from msgspec.structs import replace

from faviconcrawl.core.causes import Cause
from faviconcrawl.core.errors import CrawlError
from faviconcrawl.core.interception import Interceptor
from faviconcrawl.core.records import Observation
from faviconcrawl.core.rows import Row
from faviconcrawl.storage.database import RunDatabase


def mark_intercepted_sites(database: RunDatabase, interceptor: Interceptor) -> None:
    """It covers the whole run, because a probe may find the interceptor after a visit met it."""
    if not interceptor:
        return
    for site, position, payload, _ in database.iter_sites("is_visited AND change IS NULL"):
        if not interceptor.matches_visit(observation := payload.to_observation()):
            continue
        if not database.query_value("SELECT is_reported FROM main.sites WHERE site = ?", site):
            database.delete_sites("site = ?", site)
            failure = _convert_to_failure(observation, interceptor)
            database.add_observation(site, position, failure, is_visited=True)
        elif observation.has_own_icon:
            raise CrawlError(
                "The network began to intercept requests, and feeds or pipelines had rows with "
                "its icon before that was detected, so nothing was published."
            )


def _convert_to_failure(observation: Observation, interceptor: Interceptor) -> Observation:
    """Nothing of the interceptor's page is kept. An override or a fallback is."""
    row = observation.row
    detail = Cause.INTERCEPTED.format_detail()
    if row.page_status is None and row.detail:  # It may name a remedy.
        detail += f" {row.detail}"
    icon = row.icon
    if icon and icon.source != "override" and icon.sha256 in interceptor.icons:
        icon = None
    failure = Row(
        seed=row.seed,
        rank=row.rank,
        url=row.url,
        status=Cause.INTERCEPTED.status,
        cause=Cause.INTERCEPTED,
        detail=detail,
        icon=icon,
        candidates=[item for item in row.candidates if icon and item.source == icon.source],
        fallback_url=row.fallback_url,
        checked_at=row.checked_at,
    )
    state = replace(observation.state, tier=None, addresses=[], pages={}, manifests={}, icons={})
    return Observation(failure, state)
