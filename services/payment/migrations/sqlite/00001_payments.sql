-- +goose Up
CREATE TABLE payments (
    order_id       TEXT PRIMARY KEY,
    customer_id    TEXT NOT NULL,
    amount         INTEGER NOT NULL,
    currency       TEXT NOT NULL,
    payment_method TEXT NOT NULL,
    received_at    TIMESTAMP NOT NULL,
    status         TEXT NOT NULL DEFAULT 'pending',
    intent_id      TEXT NOT NULL DEFAULT '',
    failure_code   TEXT NOT NULL DEFAULT '',
    settled_at     TIMESTAMP,
    settled_topic  TEXT NOT NULL DEFAULT '',
    setbacks       TEXT NOT NULL DEFAULT ''
) WITHOUT ROWID;

CREATE TABLE payment_outbox (
    id         INTEGER PRIMARY KEY,
    topic      TEXT NOT NULL,
    key        BLOB,
    value      BLOB,
    headers    BLOB,
    created_at TIMESTAMP NOT NULL,
    token      TEXT,
    refusal    TEXT
);
CREATE INDEX payment_outbox_refused ON payment_outbox (id) WHERE refusal IS NOT NULL;

-- Every pause and resume. The newest row is in force.
CREATE TABLE payment_pauses (
    id         INTEGER PRIMARY KEY,
    paused     BOOLEAN NOT NULL,
    changed_by TEXT NOT NULL,
    reason     TEXT NOT NULL,
    changed_at TIMESTAMP NOT NULL
);

-- One row: when the provider last answered any instance, in Unix milliseconds.
CREATE TABLE payment_evidence (
    id         INTEGER PRIMARY KEY,
    create_ms  INTEGER NOT NULL,
    confirm_ms INTEGER NOT NULL
);
INSERT INTO payment_evidence VALUES (1, 0, 0);
