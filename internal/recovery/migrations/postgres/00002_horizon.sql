-- +goose Up
-- An order from before this time may have been pruned. See horizon.go.
ALTER TABLE recovery_stores ADD COLUMN pruned_before_ms bigint NOT NULL DEFAULT 0;
