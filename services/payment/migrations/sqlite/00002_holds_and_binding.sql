-- +goose Up
-- hold says why the payment waits for an operator, if it does.
ALTER TABLE payments ADD COLUMN hold TEXT NOT NULL DEFAULT '';
ALTER TABLE payments ADD COLUMN replayed BOOLEAN NOT NULL DEFAULT false;
-- unrelated lists the intents that a person has said are not this order's, one a line.
ALTER TABLE payments ADD COLUMN unrelated TEXT NOT NULL DEFAULT '';

-- One row: whose ledger this is. The three texts are empty until it is bound.
CREATE TABLE payment_binding (
    id              INTEGER PRIMARY KEY,
    deployment      TEXT NOT NULL,
    account         TEXT NOT NULL,
    witness         TEXT NOT NULL,     -- one of the ledger's intents, which only its account can return
    ledger_since_ms INTEGER NOT NULL,  -- just before the ledger was made, so no older intent is its own
    keyed_since_ms  INTEGER NOT NULL   -- older orders may have an intent that no idempotency key leads to
);
INSERT INTO payment_binding
SELECT 1, '', '', '', unixepoch(min(tstamp)) * 1000 - 1, CAST(unixepoch('subsec') * 1000 AS INTEGER) FROM payment_schema_version;
