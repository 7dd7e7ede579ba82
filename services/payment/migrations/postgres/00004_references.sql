-- +goose Up
ALTER TABLE payments ADD COLUMN reference text NOT NULL DEFAULT '';
ALTER TABLE payments ADD COLUMN provider_customer text NOT NULL DEFAULT '';
ALTER TABLE payments ADD COLUMN metadata text NOT NULL DEFAULT '';
ALTER TABLE payments ADD COLUMN advice_code text NOT NULL DEFAULT '';

-- The one order that may be charged for each reference. Another takes its place only once it has failed.
CREATE TABLE payment_references (
    reference text COLLATE "C" PRIMARY KEY,
    order_id  text COLLATE "C" NOT NULL
);
