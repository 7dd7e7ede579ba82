-- +goose Up
ALTER TABLE orders ADD COLUMN payment_method_type text NOT NULL DEFAULT 'card';
ALTER TABLE orders ADD COLUMN mandate text NOT NULL DEFAULT '';
ALTER TABLE orders ADD COLUMN capture_method text NOT NULL DEFAULT 'automatic';
ALTER TABLE orders ADD COLUMN return_url text NOT NULL DEFAULT '';
ALTER TABLE orders ADD COLUMN not_before_ms bigint NOT NULL DEFAULT 0;  -- Unix time; 0 if it has none

-- What the shop has asked for since.
ALTER TABLE orders ADD COLUMN cancel_requested boolean NOT NULL DEFAULT false;
ALTER TABLE orders ADD COLUMN capture_amount bigint NOT NULL DEFAULT 0;

-- What the payment service has reported, as of the event with this sequence.
ALTER TABLE orders ADD COLUMN event_sequence bigint NOT NULL DEFAULT 0;
ALTER TABLE orders ADD COLUMN phase text NOT NULL DEFAULT '';
ALTER TABLE orders ADD COLUMN amount_captured bigint NOT NULL DEFAULT 0;  -- on a paid order, 0 means all
ALTER TABLE orders ADD COLUMN amount_refunded bigint NOT NULL DEFAULT 0;
ALTER TABLE orders ADD COLUMN dispute_status text NOT NULL DEFAULT '';
-- Set by a full refund. It stays if that refund fails later, since another order may have the reference by then.
ALTER TABLE orders ADD COLUMN reference_freed boolean NOT NULL DEFAULT false;

DROP INDEX orders_reference_taken;
CREATE UNIQUE INDEX orders_reference_taken ON orders (reference) WHERE reference <> '' AND status <> 'failed' AND NOT reference_freed AND NOT restored;
CREATE INDEX orders_phase ON orders (phase, id) WHERE phase <> '';
CREATE INDEX orders_scheduled ON orders (not_before_ms) WHERE phase = 'scheduled' AND status = 'pending' AND NOT cancel_requested;

CREATE TABLE order_refunds (
    order_id       text COLLATE "C" NOT NULL,
    id             text COLLATE "C" NOT NULL,
    amount         bigint NOT NULL,
    partial        boolean NOT NULL DEFAULT false,  -- its request asked for less than was left
    status         text NOT NULL,
    failure_code   text NOT NULL DEFAULT '',
    provider_ref   text NOT NULL DEFAULT '',
    created_at     timestamptz NOT NULL,
    event_sequence bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (order_id, id)
);
