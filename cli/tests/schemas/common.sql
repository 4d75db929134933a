-- Awkward names and keys, for every database. MySQL gets backticks for the double quotes.
CREATE TABLE users (id BIGINT PRIMARY KEY, email VARCHAR(50) NOT NULL UNIQUE, password_hash TEXT,
    plan INT NOT NULL DEFAULT 1, doubled INT GENERATED ALWAYS AS (plan * 2) STORED);
CREATE INDEX users_plan ON users (plan);
CREATE INDEX users_plan_again ON users (plan);
INSERT INTO users (id, email, plan)
    WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200) SELECT i, i, i % 2 FROM n;
CREATE TABLE new_users (id INT PRIMARY KEY);
CREATE TABLE "option" ("type" INT PRIMARY KEY, "self" INT, "crate" INT, "def" INT, "gen" INT, "2fa" INT,
    "userId" INT, user_id INT, "größe" INT, "名前" INT, "_" INT, "value" INT, "row" INT, "query" INT);
CREATE INDEX option_keywords ON "option" ("gen", "self");
INSERT INTO "option" ("type", "self") VALUES (1, 2);
CREATE TABLE "it's ""odd""
pub struct */ \" ("a ""b""
c\" INT PRIMARY KEY, "{x}" INT);
CREATE TABLE pairs (a INT NOT NULL, b INT NOT NULL, note TEXT, PRIMARY KEY (b, a));
CREATE TABLE keyless (line TEXT, "odd
name" DATE);
CREATE TABLE coded (code VARCHAR(8) NOT NULL UNIQUE, label TEXT);
CREATE VIEW paying AS SELECT id, email FROM users WHERE plan > 0;
CREATE TABLE _sqlx_migrations (version BIGINT PRIMARY KEY);
