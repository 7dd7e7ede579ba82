-- +goose Up
-- Every column has a default, since processes of the first release may still be writing rows. For the same reason
-- join_key is not unique: they would take a violation for a repeated delivery, and drop the letter.
ALTER TABLE dead_letters ADD COLUMN join_key text NOT NULL DEFAULT '';
ALTER TABLE dead_letters ADD COLUMN joined_to bigint NOT NULL DEFAULT 0;
ALTER TABLE dead_letters ADD COLUMN exact_id text NOT NULL DEFAULT '';
ALTER TABLE dead_letters ADD COLUMN look_up_at bigint NOT NULL DEFAULT 0;
ALTER TABLE dead_letters ADD COLUMN cause_changed_at bigint NOT NULL DEFAULT 0;
ALTER TABLE dead_letters ADD COLUMN doubt_changed_at bigint NOT NULL DEFAULT 0;
CREATE INDEX dead_letters_join_key ON dead_letters (join_key, id);
CREATE INDEX dead_letters_joined_to ON dead_letters (joined_to) WHERE joined_to <> 0;

-- A closed letter of an order needs no key: nothing can join it.
CREATE INDEX dead_letters_to_adopt ON dead_letters (id)
    WHERE join_key = '' AND (state = 'open' OR NOT (NOT unrelated AND (amount <> 0 OR ordered_at <> 0)));

ALTER TABLE dead_letter_actions ADD COLUMN outcome text NOT NULL DEFAULT '';
ALTER TABLE dead_letter_actions ADD COLUMN provider_ref text NOT NULL DEFAULT '';

ALTER TABLE dead_letter_jobs ADD COLUMN plan text NOT NULL DEFAULT '';
ALTER TABLE dead_letter_jobs ADD COLUMN shown_at bigint NOT NULL DEFAULT 0;
ALTER TABLE dead_letter_jobs ADD COLUMN not_shown bigint NOT NULL DEFAULT 0;
ALTER TABLE dead_letter_jobs ADD COLUMN idempotency_key text NOT NULL DEFAULT '';
ALTER TABLE dead_letter_jobs ADD COLUMN request_hash text NOT NULL DEFAULT '';
ALTER TABLE dead_letter_jobs ADD COLUMN acknowledged boolean NOT NULL DEFAULT false;

CREATE TABLE dead_letter_dry_runs (
    id          text PRIMARY KEY,
    filter_hash text NOT NULL,
    criteria    text NOT NULL,
    actor       text NOT NULL,
    allow_old   boolean NOT NULL,
    at_most     bigint NOT NULL,
    newest_id   bigint NOT NULL,
    last_id     bigint NOT NULL,
    shown_at    bigint NOT NULL,
    used        boolean NOT NULL
);
