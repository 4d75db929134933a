-- Rapidash's triggers record here the keys of the rows that change, until the caches have been told.
CREATE TABLE IF NOT EXISTS rapidash_changes (
    -- An id is never used twice, or a new record could be deleted in place of an old one.
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    written_ms INTEGER NOT NULL DEFAULT (CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)),
    header TEXT NOT NULL,
    key_values TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS rapidash_changes_whole ON rapidash_changes (header) WHERE key_values = '!rows';
