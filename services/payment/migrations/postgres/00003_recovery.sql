-- +goose Up
ALTER TABLE payments ADD COLUMN key_hash text NOT NULL DEFAULT '';
-- Set by a recovery, if the provider may have an intent that this row does not name.
ALTER TABLE payments ADD COLUMN look_first boolean NOT NULL DEFAULT false;

-- One row: the relay's count of its batches, which Kafka has too. See package outbox.
CREATE TABLE payment_outbox_count (
    stamped    bigint PRIMARY KEY,
    confirmed  bigint NOT NULL,
    stamped_ms bigint NOT NULL
);
INSERT INTO payment_outbox_count VALUES (0, 0, 0);
