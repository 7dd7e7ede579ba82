-- +goose Up
-- The later of the order's created_at and not_before, in Unix milliseconds. A prune keeps the row until that is old too.
ALTER TABLE payments ADD COLUMN due_ms bigint NOT NULL DEFAULT 0;
