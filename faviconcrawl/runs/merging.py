"""Making one dataset of the shards' parts: their observations are reconciled like a crawl's."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import batched, chain
from typing import Any

from msgspec.structs import replace

from faviconcrawl.core.errors import DeliveryError, InputError
from faviconcrawl.core.options import Options
from faviconcrawl.core.records import Record
from faviconcrawl.core.rows import format_timestamp
from faviconcrawl.core.version import __version__
from faviconcrawl.core.visits import VisitState
from faviconcrawl.runs.finishing import RunFinisher
from faviconcrawl.runs.parts import Part, open_parts
from faviconcrawl.runs.run import Run
from faviconcrawl.seeds.seed_list import SeedList
from faviconcrawl.storage.database import RunDatabase, decode_record, decode_row, read_entries
from faviconcrawl.storage.file_store import convert_storage_errors, get_working_directory
from faviconcrawl.storage.icon_store import RowFile, is_intact_icon, is_intact_png
from faviconcrawl.storage.state import DATABASE_FORMAT

_COPY_BATCH_SIZE = 1024
_MAX_CLOCK_SKEW_SECONDS = 86400


def merge_parts(locations: Sequence[str], output: str, options: Options) -> dict[str, Any]:
    parts = open_parts(locations, options)
    if any(part.directory.root == get_working_directory(output) for part in parts):
        raise InputError(f"The output {output} is one of the parts.")
    first = min((part.info for part in parts), key=lambda info: info.started_at)
    with ExitStack() as stack:
        databases = [stack.enter_context(closing(part)).database_path for part in parts]
        seed_list = SeedList(
            chain.from_iterable(map(read_entries, databases)),
            digest=first.list_digest,
            has_origins_only=first.has_origins_only,
        )
        shard_run = replace(first, merged_runs=[part.info.name for part in parts])
        with closing(Run(output, options, seed_list, shard_run=shard_run)) as run:
            return merge_into_run(run, parts)


def merge_into_run(run: Run, parts: Sequence[Part]) -> dict[str, Any]:
    """Publish `run` from `parts`, and return its summary."""
    traffic, old_parts = Counter[str](), []
    with convert_storage_errors(run.directory.location):
        if not run.is_published:
            run.database.delete_sites("1")  # those of a merge that was interrupted
            if run.previous is None:
                _adopt_past_of_parts(run, parts)
            run.database.enlarge_cache()
            for part in parts:
                if not _merge_part(run, part):
                    old_parts.append(f"{part}{', which was refused' if part.was_refused else ''}")
                traffic.update((part.info.summary or {}).get("traffic", {}))
            run.info.merged_runs = [part.info.name for part in parts]
        warning = f"These parts are not new, and replace no newer row: {'; '.join(old_parts)}."
        finisher = RunFinisher(run)
        finisher.finalize_rows([warning] if old_parts else [])
        summary = finisher.publish_reports(dict(traffic))
        finisher.finish_run()
    return summary


def _merge_part(run: Run, part: Part) -> bool:
    """Return whether the part is new: its shard's last run is published, and was not merged."""
    database = run.database
    with closing(part), database.attach_part(part.database_path):
        last_id, is_unseen = database.get_last_id(), _build_unseen_condition(run)
        query = f"SELECT 1 FROM part.sites s WHERE s.is_visited AND NOT {is_unseen}"
        has_old_visits = database.query_value(query)
        _copy_observations(run, f"s.unlisted_at IS NULL AND {is_unseen}")
        _copy_files(run, part, _iter_redrawn_pngs(run), is_required=False)
        _copy_files(run, part, _iter_missing_files(run, part, last_id), is_required=True)
    run.has_migrated_source |= part.info.database_format < DATABASE_FORMAT
    run.info.interceptor |= part.info.interceptor
    was_merged = any(part.info.name in each.merged_runs for each in run.directory.state.list_runs())
    return not (part.was_refused or was_merged or has_old_visits)


def _build_unseen_condition(run: Run) -> str:
    """Return SQL for whether the part's site `s` has a newer observation than this directory.

    Only visits from two different directories are compared by the clock. A time in the future is
    wrong, so it counts as the older.
    """
    future = format_timestamp(time.time() + _MAX_CLOCK_SKEW_SECONDS)
    # In a first merge, `previous` holds the parts' own records.
    return f"""({int(run.previous is None)} AND s.is_visited OR NOT EXISTS (
        SELECT 1 FROM previous.sites p WHERE p.site = s.site AND CASE
        WHEN p.dataset_id = s.dataset_id AND s.sequence THEN p.sequence >= s.sequence
        WHEN (p.checked_at > '{future}') != (s.checked_at > '{future}')
            THEN s.checked_at > '{future}'
        ELSE coalesce(p.checked_at, '') >= coalesce(s.checked_at, '') END))"""


