CREATE TABLE kinds (id INTEGER PRIMARY KEY AUTOINCREMENT, flag BOOLEAN, small SMALLINT, price NUMERIC(10, 2),
    ratio REAL, body TEXT, bytes BLOB, doc JSON, day DATE, hour TIME, moment DATETIME, uid UUID, place POLYGON, loose, "" INT);
INSERT INTO kinds VALUES (1, 1, 5, 1.50, 0.5, 'text', x'00', '{}', '2020-01-02', '03:04:05',
    '2020-01-02 03:04:05.678', randomblob(16), '(1,2)', x'01', 1);
CREATE UNIQUE INDEX kinds_partial ON kinds (small) WHERE flag;
CREATE INDEX kinds_expression ON kinds (lower(body));
CREATE INDEX kinds_twice ON kinds (day, day);
CREATE TABLE plain (id INTEGER PRIMARY KEY) WITHOUT ROWID;
CREATE VIRTUAL TABLE words USING fts5 (body);
CREATE TRIGGER stamp AFTER INSERT ON pairs BEGIN UPDATE pairs SET note = 'new' WHERE rowid = NEW.rowid; END;
