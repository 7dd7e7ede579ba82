-- +goose Up
-- The primary key is the only index, and pages keep room, so that both updates of
-- a payment stay within its page.
CREATE TABLE payments (
    order_id       text COLLATE "C" PRIMARY KEY,
    customer_id    text NOT NULL,
    amount         bigint NOT NULL,
    currency       text NOT NULL,
    payment_method text NOT NULL,
    received_at    timestamptz NOT NULL,
    status         text NOT NULL DEFAULT 'pending',
    intent_id      text NOT NULL DEFAULT '',
    failure_code   text NOT NULL DEFAULT '',
    settled_at     timestamptz,
    settled_topic  text NOT NULL DEFAULT '',
    setbacks       text NOT NULL DEFAULT ''
) WITH (fillfactor = 70);

CREATE TABLE payment_outbox (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    topic      text NOT NULL,
    key        bytea,
    value      bytea,
    headers    bytea,
    created_at timestamptz NOT NULL,
    token      text,
    refusal    text
) WITH (
    fillfactor = 45,
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 5000,
    autovacuum_vacuum_cost_delay = 0,
    vacuum_index_cleanup = on,
    vacuum_truncate = false
);
CREATE INDEX payment_outbox_refused ON payment_outbox (id) WHERE refusal IS NOT NULL;

-- Every pause and resume. The newest row is in force.
CREATE TABLE payment_pauses (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    paused     boolean NOT NULL,
    changed_by text NOT NULL,
    reason     text NOT NULL,
    changed_at timestamptz NOT NULL
);

-- One row: when the provider last answered any instance, in Unix milliseconds.
CREATE TABLE payment_evidence (
    id         integer PRIMARY KEY,
    create_ms  bigint NOT NULL,
    confirm_ms bigint NOT NULL
);
INSERT INTO payment_evidence VALUES (1, 0, 0);
