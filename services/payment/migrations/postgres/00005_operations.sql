-- +goose Up
ALTER TABLE payments ADD COLUMN payment_method_type text NOT NULL DEFAULT '';
ALTER TABLE payments ADD COLUMN mandate text NOT NULL DEFAULT '';
ALTER TABLE payments ADD COLUMN capture_method text NOT NULL DEFAULT '';
ALTER TABLE payments ADD COLUMN return_url text NOT NULL DEFAULT '';
ALTER TABLE payments ADD COLUMN phase text NOT NULL DEFAULT '';
ALTER TABLE payments ADD COLUMN waiting_since_ms bigint NOT NULL DEFAULT 0;
-- The number of the payment's last event.
ALTER TABLE payments ADD COLUMN sequence bigint NOT NULL DEFAULT 0;
ALTER TABLE payments ADD COLUMN cancel_requested boolean NOT NULL DEFAULT false;
-- What the shop has asked to capture, and what was taken. On a paid row, an amount_captured of 0 means all.
ALTER TABLE payments ADD COLUMN capture_amount bigint NOT NULL DEFAULT 0;
ALTER TABLE payments ADD COLUMN amount_captured bigint NOT NULL DEFAULT 0;
-- These four are for a provider that charges in one call.
ALTER TABLE payments ADD COLUMN sends bigint NOT NULL DEFAULT 0;
ALTER TABLE payments ADD COLUMN refusals bigint NOT NULL DEFAULT 0;
ALTER TABLE payments ADD COLUMN first_sent_ms bigint NOT NULL DEFAULT 0;
ALTER TABLE payments ADD COLUMN charge_key bigint NOT NULL DEFAULT 0;

CREATE TABLE payment_refunds (
    id              text COLLATE "C" PRIMARY KEY,
    order_id        text COLLATE "C" NOT NULL,
    amount          bigint NOT NULL,
    status          text NOT NULL,
    failure_code    text NOT NULL,
    provider_ref    text NOT NULL,
    requested_ms    bigint NOT NULL,
    changed_ms      bigint NOT NULL,  -- when it got its status
    sends           bigint NOT NULL,
    refusals        bigint NOT NULL,
    first_sent_ms   bigint NOT NULL,
    resolved_by     text NOT NULL,
    resolved_reason text NOT NULL
);
CREATE INDEX payment_refunds_order ON payment_refunds (order_id);
CREATE INDEX payment_refunds_open ON payment_refunds (id) WHERE status IN ('pending', 'unknown');

CREATE TABLE payment_disputes (
    order_id text COLLATE "C" NOT NULL,
    id       text COLLATE "C" NOT NULL,
    status   text NOT NULL,
    PRIMARY KEY (order_id, id)
);

-- The charges that a person has said paid an order, and that bear no order's id.
CREATE TABLE payment_adopted_charges (
    intent_id text COLLATE "C" PRIMARY KEY,
    order_id  text COLLATE "C" NOT NULL
);

-- The payments that the sweep will come back to. They have a table of their own, so that payments needs no second index.
CREATE TABLE payment_watches (
    order_id  text COLLATE "C" PRIMARY KEY,
    due_ms    bigint NOT NULL,
    leased_ms bigint NOT NULL DEFAULT 0,  -- until when a process is at work on it
    lease_id  bigint NOT NULL DEFAULT 0,  -- only its holder can renew or end the lease
    version   bigint NOT NULL DEFAULT 0,  -- rises with each hint, so that a look which began before it does not undo it
    subjects  bigint NOT NULL DEFAULT 0,  -- what the hints were about, as bits
    failures  bigint NOT NULL DEFAULT 0   -- in a row
);
CREATE INDEX payment_watches_due ON payment_watches (due_ms);
CREATE INDEX payment_watches_failing ON payment_watches (failures) WHERE failures > 0;

-- Up to when the account's refunds and disputes have been looked through.
CREATE TABLE payment_scans (
    subject    text PRIMARY KEY,
    scanned_ms bigint NOT NULL
);
INSERT INTO payment_scans SELECT subject, floor(extract(epoch FROM now()) * 1000) FROM (VALUES ('refund'), ('dispute')) AS scans (subject);
