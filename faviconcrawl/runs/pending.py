"""Which sites a run still has to visit, and the rows of those that it will not visit."""

from collections.abc import Iterator

from msgspec.structs import replace

from faviconcrawl.core.causes import Cause
from faviconcrawl.core.options import Options
from faviconcrawl.core.records import Observation
from faviconcrawl.core.rows import Change, Row, get_age_seconds
from faviconcrawl.core.visits import VisitState
from faviconcrawl.runs.run import Run
from faviconcrawl.seeds.patterns import SitePatterns
from faviconcrawl.seeds.seed_list import Entry

_SAMPLE_SIZE = 256


class PendingSites:
    """Creating it carries over the sites that a partial run or FAVICON_MAX_AGE skips."""

    def __init__(self, run: Run, options: Options) -> None:
        self._run, self._database, self._options = run, run.database, options
        self._named_seeds = SitePatterns(run.only.seeds if run.only else ())
        if run.is_published:
            return
        create_function = self._database.connection.create_function
        create_function("is_named", 1, lambda site: bool(self._named_seeds.match(site)))
        create_function("is_recent", 1, lambda at: 0 <= get_age_seconds(at) < options.max_age)
        create_function("get_override_digest", 1, run.overrides.get_digest)
        is_current = "unlisted_at IS NULL AND s.override_digest = get_override_digest(site)"
        if only := run.only:
            self._database.enlarge_cache()
            is_selected = f"""{int(only.new)} AND checked_at IS NULL
                OR {int(only.failed)} AND has_failed
                OR {int(bool(only.seeds))} AND is_named(site)"""
            self._carry_over(f"NOT ({is_selected}) AND {is_current}")
        elif options.max_age:
            self._carry_over(
                f"""checked_at NOT NULL AND NOT has_failed AND is_recent(checked_at)
                    AND settings_digest = '{options.settings_digest}' AND {is_current}"""
            )
            self._delete_carried_with_damaged_files()
        self._database.enable_wal()
        self._database.execute("CREATE TEMP TABLE started (site TEXT PRIMARY KEY) WITHOUT ROWID")

    def list_sample_seeds(self) -> list[str]:
        """Return the first seeds to visit and the first of the list, if the run has any visit."""
        pending = [seed for _, seed, _, _ in next(self._database.iter_pending_pages(), [])]
        listed = self._database.execute("SELECT seed FROM main.entries LIMIT ?", (_SAMPLE_SIZE,))
        seeds = pending + [seed for (seed,) in listed.fetchall()]
        # A run that crashed after its last visit has not had its last probe.
        return seeds if pending or (self._run.is_resumed and not self._run.is_published) else []

    def iter_entries(self) -> Iterator[Entry | None]:
        """Yield the first entry of each site to visit, and None after each page of the list."""
        database, only = self._database, self._run.only
        dataset_id = self._run.info.dataset_id if self._options.time_limit else None
        for page in database.iter_pending_pages(oldest_first_in=dataset_id):
            for entry in page:
                site = entry[3]
                cursor = database.execute("INSERT OR IGNORE INTO started VALUES (?)", (site,))
                if not cursor.rowcount:
                    continue
                is_selected = not only or only.new or self._named_seeds.match(site)
                if is_selected or database.load_payload(site):
                    yield entry
                else:
                    self._add_unvisited(entry, "the run was a partial one")
            yield None

    def carry_over_rest(self) -> Iterator[None]:
        """For the time limit. It yields between pages, so that the caller stays responsive."""
        self._carry_over("1")
        self._delete_carried_with_damaged_files()
        for page in self._database.iter_pending_pages():
            for entry in {entry[3]: entry for entry in reversed(page)}.values():
                self._add_unvisited(entry, "the run reached FAVICON_TIME_LIMIT")
            yield None

    def _carry_over(self, condition: str) -> None:
        """Copy the previous record of each listed site that is not stored and meets `condition`."""
        selection = f"""FROM main.entries e CROSS JOIN previous.sites s USING (site)
                        WHERE {condition} ORDER BY e.position"""
        self._database.copy_sites("previous", selection)
        self._database.commit()

    def _delete_carried_with_damaged_files(self) -> None:
        for site, _ in self._run.iter_damaged_sites("NOT is_visited"):
            self._database.delete_sites("site = ?", site)

    def _add_unvisited(self, entry: Entry, reason: str) -> None:
        """A site with a previous record comes here only if one of its files is damaged."""
        position, seed, rank, site = entry
        row = Row.from_cause(Cause.NOT_VISITED, reason=reason)
        if payload := self._database.load_payload(site):
            previous = self._run.icons.drop_damaged_paths(payload.to_record())
            if previous.row.icon is None or previous.row.icon.path:
                observation = self._run.icons.drop_damaged_paths(payload.to_observation())
                self._database.add_observation(site, position, observation, is_visited=False)
                change = Change.STALE if previous.miss else Change.SAME
                row = replace(previous.row, change=change, previous_icon=None)
                self._database.save_record(site, observation, replace(previous, row=row))
                return
            row = replace(Row.from_cause(Cause.FILE_DAMAGED), checked_at=previous.row.checked_at)
        observation = Observation(replace(row, seed=seed, rank=rank), VisitState())
        self._database.add_observation(site, position, observation, is_visited=False)
