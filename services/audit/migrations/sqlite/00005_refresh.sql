-- +goose Up
-- One row: when somebody last asked for the provider to be read. Any instance writes it.
CREATE TABLE audit_refresh (
    id       integer PRIMARY KEY,
    asked_at bigint NOT NULL
);
INSERT INTO audit_refresh VALUES (1, 0);
