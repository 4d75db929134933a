-- A forum as it might be without Rapidash: triggers, counters, cascades and partitions.
CREATE EXTENSION citext;
CREATE TABLE users (id BIGSERIAL PRIMARY KEY, name CITEXT NOT NULL UNIQUE,
    post_count BIGINT NOT NULL DEFAULT 0, updated_at TIMESTAMPTZ NOT NULL DEFAULT now());
CREATE TABLE categories (id BIGSERIAL PRIMARY KEY, parent_id BIGINT REFERENCES categories ON DELETE SET NULL,
    slug TEXT NOT NULL UNIQUE, topic_count BIGINT NOT NULL DEFAULT 0);
CREATE TABLE topics (id BIGSERIAL PRIMARY KEY, category_id BIGINT NOT NULL REFERENCES categories ON DELETE CASCADE,
    author_id BIGINT REFERENCES users ON DELETE SET NULL, title TEXT NOT NULL,
    post_count BIGINT NOT NULL DEFAULT 0, updated_at TIMESTAMPTZ NOT NULL DEFAULT now());
CREATE TABLE posts (id BIGSERIAL PRIMARY KEY, topic_id BIGINT NOT NULL REFERENCES topics ON DELETE CASCADE,
    author_id BIGINT REFERENCES users ON DELETE SET NULL, reply_to_id BIGINT REFERENCES posts ON DELETE SET NULL,
    body TEXT NOT NULL, like_count BIGINT NOT NULL DEFAULT 0, updated_at TIMESTAMPTZ NOT NULL DEFAULT now());
CREATE TABLE likes (post_id BIGINT REFERENCES posts ON DELETE CASCADE,
    user_id BIGINT REFERENCES users ON DELETE CASCADE, PRIMARY KEY (post_id, user_id));
CREATE TABLE tags (id BIGSERIAL PRIMARY KEY, name CITEXT NOT NULL UNIQUE);
CREATE TABLE topic_tags (topic_id BIGINT REFERENCES topics ON DELETE CASCADE,
    tag_id BIGINT REFERENCES tags ON DELETE CASCADE, PRIMARY KEY (topic_id, tag_id));
CREATE TABLE visits (topic_id BIGINT REFERENCES topics ON DELETE CASCADE, week BIGINT, views BIGINT NOT NULL,
    PRIMARY KEY (topic_id, week)) PARTITION BY RANGE (week);
CREATE TABLE visits_early PARTITION OF visits FOR VALUES FROM (MINVALUE) TO (3);
CREATE TABLE visits_late PARTITION OF visits DEFAULT;

CREATE INDEX ON categories (parent_id);
CREATE INDEX ON topics (category_id);
CREATE INDEX ON topics (author_id);
CREATE INDEX ON posts (topic_id);
CREATE INDEX ON posts (author_id);
CREATE INDEX ON posts (reply_to_id);
CREATE INDEX ON posts (like_count);
CREATE INDEX ON likes (user_id);
CREATE INDEX ON topic_tags (tag_id);
CREATE INDEX ON visits (week);

CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.updated_at := clock_timestamp();
    RETURN NEW;
END $$;
CREATE TRIGGER touch BEFORE UPDATE ON users FOR EACH ROW EXECUTE FUNCTION touch();
CREATE TRIGGER touch BEFORE UPDATE ON topics FOR EACH ROW EXECUTE FUNCTION touch();
CREATE TRIGGER touch BEFORE UPDATE ON posts FOR EACH ROW EXECUTE FUNCTION touch();

CREATE FUNCTION count_topics() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE categories SET topic_count = topic_count - 1 WHERE id = OLD.category_id;
    UPDATE categories SET topic_count = topic_count + 1 WHERE id = NEW.category_id;
    RETURN NULL;
END $$;
CREATE TRIGGER counted AFTER INSERT OR DELETE OR UPDATE OF category_id ON topics
    FOR EACH ROW EXECUTE FUNCTION count_topics();

CREATE FUNCTION count_posts() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE topics SET post_count = post_count - 1 WHERE id = OLD.topic_id;
    UPDATE users SET post_count = post_count - 1 WHERE id = OLD.author_id;
    UPDATE topics SET post_count = post_count + 1 WHERE id = NEW.topic_id;
    UPDATE users SET post_count = post_count + 1 WHERE id = NEW.author_id;
    RETURN NULL;
END $$;
CREATE TRIGGER counted AFTER INSERT OR DELETE OR UPDATE OF topic_id ON posts
    FOR EACH ROW EXECUTE FUNCTION count_posts();

CREATE FUNCTION count_likes() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE posts SET like_count = like_count - 1 WHERE id = OLD.post_id;
    UPDATE posts SET like_count = like_count + 1 WHERE id = NEW.post_id;
    RETURN NULL;
END $$;
-- It writes at COMMIT, after all of the transaction's own statements.
CREATE CONSTRAINT TRIGGER counted AFTER INSERT OR DELETE OR UPDATE ON likes INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION count_likes();
