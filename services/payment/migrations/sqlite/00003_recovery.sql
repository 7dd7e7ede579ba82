-- +goose Up
ALTER TABLE payments ADD COLUMN key_hash TEXT NOT NULL DEFAULT '';
-- Set by a recovery, if the provider may have an intent that this row does not name.
ALTER TABLE payments ADD COLUMN look_first BOOLEAN NOT NULL DEFAULT false;

-- One row: the relay's count of its batches, which Kafka has too. See package outbox.
CREATE TABLE payment_outbox_count (
    stamped    INTEGER PRIMARY KEY,
    confirmed  INTEGER NOT NULL,
    stamped_ms INTEGER NOT NULL
);
INSERT INTO payment_outbox_count VALUES (0, 0, 0);
