-- +goose Up
-- Times are Unix milliseconds, and 0 where there is none.
CREATE TABLE dead_letters (
    id              integer PRIMARY KEY,
    fingerprint     text NOT NULL UNIQUE,
    state           text NOT NULL,
    order_id        text NOT NULL,
    cause           text NOT NULL,
    error           text NOT NULL,
    amount          bigint NOT NULL,
    currency        text NOT NULL,
    in_doubt        boolean NOT NULL,
    unrelated       boolean NOT NULL,
    payment         text NOT NULL DEFAULT '',
    attempts        bigint NOT NULL,
    replays         bigint NOT NULL,
    kafka_partition bigint NOT NULL,
    kafka_offset    bigint NOT NULL,
    size            bigint NOT NULL,
    ordered_at      bigint NOT NULL,
    dead_at         bigint NOT NULL,
    closed_at       bigint NOT NULL DEFAULT 0,
    claim           text NOT NULL DEFAULT '',
    claimed_until   bigint NOT NULL DEFAULT 0,
    from_job        bigint NOT NULL,
    from_turn       bigint NOT NULL
);
CREATE INDEX dead_letters_state ON dead_letters (state, id);
CREATE INDEX dead_letters_order ON dead_letters (order_id, state);
CREATE INDEX dead_letters_summary ON dead_letters (state, cause, in_doubt, currency, dead_at, amount);
CREATE INDEX dead_letters_came_back ON dead_letters (from_job, from_turn) WHERE from_job <> 0;

CREATE TABLE dead_letter_records (
    fingerprint text PRIMARY KEY,
    encoded     text NOT NULL
);

CREATE TABLE dead_letter_actions (
    id        integer PRIMARY KEY,
    letter_id bigint NOT NULL,
    action    text NOT NULL,
    actor     text NOT NULL,
    reason    text NOT NULL,
    allow_old boolean NOT NULL,
    job_id    bigint NOT NULL,
    acted_at  bigint NOT NULL,
    result    text NOT NULL
);
CREATE INDEX dead_letter_actions_letter ON dead_letter_actions (letter_id);

CREATE TABLE dead_letter_jobs (
    id         integer PRIMARY KEY,
    action     text NOT NULL,
    state      text NOT NULL,
    note       text NOT NULL,
    criteria   text NOT NULL,
    rate       bigint NOT NULL,
    actor      text NOT NULL,
    reason     text NOT NULL,
    allow_old  boolean NOT NULL,
    total      bigint NOT NULL,
    totals     text NOT NULL,
    too_old    bigint NOT NULL,
    done       bigint NOT NULL,
    skipped    bigint NOT NULL,
    failed     bigint NOT NULL,
    paid       bigint NOT NULL,
    came_back  bigint NOT NULL,
    started_at bigint NOT NULL,
    ended_at   bigint NOT NULL,
    after_id   bigint NOT NULL,
    last_id    bigint NOT NULL
);

CREATE TABLE replay_outbox (
    id         integer PRIMARY KEY,
    topic      text NOT NULL,
    key        blob,
    value      blob,
    headers    blob,
    created_at timestamp NOT NULL,
    token      text,
    refusal    text
);
CREATE INDEX replay_outbox_refused ON replay_outbox (id) WHERE refusal IS NOT NULL;
