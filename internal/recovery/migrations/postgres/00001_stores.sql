-- +goose Up
-- One row for each service. Times are Unix milliseconds, and 0 where there is none.
CREATE TABLE recovery_stores (
    service      text PRIMARY KEY,
    identity     text NOT NULL,                -- of this database; a backup of it has the same
    topics       text NOT NULL DEFAULT '',     -- the ids of the service's topics, as JSON
    claimed_ms   bigint NOT NULL DEFAULT 0,    -- when the service first ran with these tables
    recovered_ms bigint NOT NULL DEFAULT 0     -- when `payonce recover` last finished
);
WITH new AS MATERIALIZED (SELECT replace(CAST(gen_random_uuid() AS text), '-', '') AS identity)
INSERT INTO recovery_stores (service, identity)
SELECT service, identity FROM new, (VALUES ('order'), ('payment')) AS services (service);

-- While this has a row, every service that uses the database stands still.
CREATE TABLE recovery_alarms (
    service   text NOT NULL,
    cause     text NOT NULL,
    detail    text NOT NULL,
    raised_ms bigint NOT NULL,
    since_ms  bigint NOT NULL,  -- for the cause 'recovering': where the lost period begins
    PRIMARY KEY (service, cause)
);
