-- +goose Up
ALTER TABLE payments
    ADD COLUMN hold      text NOT NULL DEFAULT '',       -- why the payment waits for an operator, if it does
    ADD COLUMN replayed  boolean NOT NULL DEFAULT false,
    ADD COLUMN unrelated text NOT NULL DEFAULT '';       -- intents that a person has said are not this order's, one a line

-- One row: whose ledger this is. The three texts are empty until it is bound.
CREATE TABLE payment_binding (
    id              integer PRIMARY KEY,
    deployment      text NOT NULL,
    account         text NOT NULL,
    witness         text NOT NULL,    -- one of the ledger's intents, which only its account can return
    ledger_since_ms bigint NOT NULL,  -- just before the ledger was made, so no older intent is its own
    keyed_since_ms  bigint NOT NULL   -- older orders may have an intent that no idempotency key leads to
);
INSERT INTO payment_binding
SELECT 1, '', '', '', floor(extract(epoch FROM min(tstamp)::timestamptz)) * 1000 - 1, floor(extract(epoch FROM clock_timestamp()) * 1000)
FROM payment_schema_version;
