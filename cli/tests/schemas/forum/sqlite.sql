-- A forum as it might be without Rapidash: triggers, counters and cascades.
CREATE TABLE users (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL COLLATE NOCASE UNIQUE,
    post_count INTEGER NOT NULL DEFAULT 0, updated_at DATETIME NOT NULL DEFAULT CURRENT_TIMESTAMP);
CREATE TABLE categories (id INTEGER PRIMARY KEY AUTOINCREMENT, parent_id INTEGER REFERENCES categories ON DELETE SET NULL,
    slug TEXT NOT NULL UNIQUE, topic_count INTEGER NOT NULL DEFAULT 0);
CREATE TABLE topics (id INTEGER PRIMARY KEY AUTOINCREMENT,
    category_id INTEGER NOT NULL REFERENCES categories ON DELETE CASCADE,
    author_id INTEGER REFERENCES users ON DELETE SET NULL, title TEXT NOT NULL,
    post_count INTEGER NOT NULL DEFAULT 0, updated_at DATETIME NOT NULL DEFAULT CURRENT_TIMESTAMP);
CREATE TABLE posts (id INTEGER PRIMARY KEY AUTOINCREMENT, topic_id INTEGER NOT NULL REFERENCES topics ON DELETE CASCADE,
    author_id INTEGER REFERENCES users ON DELETE SET NULL, reply_to_id INTEGER REFERENCES posts ON DELETE SET NULL,
    body TEXT NOT NULL, like_count INTEGER NOT NULL DEFAULT 0, updated_at DATETIME NOT NULL DEFAULT CURRENT_TIMESTAMP);
CREATE TABLE likes (post_id INTEGER NOT NULL REFERENCES posts ON DELETE CASCADE,
    user_id INTEGER NOT NULL REFERENCES users ON DELETE CASCADE, PRIMARY KEY (post_id, user_id)) WITHOUT ROWID;
CREATE TABLE tags (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL COLLATE NOCASE UNIQUE);
CREATE TABLE topic_tags (topic_id INTEGER NOT NULL REFERENCES topics ON DELETE CASCADE,
    tag_id INTEGER NOT NULL REFERENCES tags ON DELETE CASCADE, PRIMARY KEY (topic_id, tag_id));
CREATE TABLE visits (topic_id INTEGER NOT NULL REFERENCES topics ON DELETE CASCADE, week INTEGER NOT NULL,
    views INTEGER NOT NULL, PRIMARY KEY (topic_id, week));

CREATE INDEX categories_parent ON categories (parent_id);
CREATE INDEX topics_category ON topics (category_id);
CREATE INDEX topics_author ON topics (author_id);
CREATE INDEX posts_topic ON posts (topic_id);
CREATE INDEX posts_author ON posts (author_id);
CREATE INDEX posts_reply_to ON posts (reply_to_id);
CREATE INDEX posts_like_count ON posts (like_count);
CREATE INDEX likes_user ON likes (user_id);
CREATE INDEX topic_tags_tag ON topic_tags (tag_id);
CREATE INDEX visits_week ON visits (week);

CREATE TRIGGER users_touch AFTER UPDATE ON users BEGIN
    UPDATE users SET updated_at = strftime('%Y-%m-%d %H:%M:%f') WHERE id = NEW.id;
END;
CREATE TRIGGER topics_touch AFTER UPDATE ON topics BEGIN
    UPDATE topics SET updated_at = strftime('%Y-%m-%d %H:%M:%f') WHERE id = NEW.id;
END;
CREATE TRIGGER posts_touch AFTER UPDATE ON posts BEGIN
    UPDATE posts SET updated_at = strftime('%Y-%m-%d %H:%M:%f') WHERE id = NEW.id;
END;

CREATE TRIGGER topic_added AFTER INSERT ON topics BEGIN
    UPDATE categories SET topic_count = topic_count + 1 WHERE id = NEW.category_id;
END;
CREATE TRIGGER topic_moved AFTER UPDATE OF category_id ON topics BEGIN
    UPDATE categories SET topic_count = topic_count - 1 WHERE id = OLD.category_id;
    UPDATE categories SET topic_count = topic_count + 1 WHERE id = NEW.category_id;
END;
CREATE TRIGGER topic_removed AFTER DELETE ON topics BEGIN
    UPDATE categories SET topic_count = topic_count - 1 WHERE id = OLD.category_id;
END;

CREATE TRIGGER post_added AFTER INSERT ON posts BEGIN
    UPDATE topics SET post_count = post_count + 1 WHERE id = NEW.topic_id;
    UPDATE users SET post_count = post_count + 1 WHERE id = NEW.author_id;
END;
CREATE TRIGGER post_moved AFTER UPDATE OF topic_id ON posts BEGIN
    UPDATE topics SET post_count = post_count - 1 WHERE id = OLD.topic_id;
    UPDATE topics SET post_count = post_count + 1 WHERE id = NEW.topic_id;
END;
CREATE TRIGGER post_removed AFTER DELETE ON posts BEGIN
    UPDATE topics SET post_count = post_count - 1 WHERE id = OLD.topic_id;
    UPDATE users SET post_count = post_count - 1 WHERE id = OLD.author_id;
END;

CREATE TRIGGER like_added AFTER INSERT ON likes BEGIN
    UPDATE posts SET like_count = like_count + 1 WHERE id = NEW.post_id;
END;
CREATE TRIGGER like_removed AFTER DELETE ON likes BEGIN
    UPDATE posts SET like_count = like_count - 1 WHERE id = OLD.post_id;
END;
