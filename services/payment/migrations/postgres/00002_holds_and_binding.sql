-- +goose Up
ALTER TABLE payments
    ADD COLUMN hold      text NOT NULL DEFAULT '',       -- why the payment waits for an operator, if it does
    ADD COLUMN replayed  boolean NOT NULL DEFAULT false,
    ADD COLUMN unrelated text NOT NULL DEFAULT '';       -- intents that a person has said are not this order's, one a line

-- One row: whose ledger this is. The three texts are empty until it is bound.
CREATE TABLE payment_binding (
    id             integer PRIMARY KEY,
    deployment     text NOT NULL,
    account        text NOT NULL,
    witness        text NOT NULL,   -- one of the ledger's intents, which only its account can return
    keyed_since_ms bigint NOT NULL  -- older orders may have an intent that no idempotency key leads to
);
INSERT INTO payment_binding VALUES (1, '', '', '', floor(extract(epoch FROM clock_timestamp()) * 1000));
