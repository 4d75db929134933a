-- Rapidash's triggers record here the keys of the rows that change, until the caches have been told.
-- The application needs SELECT and DELETE on it. Other writers need nothing, and should get nothing.
DO $migration$
DECLARE
    home text := (SELECT relnamespace::regnamespace FROM pg_class WHERE oid = 'rapidash_control'::regclass);
BEGIN
    -- Unlogged, as a crash or a failover invalidates every cached row anyway.
    EXECUTE format('CREATE UNLOGGED TABLE IF NOT EXISTS %s.rapidash_changes (
        writer BIGINT NOT NULL DEFAULT txid_current(),
        id BIGINT GENERATED ALWAYS AS IDENTITY,
        written_ms BIGINT NOT NULL DEFAULT date_part(''epoch'', clock_timestamp()) * 1000,
        header TEXT NOT NULL,
        key_values TEXT NOT NULL,
        PRIMARY KEY (writer, id)
    )', home);

    -- A plan that was made while the log was empty must not scan it once it is full of dead rows.
    EXECUTE format('CREATE OR REPLACE FUNCTION %1$s.rapidash_take_changes() RETURNS SETOF %1$s.rapidash_changes
        LANGUAGE plpgsql SET enable_seqscan = off AS %2$L', home, format('BEGIN
            IF current_setting(''transaction_read_only'') = ''off'' THEN
                RETURN QUERY DELETE FROM %s.rapidash_changes WHERE writer = txid_current() RETURNING *;
            END IF;
        END', home));
END
$migration$;
