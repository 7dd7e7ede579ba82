-- +goose Up
-- The first order that was seen to be paid or charged for each reference. It outlasts that order's row.
CREATE TABLE audit_references (
    reference text PRIMARY KEY,
    order_id  text NOT NULL
) WITHOUT ROWID;

ALTER TABLE audit_findings ADD COLUMN reference text NOT NULL DEFAULT '';
ALTER TABLE audit_findings ADD COLUMN other_order_id text NOT NULL DEFAULT '';
