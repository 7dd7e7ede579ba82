-- +goose Up
ALTER TABLE orders ADD COLUMN duplicate_of TEXT NOT NULL DEFAULT '';

-- One row: the relay's count of its batches, which Kafka has too. See package outbox.
CREATE TABLE order_outbox_count (
    stamped    INTEGER PRIMARY KEY,
    confirmed  INTEGER NOT NULL,
    stamped_ms INTEGER NOT NULL
);
INSERT INTO order_outbox_count VALUES (0, 0, 0);
