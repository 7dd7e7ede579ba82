-- +goose Up
CREATE TABLE orders (
    id              TEXT PRIMARY KEY,  -- UUIDv7: also the index by time
    idempotency_key TEXT NOT NULL UNIQUE,
    customer_id     TEXT NOT NULL,
    amount          INTEGER NOT NULL,
    currency        TEXT NOT NULL,
    payment_method  TEXT NOT NULL,
    status          TEXT NOT NULL DEFAULT 'pending',
    failure_code    TEXT NOT NULL DEFAULT '',
    created_at      TIMESTAMP NOT NULL,
    completed_at    TIMESTAMP
) WITHOUT ROWID;
-- Most orders are paid, so a page of those comes quickly from the primary key.
CREATE INDEX orders_pending ON orders (id) WHERE status = 'pending';
CREATE INDEX orders_failed ON orders (id) WHERE status = 'failed';
CREATE INDEX orders_customer ON orders (customer_id, id);

-- One row, kept in step with orders, so that counting them reads none.
CREATE TABLE order_totals (
    paid   INTEGER NOT NULL,
    failed INTEGER NOT NULL
);
INSERT INTO order_totals VALUES (0, 0);

CREATE TABLE order_outbox (
    id         INTEGER PRIMARY KEY,
    topic      TEXT NOT NULL,
    key        BLOB,
    value      BLOB,
    headers    BLOB,
    created_at TIMESTAMP NOT NULL,
    token      TEXT,
    refusal    TEXT
);
CREATE INDEX order_outbox_refused ON order_outbox (id) WHERE refusal IS NOT NULL;
