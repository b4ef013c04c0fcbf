"""Deriving every site's record from its observation, once the run is complete."""

from msgspec.structs import replace

from faviconcrawl.core.records import Observation, Record, Rules
from faviconcrawl.core.rows import Change
from faviconcrawl.core.version import __version__
from faviconcrawl.runs.health import MANY_FRACTION
from faviconcrawl.runs.reconcile import RunStatistics, reconcile
from faviconcrawl.runs.renditions import add_renditions, refresh_features
from faviconcrawl.storage.database import Payload, RunDatabase
from faviconcrawl.storage.history import RESTORED_SITES
from faviconcrawl.storage.icon_store import IconStore

# A mass change is one of many hosts, but in a long list even an outage of minutes must count.
MIN_MASS_CHANGE_HOSTS, _ALWAYS_MASS_CHANGE_HOSTS = 5, 20

# For most sites `reconcile` returns the observation itself. These statements find them without
# decoding anything, which makes `merge` several times as fast. A test compares the two ways.
SHORTCUTS = (
    """UPDATE main.sites SET change = 'same'
       WHERE change IS NULL AND (icon IS NULL OR NOT has_failed) AND EXISTS (
           SELECT 1 FROM previous.sites p
           WHERE p.site = sites.site AND p.icon IS sites.icon AND p.checked_at NOT NULL)""",
    """UPDATE main.sites SET change = 'new'
       WHERE change IS NULL AND site NOT IN (SELECT site FROM previous.sites)
       AND coalesce(observed_icon, '') NOT IN temp.mass_change_icons""",
)


def derive_records(
    database: RunDatabase, icons: IconStore, rules: Rules, statistics: RunStatistics
) -> None:
    """`statistics` has what is known without the observations."""
    statistics = _complete_statistics(database, statistics)
    for statement in SHORTCUTS:
        database.execute(statement)
    for stored in database.iter_sites("change IS NULL"):
        observation = stored.payload.to_observation()
        previous = load_intact_record(database.load_payload(stored.site), icons)
        record = derive_record(observation, previous, icons, rules, statistics)
        database.save_record(stored.site, observation, record, previous)
    # A reader of changes.jsonl has removed these, so they must appear there again.
    database.execute(
        f"UPDATE main.sites SET change = 'new' WHERE site IN {RESTORED_SITES} AND change = 'same'"
    )
    database.commit()


def derive_record(
    observation: Observation,
    previous: Record | None,
    icons: IconStore,
    rules: Rules,
    statistics: RunStatistics,
) -> Record:
    """Reconcile, and bring an icon that is kept from `previous` up to this run's renditions."""
    record = reconcile(observation, previous, rules, statistics)
    row = record.row
    # Another release may have described and drawn the icon differently.
    is_outdated = previous is not None and previous.state.release != __version__
    should_redraw = is_outdated and row.change is Change.STALE and rules.renditions is not None
    if should_redraw:
        row = refresh_features(row, icons)
    return replace(record, row=add_renditions(row, icons, rules.renditions, redraw=should_redraw))


def update_carried_renditions(
    database: RunDatabase, icons: IconStore, rules: Rules, previous_rules: Rules
) -> None:
    """Give the rows that were carried over the renditions that the others have."""
    # Unless the setting has changed, only a site that was not in the previous list can differ.
    may_differ = "change = 'new'" if rules.renditions == previous_rules.renditions else "1"
    for stored in database.iter_sites(f"NOT is_visited AND icon NOT NULL AND {may_differ}"):
        record = stored.payload.to_record()
        if (row := add_renditions(record.row, icons, rules.renditions)) != record.row:
            observation = stored.payload.to_observation()
            database.save_record(stored.site, observation, replace(record, row=row))


def load_intact_record(payload: Payload | None, icons: IconStore) -> Record | None:
    return icons.drop_damaged_paths(payload.to_record()) if payload else None


def _complete_statistics(database: RunDatabase, statistics: RunStatistics) -> RunStatistics:
    """An earlier mass change counts while rows are stale for it: a partial run sees few sites."""
    database.executescript(
        f"""CREATE TEMP TABLE interceptor_icons (icon TEXT PRIMARY KEY) WITHOUT ROWID;
            CREATE TEMP TABLE compared AS
            SELECT s.host, p.icon AS old, s.observed_icon AS new
            FROM main.sites s CROSS JOIN previous.sites p USING (site)
            WHERE s.change IS NULL AND p.is_own;
            CREATE TEMP TABLE mass_change_icons AS
            SELECT new FROM compared WHERE new != old GROUP BY new
            HAVING min(count(DISTINCT host), count(DISTINCT old)) >= max({MIN_MASS_CHANGE_HOSTS},
                min({_ALWAYS_MASS_CHANGE_HOSTS},
                    {MANY_FRACTION} * (SELECT count(*) FROM compared)))
            UNION SELECT mass_change_icon FROM previous.sites WHERE mass_change_icon NOT NULL"""
    )
    database.add_paths("interceptor_icons", statistics.interceptor_icons)
    abandoned = """SELECT old FROM compared WHERE old IN (SELECT old FROM compared WHERE new != old)
                   GROUP BY old HAVING count(DISTINCT nullif(new, old)) > max(1, count(new) / 2)"""
    return statistics._replace(
        mass_change_icons=frozenset(database.query_paths("SELECT * FROM temp.mass_change_icons")),
        abandoned_icons=frozenset(database.query_paths(abandoned)),
    )
