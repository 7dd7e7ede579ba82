-- +goose Up
-- Under a publication, PostgreSQL refuses to update or delete from a table that has neither a
-- primary key nor this. Unlike a new key, it reads no row, however many there are.
ALTER TABLE audit_findings REPLICA IDENTITY FULL;
ALTER TABLE audit_checkpoint REPLICA IDENTITY FULL;
