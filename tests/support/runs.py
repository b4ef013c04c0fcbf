"""Simulate runs on a real directory with synthetic visits, without network or subprocess."""

import hashlib
from contextlib import closing

from faviconcrawl.core.causes import Cause, Status
from faviconcrawl.core.interception import Interceptor
from faviconcrawl.core.options import Options
from faviconcrawl.core.records import Observation, Rules, VisitResult
from faviconcrawl.core.rows import CandidateResult, Icon, Row, format_timestamp
from faviconcrawl.core.run_clock import RunClock
from faviconcrawl.core.visits import VisitState
from faviconcrawl.runs.finishing import RunFinisher
from faviconcrawl.runs.observations import store_observation
from faviconcrawl.runs.pending import PendingSites
from faviconcrawl.runs.reconcile import RunStatistics, reconcile
from faviconcrawl.runs.run import Run
from faviconcrawl.seeds.seed_list import SeedList
from faviconcrawl.storage.icon_store import get_icon_path


def sha(content):
    return hashlib.sha256(content.encode()).hexdigest()


def visit(content=None, *, status=None, url="/i.png", source="icon", side=128, **more):
    """Build a VisitResult whose icon file contains `content`, or one without an icon.

    `others` lists more candidates as (url, source, outcome). `failed` lists transiently failed URLs.
    """
    icon, files = None, {}
    verdicts = [CandidateResult(*other) for other in more.get("others", ())]
    if content:
        image_fields = {"format": "png", "width": side, "height": side, "sha256": sha(content)}
        icon = Icon(
            url=url,
            source=source,
            bytes=len(content),
            md5="",
            mmh3=0,
            fetched_at=format_timestamp(),
            **image_fields,
        )
        verdicts.append(CandidateResult(url, source, "best", **image_fields))
        files = {icon.sha256: content.encode()}
    status = Status(status or ("ok" if content else "no_icon"))
    row = Row(
        url=f"https://{more.get('seed', 'a.test').split('://')[-1]}/",
        page_status=200 if status in (Status.OK, Status.NO_ICON) else None,
        title=more.get("title"),
        status=status,
        cause=next((cause for cause in Cause if cause.status is status), None),
        detail=more.get("detail"),
        icon=icon,
        candidates=verdicts,
        checked_at=format_timestamp(),
    )
    tier = 0 if content and source not in ("override", "letter", "google") else None
    failed_urls, addresses = list(more.get("failed", ())), list(more.get("addresses", ()))
    return VisitResult(
        row, VisitState(tier=tier, failed_urls=failed_urls, addresses=addresses), files
    )


PORTAL_VISIT = {"content": "portal", "title": "Wi-Fi", "addresses": ["10.0.0.1"], "url": "/p.png"}
PORTAL = Interceptor(frozenset(["10.0.0.1"]), frozenset(["200 wi-fi"]), frozenset([sha("portal")]))


def derive_record(result, previous, options, start_times=()):
    """Return the record that a visit's result gives, with the paths that storing it would add."""
    observation = Observation(result.row.with_paths("best", get_icon_path), result.state)
    clock = RunClock.from_start_times(format_timestamp(), start_times)
    return reconcile(observation, previous, Rules.from_options(options), RunStatistics(clock))


def simulate_run(
    directory, sites, *, shard=None, only=None, stop_after=None, interceptor=None, **options
):
    """`sites` maps each seed to the arguments of `visit`. Returns the seeds that were visited.

    `interceptor` is what the run's probes find.
    """
    options, visited = Options.parse(options), []
    seed_list = SeedList.from_source(sites, shard=shard, only=only)
    with closing(Run(str(directory), options, seed_list)) as run:
        if interceptor and not run.is_published:
            run.add_interceptor(interceptor)
        for entry in reversed(list(filter(None, PendingSites(run, options).iter_entries()))):
            if len(visited) == stop_after:
                return visited
            visited.append(seed := entry[1])
            observation = store_observation(visit(**sites[seed], seed=seed), run.icons, options)
            run.add_observation(entry, observation, preview=False)
        finisher = RunFinisher(run)
        finisher.finalize_rows()
        finisher.publish_reports({})
        finisher.finish_run()
    return visited


class Clock:
    """A fake `time.time`."""

    def __init__(self, now):
        self.now = now

    def __call__(self):
        return self.now

    def advance_days(self, days):
        self.now += days * 86400