def _adopt_past_of_parts(run: Run, parts: Sequence[Part]) -> None:
    """In a directory's first merge, the previous run is what the shards had before this one."""
    with closing(RunDatabase.create(run.directory.scratch / "past.sqlite")) as past:

        def add_record(site: str, position: int, record: Record) -> None:
            past.add_observation(site, position, record, is_visited=False)
            past.save_record(site, record, record)

        for part in parts:
            with past.attach_part(part.database_path):
                last_id = past.get_last_id()
                for stored in past.iter_sites("previous NOT NULL", source="part"):
                    add_record(stored.site, stored.position, decode_record(stored.previous or b""))
                for position, site, row in past.execute("SELECT * FROM part.removed").fetchall():
                    add_record(site, position, Record(decode_row(row), VisitState(tier=0)))
                selection = "FROM part.sites s WHERE change != 'new'"
                past.copy_sites("part", selection, unlisted_at="s.unlisted_at")
                # The shard's latest changes are left out, because the merge derives them again.
                past.execute("INSERT INTO history SELECT * FROM part.history WHERE NOT is_latest")
                query = """SELECT paths FROM part.history UNION SELECT paths FROM main.sites
                           WHERE id > ? AND paths NOT IN (SELECT paths FROM part.sites
                           WHERE is_visited AND change = 'same')"""
                paths = past.query_paths(query, last_id)
                _copy_files(run, part, ((path, None) for path in paths), is_required=False)
    run.database.attach_previous(past.path)
    run.start_times = min(parts, key=lambda part: part.info.started_at).start_times


def _copy_observations(run: Run, is_unseen: str) -> None:
    """Copy those that meet the condition `is_unseen`, and carry the part's other sites over."""
    database = run.database
    selection = f"""FROM part.sites s CROSS JOIN part.payloads USING (id)
                    WHERE record IS NULL AND {is_unseen}"""
    database.copy_sites("part", selection, is_visited="s.checked_at NOT NULL", as_records=False)
    for stored in database.iter_sites(f"record NOT NULL AND {is_unseen}", source="part"):
        observation, record = stored.payload.to_observation(), stored.payload.to_record()
        icon, observed_icon = record.row.icon, observation.row.icon
        if icon and observed_icon and icon.sha256 == observed_icon.sha256:
            # The shard may have changed its renditions since the visit.
            observation = replace(observation, row=replace(observation.row, icon=icon))
        is_visited = observation.row.checked_at is not None
        database.add_observation(stored.site, stored.position, observation, is_visited=is_visited)
        if record.miss and database.load_payload(stored.site) is None:
            # No merge saw the site while it had its icon, so only the shard can keep that.
            database.save_record(stored.site, observation, record)
    selection = """FROM part.sites e CROSS JOIN previous.sites s USING (site)
                   WHERE e.unlisted_at IS NULL"""
    database.copy_sites("previous", selection)


def _iter_redrawn_pngs(run: Run) -> Iterator[RowFile]:
    """After an upgrade, the shards have drawn again the PNGs that are here already."""
    if run.previous and (run.previous.summary or {}).get("release") != __version__:
        paths = run.database.query_paths("SELECT paths FROM part.sites WHERE paths LIKE '%png/%'")
        yield from ((path, None) for path in paths if path.startswith("png/"))


def _iter_missing_files(run: Run, part: Part, last_id: int) -> Iterator[RowFile]:
    """Yield the files that the sites after `last_id` name, and that are not intact here."""
    source, verified_at = part.directory.store, part.info.files_verified_at
    link_file = partial(run.icons.link_unmodified_file, source=source, verified_at=verified_at)
    for _, files in run.iter_damaged_sites("id > ?", last_id, restore=link_file):
        yield from files


def _copy_files(run: Run, part: Part, files: Iterable[RowFile], *, is_required: bool) -> None:
    source = part.directory.store
    for batch in map(dict, batched(files, _COPY_BATCH_SIZE, strict=False)):
        for path, data in zip(batch, source.map_files(source.read_file, batch), strict=True):
            icon = batch[path]
            is_intact = data and (is_intact_icon(icon, data) if icon else is_intact_png(data))
            if is_required and not is_intact:
                raise DeliveryError(
                    f"{path} in {part} is missing or damaged. Run that shard again."
                )
            if data:
                run.icons.copy_file(path, data, source)
        run.directory.store.upload_icons()
