-- +goose Up
ALTER TABLE orders ADD COLUMN payment_method_type TEXT NOT NULL DEFAULT 'card';
ALTER TABLE orders ADD COLUMN mandate TEXT NOT NULL DEFAULT '';
ALTER TABLE orders ADD COLUMN capture_method TEXT NOT NULL DEFAULT 'automatic';
ALTER TABLE orders ADD COLUMN return_url TEXT NOT NULL DEFAULT '';
ALTER TABLE orders ADD COLUMN not_before_ms INTEGER NOT NULL DEFAULT 0;  -- Unix time; 0 if it has none

-- What the shop has asked for since.
ALTER TABLE orders ADD COLUMN cancel_requested BOOLEAN NOT NULL DEFAULT false;
ALTER TABLE orders ADD COLUMN capture_amount INTEGER NOT NULL DEFAULT 0;

-- What the payment service has reported, as of the event with this sequence.
ALTER TABLE orders ADD COLUMN event_sequence INTEGER NOT NULL DEFAULT 0;
ALTER TABLE orders ADD COLUMN phase TEXT NOT NULL DEFAULT '';
ALTER TABLE orders ADD COLUMN amount_captured INTEGER NOT NULL DEFAULT 0;  -- on a paid order, 0 means all
ALTER TABLE orders ADD COLUMN amount_refunded INTEGER NOT NULL DEFAULT 0;
ALTER TABLE orders ADD COLUMN dispute_status TEXT NOT NULL DEFAULT '';
-- Set by a full refund. It stays if that refund fails later, since another order may have the reference by then.
ALTER TABLE orders ADD COLUMN reference_freed BOOLEAN NOT NULL DEFAULT false;

DROP INDEX orders_reference_taken;
CREATE UNIQUE INDEX orders_reference_taken ON orders (reference) WHERE reference <> '' AND status <> 'failed' AND NOT reference_freed AND NOT restored;
CREATE INDEX orders_phase ON orders (phase, id) WHERE phase <> '';
CREATE INDEX orders_scheduled ON orders (not_before_ms) WHERE phase = 'scheduled' AND status = 'pending' AND NOT cancel_requested;

CREATE TABLE order_refunds (
    order_id       TEXT NOT NULL,
    id             TEXT NOT NULL,
    amount         INTEGER NOT NULL,
    partial        BOOLEAN NOT NULL DEFAULT false,  -- its request asked for less than was left
    status         TEXT NOT NULL,
    failure_code   TEXT NOT NULL DEFAULT '',
    provider_ref   TEXT NOT NULL DEFAULT '',
    created_at     TIMESTAMP NOT NULL,
    event_sequence INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (order_id, id)
) WITHOUT ROWID;
