-- Rapidash keeps here the little state that its processes share: one row named "cluster", and
-- one epoch for each cached table.
CREATE TABLE IF NOT EXISTS rapidash_control (
    name TEXT NOT NULL PRIMARY KEY,
    epoch INTEGER NOT NULL,
    state TEXT
);
