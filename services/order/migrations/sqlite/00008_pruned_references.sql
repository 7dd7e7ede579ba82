-- +goose Up
-- The references of the paid orders that have been pruned. They stay taken.
CREATE TABLE order_pruned_references (
    reference text PRIMARY KEY,
    order_id  text NOT NULL
);
