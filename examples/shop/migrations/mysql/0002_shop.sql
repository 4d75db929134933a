-- Money is in cents.
CREATE TABLE products (
    id BIGINT NOT NULL PRIMARY KEY,
    name VARCHAR(40) NOT NULL,
    price BIGINT NOT NULL CHECK (price > 0)
) CHARACTER SET utf8mb4;

CREATE TABLE users (
    id BIGINT PRIMARY KEY AUTO_INCREMENT,
    name VARCHAR(40) NOT NULL,
    email VARCHAR(254) NOT NULL UNIQUE,
    balance BIGINT NOT NULL CHECK (balance >= 0),
    spent BIGINT NOT NULL
) CHARACTER SET utf8mb4;
CREATE INDEX users_spent ON users (spent);

CREATE TABLE orders (
    id BIGINT PRIMARY KEY AUTO_INCREMENT,
    user_id BIGINT NOT NULL,
    product_id BIGINT NOT NULL,
    quantity BIGINT NOT NULL,
    total BIGINT NOT NULL,
    FOREIGN KEY (user_id) REFERENCES users (id),
    FOREIGN KEY (product_id) REFERENCES products (id)
) CHARACTER SET utf8mb4;
CREATE INDEX orders_user ON orders (user_id);

-- Nothing has cached this table yet. A later migration that changes rows must also renew the
-- table's epoch: see "Writers that go around the library" in docs/adopting.md.
INSERT INTO products VALUES (1, 'Tea', 450), (2, 'Mug', 1200), (3, 'Kettle', 6500);
