"""The end of a run: deriving its rows, evaluating its health, and publishing or refusing it."""

import time
from collections.abc import Iterable

from msgspec.structs import replace

from faviconcrawl.core.errors import CrawlError, OutageError
from faviconcrawl.core.rows import format_timestamp
from faviconcrawl.reports.summary import Summary
from faviconcrawl.reports.writer import write_reports
from faviconcrawl.runs import counting, derivation, publishing
from faviconcrawl.runs.health import HealthStatus, evaluate_health, summarize_counts
from faviconcrawl.runs.interception import mark_intercepted_sites
from faviconcrawl.runs.run import Run
from faviconcrawl.storage import migrations
from faviconcrawl.storage.history import History
from faviconcrawl.storage.retention import Retention, find_unused_files
from faviconcrawl.storage.state import RunInfo, State

_KEPT_START_TIMES = 3


class RunFinisher:
    """Call its public methods in their order. Feeds get their rows and are stored in between."""

    def __init__(self, run: Run) -> None:
        self._run, self._directory, self._options = run, run.directory, run.options

    def finalize_rows(self, other_warnings: Iterable[str] = ()) -> None:
        """Derive the rows, and evaluate the run. Raises OutageError, after discarding the run."""
        run, database, options = self._run, self._run.database, self._options
        if run.is_published:
            return
        self._derive_rows()
        self._counts = counting.count_run(
            database, options.max_loss, is_same_list=run.has_same_list()
        )
        override_warnings = run.overrides.list_warnings(
            database.iter_listed_sites(), run.info.shard
        )
        self._health = health = evaluate_health(
            self._counts,
            [*override_warnings, *other_warnings],
            self._directory.state.outage,
            run.clock,
            max_loss=options.max_loss,
            allow_outage=options.allow_outage or run.previous is None,  # as in a first merge
        )
        if health.status is HealthStatus.REFUSED:
            self._discard_run()
            raise OutageError(
                f"{health.warnings[0]} The run is refused: the last report stays, and the next "
                "run starts afresh. FAVICON_ALLOW_OUTAGE=true publishes such a run."
            )
        if health.status is HealthStatus.DEGRADED:
            counting.keep_baseline(database)

    def publish_reports(self, traffic: dict[str, int]) -> Summary:
        """Publish the run. Until `finish_run`, the same command only stores its feeds again."""
        run, database, previous = self._run, self._run.database, self._run.previous
        if run.is_published:
            return run.info.summary or {}
        database.define_forgotten_sites(self._is_forgotten)
        self._update_history()
        facts = {
            "traffic": traffic,
            "health": self._health.status.value,
            "hosts": summarize_counts(self._counts),
            "warnings": self._health.warnings,
        }
        previous_summary = previous.summary if previous else None
        reports = write_reports(
            database, run.info, run.icons, self._directory.scratch, facts, previous_summary
        )
        database.add_paths("gallery", reports.gallery_paths)
        retained = self._retain_runs()
        # A partial run has not verified the files of the rows that it carried over.
        verified_at = time.time()
        if run.only:
            verified_at = previous.files_verified_at if previous else 0
        published = replace(
            run.info,
            active_at=format_timestamp(),
            files_verified_at=verified_at,
            report_checksum=reports.checksum,
            summary=reports.summary,
        )
        database.seal_run(published)
        state = replace(
            self._build_next_state(), published=published, retained=retained, unfinished=run.info
        )
        publishing.publish_state(self._directory, state)
        return reports.summary

    def finish_run(self) -> None:
        self._run.icons.close()
        self._directory.set_unfinished(None)
        self._directory.clear_scratch()

    def _derive_rows(self) -> None:
        run, database, rules = self._run, self._run.database, self._run.info.rules
        database.commit()
        if next(database.iter_pending_pages(), None):
            raise CrawlError("Some seeds have no row, so nothing was published.")
        if not run.info.merged_runs:  # Each shard has done it, with what its own probes found.
            mark_intercepted_sites(database, run.info.interceptor)
        derivation.derive_records(database, run.icons, rules, run.get_statistics())
        if run.previous:
            derivation.update_carried_renditions(database, run.icons, rules, run.previous.rules)

    def _discard_run(self) -> None:
        directory, database = self._directory, self._run.database
        written_paths = directory.iter_journal(self._run.journal_offset)
        directory.remove_files(find_unused_files(database, written_paths))
        database.close()
        directory.save_state(self._build_next_state())

    def _build_next_state(self) -> State:
        """Return the state with what a run that has ended leaves behind, published or not."""
        started_at = self._run.info.started_at
        start_times = [start for start in self._run.start_times if start != started_at]
        return replace(
            self._directory.state,
            unfinished=None,
            start_times=[*start_times, started_at][-_KEPT_START_TIMES:],
            outage=self._health.outage,
            was_refused=self._health.status is HealthStatus.REFUSED,
        )

    def _update_history(self) -> None:
        run, history, days = self._run, History(self._run.database), self._options.history_days
        previous_sequence = run.previous.sequence if run.previous else 0
        history.copy_changes(run.clock, days, previous_sequence)
        history.keep_unlisted_sites(run.clock, run.info.rules.stale_days)
        has_past = run.previous or run.database.query_value("SELECT 1 FROM previous.sites")
        history.add_current_changes(run.clock, is_first_run=not has_past)

    def _retain_runs(self) -> list[RunInfo]:
        run = self._run
        must_erase = bool(run.forgotten) or run.has_migrated_source
        is_forgotten = self._is_forgotten if must_erase else None
        retention = Retention(self._directory, run.database, run.previous_path, is_forgotten)
        # Earlier formats could store a password as a site, where no migration recognises it.
        may_have_secrets = run.has_migrated_source and run.info.has_origins_only
        retained = retention.retain_runs(0 if may_have_secrets else self._options.keep_runs - 1)
        if must_erase:
            run.database.erase_deleted_data()
        return retained

    def _is_forgotten(self, site: str) -> bool:
        is_stray_text = self._run.has_migrated_source and migrations.is_stray_text(site)
        return is_stray_text or bool(self._run.forgotten.match(site))
