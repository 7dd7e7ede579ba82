-- +goose Up
-- Payment results that could not be decoded yet, with their exact bytes.
CREATE TABLE order_kept_results (
    digest        text COLLATE "C" PRIMARY KEY,  -- of the other three columns
    order_id      text COLLATE "C" NOT NULL,     -- the record's key; empty if it has none
    value         bytea,
    schema_header bytea
);
CREATE INDEX order_kept_results_order ON order_kept_results (order_id);
