-- A forum as it might be without Rapidash: triggers, counters, cascades and partitions.
CREATE TABLE users (id BIGINT AUTO_INCREMENT PRIMARY KEY,
    name VARCHAR(40) CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci NOT NULL UNIQUE,
    post_count BIGINT NOT NULL DEFAULT 0, updated_at DATETIME(6) NOT NULL DEFAULT NOW(6));
CREATE TABLE categories (id BIGINT AUTO_INCREMENT PRIMARY KEY, parent_id BIGINT,
    slug VARCHAR(40) NOT NULL UNIQUE, topic_count BIGINT NOT NULL DEFAULT 0,
    FOREIGN KEY (parent_id) REFERENCES categories (id) ON DELETE SET NULL);
CREATE TABLE topics (id BIGINT AUTO_INCREMENT PRIMARY KEY, category_id BIGINT NOT NULL, author_id BIGINT,
    title VARCHAR(200) NOT NULL, post_count BIGINT NOT NULL DEFAULT 0, updated_at DATETIME(6) NOT NULL DEFAULT NOW(6),
    FOREIGN KEY (category_id) REFERENCES categories (id) ON DELETE CASCADE,
    FOREIGN KEY (author_id) REFERENCES users (id) ON DELETE SET NULL);
CREATE TABLE posts (id BIGINT AUTO_INCREMENT PRIMARY KEY, topic_id BIGINT NOT NULL, author_id BIGINT,
    reply_to_id BIGINT, body TEXT NOT NULL, like_count BIGINT NOT NULL DEFAULT 0,
    updated_at DATETIME(6) NOT NULL DEFAULT NOW(6), INDEX (like_count),
    FOREIGN KEY (topic_id) REFERENCES topics (id) ON DELETE CASCADE,
    FOREIGN KEY (author_id) REFERENCES users (id) ON DELETE SET NULL,
    FOREIGN KEY (reply_to_id) REFERENCES posts (id) ON DELETE SET NULL);
CREATE TABLE likes (post_id BIGINT, user_id BIGINT, PRIMARY KEY (post_id, user_id),
    FOREIGN KEY (post_id) REFERENCES posts (id) ON DELETE CASCADE,
    FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE CASCADE);
CREATE TABLE tags (id BIGINT AUTO_INCREMENT PRIMARY KEY,
    name VARCHAR(40) CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci NOT NULL UNIQUE);
CREATE TABLE topic_tags (topic_id BIGINT, tag_id BIGINT, PRIMARY KEY (topic_id, tag_id),
    FOREIGN KEY (topic_id) REFERENCES topics (id) ON DELETE CASCADE,
    FOREIGN KEY (tag_id) REFERENCES tags (id) ON DELETE CASCADE);
-- A partitioned table can have no foreign keys.
CREATE TABLE visits (topic_id BIGINT, week BIGINT, views BIGINT NOT NULL, PRIMARY KEY (topic_id, week), INDEX (week))
    PARTITION BY RANGE (week) (PARTITION early VALUES LESS THAN (3), PARTITION late VALUES LESS THAN MAXVALUE);

CREATE TRIGGER users_touch BEFORE UPDATE ON users FOR EACH ROW SET NEW.updated_at = NOW(6);
CREATE TRIGGER topics_touch BEFORE UPDATE ON topics FOR EACH ROW SET NEW.updated_at = NOW(6);
CREATE TRIGGER posts_touch BEFORE UPDATE ON posts FOR EACH ROW SET NEW.updated_at = NOW(6);

CREATE TRIGGER topic_added AFTER INSERT ON topics FOR EACH ROW
    UPDATE categories SET topic_count = topic_count + 1 WHERE id = NEW.category_id;
CREATE TRIGGER topic_moved AFTER UPDATE ON topics FOR EACH ROW IF NEW.category_id <> OLD.category_id THEN
    UPDATE categories SET topic_count = topic_count - 1 WHERE id = OLD.category_id;
    UPDATE categories SET topic_count = topic_count + 1 WHERE id = NEW.category_id;
END IF;
CREATE TRIGGER topic_removed AFTER DELETE ON topics FOR EACH ROW BEGIN
    UPDATE categories SET topic_count = topic_count - 1 WHERE id = OLD.category_id;
    DELETE FROM visits WHERE topic_id = OLD.id;
END;

CREATE TRIGGER post_added AFTER INSERT ON posts FOR EACH ROW BEGIN
    UPDATE topics SET post_count = post_count + 1 WHERE id = NEW.topic_id;
    UPDATE users SET post_count = post_count + 1 WHERE id = NEW.author_id;
END;
CREATE TRIGGER post_moved AFTER UPDATE ON posts FOR EACH ROW IF NEW.topic_id <> OLD.topic_id THEN
    UPDATE topics SET post_count = post_count - 1 WHERE id = OLD.topic_id;
    UPDATE topics SET post_count = post_count + 1 WHERE id = NEW.topic_id;
END IF;
CREATE TRIGGER post_removed AFTER DELETE ON posts FOR EACH ROW BEGIN
    UPDATE topics SET post_count = post_count - 1 WHERE id = OLD.topic_id;
    UPDATE users SET post_count = post_count - 1 WHERE id = OLD.author_id;
END;

CREATE TRIGGER like_added AFTER INSERT ON likes FOR EACH ROW
    UPDATE posts SET like_count = like_count + 1 WHERE id = NEW.post_id;
CREATE TRIGGER like_removed AFTER DELETE ON likes FOR EACH ROW
    UPDATE posts SET like_count = like_count - 1 WHERE id = OLD.post_id;
