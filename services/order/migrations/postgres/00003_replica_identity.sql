-- +goose Up
-- Under a publication, PostgreSQL refuses to update a table that has neither a primary key nor this.
ALTER TABLE order_totals REPLICA IDENTITY FULL;
