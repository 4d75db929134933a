-- Rapidash keeps here the little state that its processes share: one row named "cluster", and
-- one epoch for each cached table. The application needs SELECT, INSERT and UPDATE on it.
CREATE TABLE IF NOT EXISTS rapidash_control (
    name VARCHAR(255) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin NOT NULL PRIMARY KEY,
    epoch BIGINT NOT NULL,
    state MEDIUMTEXT CHARACTER SET utf8mb4
) ENGINE = InnoDB;
