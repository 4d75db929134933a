CREATE TABLE kinds (id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY, flag BOOLEAN, small TINYINT UNSIGNED,
    medium MEDIUMINT, bits BIT(9), one BIT(1), born YEAR, price DECIMAL(10, 2), ratio FLOAT, body TEXT,
    bytes BLOB, doc JSON, day DATE, hour TIME, moment DATETIME(6), stamp TIMESTAMP NULL, place POINT,
    mood ENUM('so-so', 'so so', 'it''s', 'self', '', '1') NOT NULL, size ENUM('small', 'extra_large'),
    tags SET('a', 'b'), words TEXT,
    INDEX kinds_prefix (body(10)), FULLTEXT INDEX kinds_words (words), INDEX (mood));
INSERT INTO kinds VALUES (18446744073709551614, 1, 255, -5, 300, 1, 2001, 1.50, 0.5, 'text', 'bytes', '{}',
    '2020-01-02', '03:04:05', '2020-01-02 03:04:05.678', '2020-01-02 03:04:05', POINT(1, 2), 'it''s', 'small', 'a,b', '');
CREATE TABLE plain (id INT PRIMARY KEY) ENGINE = MyISAM;
CREATE TRIGGER stamp BEFORE INSERT ON pairs FOR EACH ROW SET NEW.note = 'new';
