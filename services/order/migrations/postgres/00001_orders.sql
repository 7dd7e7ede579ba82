-- +goose Up
CREATE TABLE orders (
    id              text COLLATE "C" PRIMARY KEY,  -- UUIDv7: also the index by time
    idempotency_key text COLLATE "C" NOT NULL UNIQUE,
    customer_id     text COLLATE "C" NOT NULL,
    amount          bigint NOT NULL,
    currency        text NOT NULL,
    payment_method  text NOT NULL,
    status          text NOT NULL DEFAULT 'pending',
    failure_code    text NOT NULL DEFAULT '',
    created_at      timestamptz NOT NULL,
    completed_at    timestamptz
) WITH (
    -- Every order leaves a dead entry in orders_pending, however large the table is.
    autovacuum_vacuum_scale_factor = 0.02,
    vacuum_index_cleanup = on
);
-- Most orders are paid, so a page of those comes quickly from the primary key.
CREATE INDEX orders_pending ON orders (id) WHERE status = 'pending';
CREATE INDEX orders_failed ON orders (id) WHERE status = 'failed';
CREATE INDEX orders_customer ON orders (customer_id, id);

-- One row, kept in step with orders, so that counting them reads none.
CREATE TABLE order_totals (
    paid   bigint NOT NULL,
    failed bigint NOT NULL
);
INSERT INTO order_totals VALUES (0, 0);

CREATE TABLE order_outbox (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    topic      text NOT NULL,
    key        bytea,
    value      bytea,
    headers    bytea,
    created_at timestamptz NOT NULL,
    token      text,
    refusal    text
) WITH (
    fillfactor = 45,
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 5000,
    autovacuum_vacuum_cost_delay = 0,
    vacuum_index_cleanup = on,
    vacuum_truncate = false
);
CREATE INDEX order_outbox_refused ON order_outbox (id) WHERE refusal IS NOT NULL;
