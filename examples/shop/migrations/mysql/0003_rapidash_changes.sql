-- Rapidash's triggers record here the keys of the rows that change, until the caches have been told.
-- The application needs SELECT and DELETE on it. Other writers need nothing, and should get nothing.
-- It has no AUTO_INCREMENT, whose lock could make writers wait for each other.
CREATE TABLE IF NOT EXISTS rapidash_changes (
    writer BIGINT NOT NULL,
    id BIGINT NOT NULL,
    written_ms BIGINT NOT NULL,
    header TEXT CHARACTER SET ascii NOT NULL,
    key_values LONGTEXT CHARACTER SET ascii NOT NULL,
    PRIMARY KEY (writer, id)
) ENGINE = InnoDB STATS_PERSISTENT = 0;

-- This row must stay. MariaDB takes an insert into an empty table for a bulk load if a session has
-- turned its checks off, and a failed statement then undoes the writer's whole transaction.
INSERT IGNORE INTO rapidash_changes VALUES (-1, 0, 0, '', '');
