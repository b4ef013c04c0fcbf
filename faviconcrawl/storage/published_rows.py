"""A reconciled database's rows as readers get them: one for each entry, with `shared_by`."""

from collections.abc import Iterator

from msgspec.structs import replace

from faviconcrawl.core.rows import Row
from faviconcrawl.storage.database import RunDatabase, apply_change, decode_record, decode_row


def iter_published_rows(
    database: RunDatabase, *, only_unreported: bool = False
) -> Iterator[tuple[Row, str | None]]:
    """Yield each entry's row in list order, and its site if that has a history."""
    database.executescript(
        """CREATE TEMP TABLE IF NOT EXISTS shared (icon TEXT PRIMARY KEY, domain_count INT)
           WITHOUT ROWID;
           DELETE FROM shared;
           INSERT INTO shared SELECT icon, count(DISTINCT domain) AS domain_count FROM main.sites
           WHERE is_own AND unlisted_at IS NULL GROUP BY icon HAVING domain_count > 1"""
    )
    condition = "NOT is_reported OR s.position != e.position" if only_unreported else "1"
    query = f"""SELECT seed, rank, (SELECT site FROM main.history h WHERE h.site = e.site), change,
                       CASE WHEN is_own THEN coalesce(domain_count, 1) END, row, record
                FROM main.entries e CROSS JOIN main.sites s USING (site)
                CROSS JOIN main.payloads USING (id) LEFT JOIN shared ON shared.icon = s.icon
                WHERE {condition} ORDER BY e.position"""
    for seed, rank, site, change, shared_by, encoded_row, record in database.execute(query):
        row = apply_change(decode_record(record).row if record else decode_row(encoded_row), change)
        icon = row.icon and replace(row.icon, shared_by=shared_by)
        yield replace(row, seed=seed, rank=rank, icon=icon), site
