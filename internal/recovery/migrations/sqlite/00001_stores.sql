-- +goose Up
-- One row for each service. Times are Unix milliseconds, and 0 where there is none.
CREATE TABLE recovery_stores (
    service      TEXT PRIMARY KEY,
    identity     TEXT NOT NULL,                -- of this database; a backup of it has the same
    topics       TEXT NOT NULL DEFAULT '',     -- the ids of the service's topics, as JSON
    claimed_ms   INTEGER NOT NULL DEFAULT 0,   -- when the service first ran with these tables
    recovered_ms INTEGER NOT NULL DEFAULT 0    -- when `payonce recover` last finished
);
WITH new AS MATERIALIZED (SELECT lower(hex(randomblob(16))) AS identity)
INSERT INTO recovery_stores (service, identity)
SELECT service, identity FROM new, (SELECT 'order' AS service UNION ALL SELECT 'payment');

-- While this has a row, every service that uses the database stands still.
CREATE TABLE recovery_alarms (
    service   TEXT NOT NULL,
    cause     TEXT NOT NULL,
    detail    TEXT NOT NULL,
    raised_ms INTEGER NOT NULL,
    since_ms  INTEGER NOT NULL,  -- for the cause 'recovering': where the lost period begins
    PRIMARY KEY (service, cause)
);
