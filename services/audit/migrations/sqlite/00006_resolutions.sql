-- +goose Up
-- audit_findings holds the open findings. The new columns have defaults, since an earlier release may still write
-- rows. The amounts of stored findings come from their orders, which the writer judges again when it starts.
ALTER TABLE audit_findings ADD COLUMN amount bigint NOT NULL DEFAULT 0;
-- The amount, negated. With every column of the ranking ascending, a page starts by one comparison in an index.
ALTER TABLE audit_findings ADD COLUMN ranking bigint NOT NULL DEFAULT 0;
ALTER TABLE audit_findings ADD COLUMN currency text NOT NULL DEFAULT '';
ALTER TABLE audit_findings ADD COLUMN charge_count bigint NOT NULL DEFAULT 0;
ALTER TABLE audit_findings ADD COLUMN charges text NOT NULL DEFAULT 'null';  -- JSON
ALTER TABLE audit_findings ADD COLUMN extent bigint NOT NULL DEFAULT 0;
ALTER TABLE audit_findings ADD COLUMN about_extra boolean NOT NULL DEFAULT false;
-- The part of the amount that counts in the report's sums.
ALTER TABLE audit_findings ADD COLUMN share bigint NOT NULL DEFAULT 0;
CREATE INDEX audit_findings_worst ON audit_findings (ranking, order_id, kind, stage);
CREATE INDEX audit_findings_worst_of_kind ON audit_findings (kind, ranking, order_id, stage);

-- Every finding that was ever resolved. It is never pruned.
CREATE TABLE audit_resolved (
    order_id       text NOT NULL,
    kind           text NOT NULL,
    stage          text NOT NULL,
    detail         text NOT NULL,
    found_at       bigint NOT NULL,
    reference      text NOT NULL,
    other_order_id text NOT NULL,
    amount         bigint NOT NULL,
    ranking        bigint NOT NULL,
    currency       text NOT NULL,
    charge_count   bigint NOT NULL,
    charges        text NOT NULL,  -- JSON
    extent         bigint NOT NULL,
    about_extra    boolean NOT NULL,
    resolutions    text NOT NULL,  -- JSON, oldest first
    reopened       boolean NOT NULL,
    PRIMARY KEY (order_id, kind, stage)
);
CREATE INDEX audit_resolved_worst ON audit_resolved (ranking, order_id, kind, stage);
CREATE INDEX audit_resolved_worst_of_kind ON audit_resolved (kind, ranking, order_id, stage);
CREATE INDEX audit_resolved_reopened ON audit_resolved (order_id) WHERE reopened;

-- One row. Whoever changes those two tables raises the version first.
CREATE TABLE audit_findings_version (
    id      integer PRIMARY KEY,
    version bigint NOT NULL
);
INSERT INTO audit_findings_version VALUES (1, 1);

CREATE TABLE audit_activity (
    id       integer PRIMARY KEY,
    acted_at bigint NOT NULL,
    action   text NOT NULL,
    actor    text NOT NULL,
    reason   text NOT NULL,
    order_id text NOT NULL DEFAULT '',
    target   text NOT NULL DEFAULT '',
    amount   bigint NOT NULL DEFAULT 0,
    currency text NOT NULL DEFAULT '',
    count    bigint NOT NULL DEFAULT 0,
    outcome  text NOT NULL DEFAULT ''
);

-- The queue of the orders whose dead letter is watched.
ALTER TABLE audit_orders ADD COLUMN ask_letters_at bigint;
CREATE INDEX audit_orders_ask_letters ON audit_orders (ask_letters_at, id) WHERE ask_letters_at IS NOT NULL;
