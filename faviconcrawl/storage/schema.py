"""The tables of a run database. Its SQL keeps to SQLite 3.26, and to 999 variables."""

SCHEMA = """
    CREATE TABLE entries (position INTEGER PRIMARY KEY, seed TEXT, rank INT, site TEXT);
    -- What queries need to know about a site, so that they never scan `payloads`.
    CREATE TABLE sites (
        id INTEGER PRIMARY KEY,
        site TEXT UNIQUE,
        position INT,          -- of the site's first entry
        is_visited INT,        -- false if the record was carried over
        is_reported INT,       -- whether this process has given the row to feeds and pipelines
        change TEXT,           -- NULL until reconciled; it overrides the one in `payloads`
        unlisted_at TEXT,      -- set if the site has left the list, and so has no row
        checked_at TEXT,
        dataset_id TEXT,       -- with `sequence`, the run that visited the site
        sequence INT,
        host TEXT,             -- without www.; NULL for an invalid seed
        domain TEXT,
        settings_digest TEXT,
        override_digest TEXT,
        observed_icon TEXT,    -- the SHA-256 of the site's own icon, if the visit found one
        -- The rest describes the record or, until there is one, the observation.
        icon TEXT,
        is_own INT,
        gave_icon INT,
        has_failed INT,
        cause TEXT,
        mass_change_icon TEXT,
        paths TEXT             -- of the files that it needs, separated by spaces
    );
    CREATE TABLE payloads (
        id INTEGER PRIMARY KEY,
        row BLOB,              -- the observation's
        state BLOB,
        record BLOB,           -- NULL if it is the observation, apart from `change`
        previous BLOB          -- in a shard, the record that a stored `record` was derived from
    );
    CREATE TABLE removed (position INT, site TEXT, row BLOB);
    CREATE TABLE history (site TEXT, seed TEXT, stamp TEXT, is_latest INT, paths TEXT, step BLOB);
    CREATE INDEX history_by_site ON history (site);
    CREATE TABLE gallery (path TEXT);
    -- Files that only earlier runs name, with the sequence number of the last of those.
    CREATE TABLE retired (site TEXT, sequence INT, paths TEXT);
    -- Sites that gave their icon in the last healthy run, and not since.
    CREATE TABLE missing (site TEXT PRIMARY KEY) WITHOUT ROWID;
    -- How often resuming has repeated a site's visit.
    CREATE TABLE repeats (site TEXT PRIMARY KEY, repeat_count INT) WITHOUT ROWID;
    CREATE TABLE about (run BLOB);
"""
