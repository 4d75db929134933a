-- Rapidash keeps here the little state that its processes share: one row named "cluster", and
-- one epoch for each cached table. The application needs SELECT, INSERT and UPDATE on it.
CREATE TABLE IF NOT EXISTS rapidash_control (
    name TEXT PRIMARY KEY,
    epoch BIGINT NOT NULL,
    state TEXT
);
