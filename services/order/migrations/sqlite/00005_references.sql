-- +goose Up
ALTER TABLE orders ADD COLUMN reference TEXT NOT NULL DEFAULT '';
ALTER TABLE orders ADD COLUMN provider_customer TEXT NOT NULL DEFAULT '';
ALTER TABLE orders ADD COLUMN metadata TEXT NOT NULL DEFAULT '';
ALTER TABLE orders ADD COLUMN provider_ref TEXT NOT NULL DEFAULT '';
ALTER TABLE orders ADD COLUMN advice_code TEXT NOT NULL DEFAULT '';
-- Set on an order that a recovery has put back. A restore may have let its reference be used twice, and both orders must be kept.
ALTER TABLE orders ADD COLUMN restored BOOLEAN NOT NULL DEFAULT false;

CREATE UNIQUE INDEX orders_reference_taken ON orders (reference) WHERE reference <> '' AND status <> 'failed' AND NOT restored;
CREATE INDEX orders_reference ON orders (reference, id) WHERE reference <> '';
CREATE INDEX orders_completed ON orders (completed_at) WHERE completed_at IS NOT NULL;

-- Events that a consumer of an older release would misread. They move to order_outbox once none is running.
CREATE TABLE order_waiting (
    id         INTEGER PRIMARY KEY,
    topic      TEXT NOT NULL,
    key        BLOB,
    value      BLOB,
    headers    BLOB,
    created_at TIMESTAMP NOT NULL
);
CREATE INDEX order_waiting_key ON order_waiting (key);
