-- +goose Up
ALTER TABLE payments ADD COLUMN reference TEXT NOT NULL DEFAULT '';
ALTER TABLE payments ADD COLUMN provider_customer TEXT NOT NULL DEFAULT '';
ALTER TABLE payments ADD COLUMN metadata TEXT NOT NULL DEFAULT '';
ALTER TABLE payments ADD COLUMN advice_code TEXT NOT NULL DEFAULT '';

-- The one order that may be charged for each reference. Another takes its place only once it has failed.
CREATE TABLE payment_references (
    reference TEXT PRIMARY KEY,
    order_id  TEXT NOT NULL
);
