-- +goose Up
ALTER TABLE payments ADD COLUMN payment_method_type TEXT NOT NULL DEFAULT '';
ALTER TABLE payments ADD COLUMN mandate TEXT NOT NULL DEFAULT '';
ALTER TABLE payments ADD COLUMN capture_method TEXT NOT NULL DEFAULT '';
ALTER TABLE payments ADD COLUMN return_url TEXT NOT NULL DEFAULT '';
ALTER TABLE payments ADD COLUMN phase TEXT NOT NULL DEFAULT '';
ALTER TABLE payments ADD COLUMN waiting_since_ms INTEGER NOT NULL DEFAULT 0;
-- The number of the payment's last event.
ALTER TABLE payments ADD COLUMN sequence INTEGER NOT NULL DEFAULT 0;
ALTER TABLE payments ADD COLUMN cancel_requested BOOLEAN NOT NULL DEFAULT false;
-- What the shop has asked to capture, and what was taken. On a paid row, an amount_captured of 0 means all.
ALTER TABLE payments ADD COLUMN capture_amount INTEGER NOT NULL DEFAULT 0;
ALTER TABLE payments ADD COLUMN amount_captured INTEGER NOT NULL DEFAULT 0;
-- These four are for a provider that charges in one call.
ALTER TABLE payments ADD COLUMN sends INTEGER NOT NULL DEFAULT 0;
ALTER TABLE payments ADD COLUMN refusals INTEGER NOT NULL DEFAULT 0;
ALTER TABLE payments ADD COLUMN first_sent_ms INTEGER NOT NULL DEFAULT 0;
ALTER TABLE payments ADD COLUMN charge_key INTEGER NOT NULL DEFAULT 0;

CREATE TABLE payment_refunds (
    id              TEXT PRIMARY KEY,
    order_id        TEXT NOT NULL,
    amount          INTEGER NOT NULL,
    status          TEXT NOT NULL,
    failure_code    TEXT NOT NULL,
    provider_ref    TEXT NOT NULL,
    requested_ms    INTEGER NOT NULL,
    changed_ms      INTEGER NOT NULL,  -- when it got its status
    sends           INTEGER NOT NULL,
    refusals        INTEGER NOT NULL,
    first_sent_ms   INTEGER NOT NULL,
    resolved_by     TEXT NOT NULL,
    resolved_reason TEXT NOT NULL
);
CREATE INDEX payment_refunds_order ON payment_refunds (order_id);
CREATE INDEX payment_refunds_open ON payment_refunds (id) WHERE status IN ('pending', 'unknown');

CREATE TABLE payment_disputes (
    order_id TEXT NOT NULL,
    id       TEXT NOT NULL,
    status   TEXT NOT NULL,
    PRIMARY KEY (order_id, id)
);

-- The charges that a person has said paid an order, and that bear no order's id.
CREATE TABLE payment_adopted_charges (
    intent_id TEXT PRIMARY KEY,
    order_id  TEXT NOT NULL
);

-- The payments that the sweep will come back to. They have a table of their own, so that payments needs no second index.
CREATE TABLE payment_watches (
    order_id  TEXT PRIMARY KEY,
    due_ms    INTEGER NOT NULL,
    leased_ms INTEGER NOT NULL DEFAULT 0,  -- until when a process is at work on it
    lease_id  INTEGER NOT NULL DEFAULT 0,  -- only its holder can renew or end the lease
    version   INTEGER NOT NULL DEFAULT 0,  -- rises with each hint, so that a look which began before it does not undo it
    subjects  INTEGER NOT NULL DEFAULT 0,  -- what the hints were about, as bits
    failures  INTEGER NOT NULL DEFAULT 0   -- in a row
);
CREATE INDEX payment_watches_due ON payment_watches (due_ms);
CREATE INDEX payment_watches_failing ON payment_watches (failures) WHERE failures > 0;

-- Up to when the account's refunds and disputes have been looked through.
CREATE TABLE payment_scans (
    subject    TEXT PRIMARY KEY,
    scanned_ms INTEGER NOT NULL
);
INSERT INTO payment_scans SELECT 'refund', unixepoch() * 1000 UNION ALL SELECT 'dispute', unixepoch() * 1000;
