-- +goose Up
-- Orders that were only counted as unjudged are judged again, and so get named.
UPDATE audit_orders SET judge_at = 1, closed_at = NULL WHERE instr(dossier, CAST('unjudged' AS BLOB)) > 0;
