-- The same rows for every database. Each table's ids count from 1.
INSERT INTO users (name) VALUES ('Ada'), ('Bob'), ('Cy');
INSERT INTO categories (parent_id, slug) VALUES (NULL, 'rust'), (1, 'async'), (NULL, 'meta');
INSERT INTO topics (category_id, author_id, title) VALUES (1, 1, 'Lifetimes'), (2, 2, 'Pinning'), (3, 2, 'Rules');
INSERT INTO posts (topic_id, author_id, reply_to_id, body) VALUES
    (1, 1, NULL, 'Why?'), (1, 2, 1, 'Because.'), (2, 2, NULL, 'How?'), (3, 3, 3, 'See above.');
INSERT INTO likes VALUES (1, 2), (1, 3), (2, 1), (3, 1), (3, 2), (4, 1);
INSERT INTO tags (name) VALUES ('Help'), ('Solved');
INSERT INTO topic_tags VALUES (1, 1), (1, 2), (2, 1), (3, 2);
INSERT INTO visits VALUES (1, 1, 10), (1, 3, 5), (2, 1, 7), (3, 2, 1);
