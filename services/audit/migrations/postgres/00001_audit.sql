-- +goose Up
-- Times are Unix milliseconds. Each nullable one is a queue, which holds only
-- the orders that need that work.
CREATE TABLE audit_orders (
    id              text COLLATE "C" PRIMARY KEY,
    dossier         bytea NOT NULL,
    judge_at        bigint,
    ask_orders_at   bigint,
    ask_provider_at bigint,
    uncopied_at     bigint,
    closed_at       bigint
) WITH (autovacuum_vacuum_scale_factor = 0.05, vacuum_index_cleanup = on);
CREATE INDEX audit_orders_judge ON audit_orders (judge_at) WHERE judge_at IS NOT NULL;
CREATE INDEX audit_orders_ask_orders ON audit_orders (ask_orders_at) WHERE ask_orders_at IS NOT NULL;
CREATE INDEX audit_orders_ask_provider ON audit_orders (ask_provider_at) WHERE ask_provider_at IS NOT NULL;
CREATE INDEX audit_orders_uncopied ON audit_orders (uncopied_at) WHERE uncopied_at IS NOT NULL;
CREATE INDEX audit_orders_closed ON audit_orders (closed_at) WHERE closed_at IS NOT NULL;

CREATE TABLE audit_findings (
    order_id text COLLATE "C" NOT NULL,
    kind     text NOT NULL,
    stage    text NOT NULL,
    detail   text NOT NULL,
    found_at bigint NOT NULL
);
CREATE INDEX audit_findings_order ON audit_findings (order_id);
CREATE INDEX audit_findings_kind ON audit_findings (kind, found_at, order_id);

CREATE TABLE audit_buckets (
    start  bigint PRIMARY KEY,
    stages text NOT NULL  -- JSON
);

-- One row: how far each source was read, and the totals up to there.
CREATE TABLE audit_checkpoint (
    state text NOT NULL  -- JSON
);
INSERT INTO audit_checkpoint VALUES ('{}');
