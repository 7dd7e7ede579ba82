-- +goose Up
ALTER TABLE orders ADD COLUMN duplicate_of text NOT NULL DEFAULT '';

-- One row: the relay's count of its batches, which Kafka has too. See package outbox.
CREATE TABLE order_outbox_count (
    stamped    bigint PRIMARY KEY,
    confirmed  bigint NOT NULL,
    stamped_ms bigint NOT NULL
);
INSERT INTO order_outbox_count VALUES (0, 0, 0);
