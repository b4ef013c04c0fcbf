"""What a run database keeps of earlier runs: the changes, and the sites that left the list."""

from collections.abc import Iterator
from datetime import datetime

from msgspec import json
from msgspec.structs import replace

from faviconcrawl.core.rows import Change, IconChange, Row, format_timestamp
from faviconcrawl.core.run_clock import RunClock
from faviconcrawl.storage.database import RunDatabase, decode_row

# Sites that are in the list again.
RESTORED_SITES = "(SELECT site FROM previous.sites WHERE unlisted_at NOT NULL)"
_decode_change = json.Decoder(IconChange).decode


class History:
    """Copying from the previous run needs `RunDatabase.define_forgotten_sites` first."""

    def __init__(self, database: RunDatabase) -> None:
        self._database, self._execute = database, database.execute

    def add_change(
        self, site: str, seed: str, step: IconChange, stamp: str, *, is_latest: bool
    ) -> None:
        """The change expires by `stamp`, because `step.at` may come from a wrong clock."""
        icon, previous_icon = icons = [
            item and replace(item, data_uri=None, shared_by=None)
            for item in (step.icon, step.previous_icon)
        ]
        paths = " ".join(path for item in icons if item for path in item.list_paths())
        encoded = json.encode(IconChange(step.at, step.change, icon, previous_icon))
        values = (site, seed, stamp, is_latest, paths, encoded)
        self._execute("INSERT INTO main.history VALUES (?, ?, ?, ?, ?, ?)", values)

    def add_removed_row(self, position: int, site: str, row: Row) -> None:
        values = position, site, json.encode(row)
        self._execute("INSERT INTO main.removed VALUES (?, ?, ?)", values)

    def copy_changes(self, clock: RunClock, days: int, previous_sequence: int) -> None:
        """Copy the previous run's changes of the last `days`, and retire the others' files."""
        is_kept = (
            f"stamp > '{_format_cutoff(clock, days)}' AND NOT is_forgotten(site)" if days else "0"
        )
        self._execute(
            f"""INSERT INTO main.history SELECT site, seed, min(stamp, ?), 0, paths, step
                FROM previous.history WHERE {is_kept}""",
            (clock.latest,),
        )
        self._execute(
            f"""INSERT INTO main.retired SELECT site, ?, paths FROM previous.history
                WHERE NOT ({is_kept})""",
            (previous_sequence,),
        )

    def keep_unlisted_sites(self, clock: RunClock, days: int) -> None:
        """Report the sites that have left the list, and keep those with an icon for `days`."""
        database = self._database
        database.executescript(
            """CREATE TEMP TABLE unlisted (site TEXT PRIMARY KEY, position INT) WITHOUT ROWID;
               INSERT INTO unlisted SELECT site, position FROM previous.sites
               WHERE site NOT IN (SELECT site FROM main.sites) AND NOT is_forgotten(site)"""
        )
        sites = "FROM temp.unlisted e CROSS JOIN previous.sites s USING (site)"
        query = f"SELECT site, e.position {sites} WHERE unlisted_at IS NULL"
        for site, position in self._execute(query):
            payload = database.load_payload(site)
            assert payload
            self.add_removed_row(position, site, payload.to_record().row)
        if days:
            stamp = f"min(coalesce(s.unlisted_at, '{clock.latest}'), '{clock.latest}')"
            selection = f"{sites} WHERE icon NOT NULL AND {stamp} > '{_format_cutoff(clock, days)}'"
            database.copy_sites("previous", selection, unlisted_at=stamp)

    def add_current_changes(self, clock: RunClock, *, is_first_run: bool) -> None:
        """On a first run every row is new, which is not a change."""
        query = f"""SELECT site FROM main.sites WHERE checked_at NOT NULL AND unlisted_at IS NULL
                    AND (change IN ('changed', 'lost', ?) OR site IN {RESTORED_SITES})
                    ORDER BY position"""
        for (site,) in self._execute(query, (None if is_first_run else "new",)):
            payload = self._database.load_payload(site, "main")
            assert payload
            row = payload.to_record().row
            change = Change.NEW if row.change is Change.STALE else row.change
            step = IconChange(row.checked_at or "", change, row.icon, row.previous_icon)
            self.add_change(site, row.seed, step, clock.latest, is_latest=True)
        for site, row in self.iter_removed_rows():
            step = IconChange(format_timestamp(), Change.REMOVED, None, row.icon)
            self.add_change(site, row.seed, step, clock.latest, is_latest=True)

    def list_changes(self, site: str | None) -> list[IconChange]:
        """Return the site's changes, oldest first."""
        query = "SELECT step FROM main.history WHERE site = ? ORDER BY rowid"
        steps = self._execute(query, (site,)) if site else ()
        return [_decode_change(step) for (step,) in steps]

    def iter_lines(self) -> Iterator[bytes]:
        """Yield the lines of history.jsonl: each change, with the seed as its first field."""
        query = "SELECT seed, step FROM main.history ORDER BY rowid"
        for seed, step in self._execute(query):
            yield b'{"seed":%b,%b\n' % (json.encode(seed), step[1:])

    def iter_removed_rows(self) -> Iterator[tuple[str, Row]]:
        query = "SELECT site, row FROM main.removed ORDER BY position"
        for site, encoded in self._execute(query):
            row = decode_row(encoded)
            icon = row.icon and replace(row.icon, shared_by=None)
            yield site, replace(row, change=Change.REMOVED, icon=icon, previous_icon=None)


def _format_cutoff(clock: RunClock, days: int) -> str:
    """Return the latest stamp that is `days` old."""
    return format_timestamp(
        max(0, datetime.fromisoformat(clock.earliest).timestamp() - days * 86400)
    )
