CREATE TYPE mood AS ENUM ('so-so', 'so so', 'it''s', 'self', '', '1');
CREATE TABLE kinds (id BIGSERIAL PRIMARY KEY, flag BOOLEAN, small SMALLINT, price NUMERIC(10, 2), ratio REAL,
    body TEXT, bytes BYTEA, chunks BYTEA[], doc JSONB, day DATE, hour TIME, moment TIMESTAMP, stamp TIMESTAMPTZ,
    place POINT, span INTERVAL, mood mood NOT NULL, moods mood[], numbers INT[], uid UUID,
    serial INT GENERATED ALWAYS AS IDENTITY);
INSERT INTO kinds VALUES (1, true, 5, 1.50, 0.5, 'text', 'bytes', '{a}', '{}', '2020-01-02', '03:04:05',
    '2020-01-02 03:04:05.678', '2020-01-02 03:04:05Z', '(1,2)', '1 day', 'it''s', '{self}', '{1}', gen_random_uuid());
CREATE UNIQUE INDEX kinds_partial ON kinds (small) WHERE flag;
CREATE INDEX kinds_expression ON kinds (lower(body));
CREATE INDEX kinds_words ON kinds USING gin (doc);
CREATE INDEX kinds_array ON kinds (numbers);
CREATE UNIQUE INDEX kinds_covering ON kinds (uid) INCLUDE (day);
CREATE TABLE plain (id INT PRIMARY KEY);
ALTER TABLE plain ENABLE ROW LEVEL SECURITY;
CREATE TABLE events (id INT PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE events_early PARTITION OF events FOR VALUES FROM (0) TO (10);
CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
CREATE TRIGGER stamp BEFORE INSERT ON pairs FOR EACH ROW EXECUTE FUNCTION stamp();
