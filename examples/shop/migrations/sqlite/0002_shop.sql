-- Money is in cents.
CREATE TABLE products (
    id INTEGER NOT NULL PRIMARY KEY,
    name VARCHAR(40) NOT NULL,
    price INTEGER NOT NULL CHECK (price > 0)
);

CREATE TABLE users (
    id INTEGER PRIMARY KEY,
    name VARCHAR(40) NOT NULL,
    email VARCHAR(254) NOT NULL UNIQUE,
    balance INTEGER NOT NULL CHECK (balance >= 0),
    spent INTEGER NOT NULL
);
CREATE INDEX users_spent ON users (spent);

CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    user_id INTEGER NOT NULL,
    product_id INTEGER NOT NULL,
    quantity INTEGER NOT NULL,
    total INTEGER NOT NULL,
    FOREIGN KEY (user_id) REFERENCES users (id),
    FOREIGN KEY (product_id) REFERENCES products (id)
);
CREATE INDEX orders_user ON orders (user_id);

-- Nothing has cached this table yet. A later migration that changes rows must also renew the
-- table's epoch: see "Writers that go around the library" in docs/adopting.md.
INSERT INTO products VALUES (1, 'Tea', 450), (2, 'Mug', 1200), (3, 'Kettle', 6500);
