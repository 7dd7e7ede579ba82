-- +goose Up
-- Every new column has a default, since processes of the last release may still be writing rows.
ALTER TABLE dead_letters ADD COLUMN replay_of bigint NOT NULL DEFAULT 0;
-- Earlier replays carried no link, so a letter that came back is matched to its order's last replayed letter.
UPDATE dead_letters SET replay_of = coalesce((
    SELECT max(earlier.id) FROM dead_letters AS earlier
    WHERE earlier.order_id = dead_letters.order_id AND earlier.state = 'replayed' AND earlier.cause <> 'replay_deferred'
        AND earlier.id < dead_letters.id AND earlier.replays < dead_letters.replays AND earlier.unrelated = dead_letters.unrelated
), 0) WHERE replays > 0 AND order_id <> '';
CREATE INDEX dead_letters_replay_of ON dead_letters (replay_of) WHERE replay_of <> 0;

-- What became of a job's replay. It is empty until that is known, so the service works it out for earlier jobs too.
ALTER TABLE dead_letter_actions ADD COLUMN fate text NOT NULL DEFAULT '';
CREATE INDEX dead_letter_actions_job ON dead_letter_actions (job_id, fate, letter_id) WHERE job_id <> 0;

ALTER TABLE dead_letter_jobs ADD COLUMN declined bigint NOT NULL DEFAULT 0;
ALTER TABLE dead_letter_jobs ADD COLUMN handed_over bigint NOT NULL DEFAULT 0;
ALTER TABLE dead_letter_jobs ADD COLUMN undecodable bigint NOT NULL DEFAULT 0;
ALTER TABLE dead_letter_jobs ADD COLUMN no_order bigint NOT NULL DEFAULT 0;
ALTER TABLE dead_letter_jobs ADD COLUMN credit bigint NOT NULL DEFAULT 20;

CREATE TABLE dead_letter_activity (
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
INSERT INTO dead_letter_activity (acted_at, action, actor, reason, order_id, target, amount, currency, count, outcome)
SELECT * FROM (
    SELECT a.acted_at, CASE a.action WHEN 'resolve' THEN 'resolve_letter' ELSE a.action END AS action, a.actor, a.reason,
        l.order_id, CAST(l.id AS text) AS target, l.amount, l.currency, 0 AS count,
        CASE a.result WHEN 'open' THEN a.outcome ELSE l.payment END AS outcome
    FROM dead_letter_actions AS a JOIN dead_letters AS l ON l.id = a.letter_id
    WHERE a.job_id = 0 AND a.action <> 'reconcile' AND a.result IN ('replayed', 'discarded', 'settled', 'open')
        AND NOT (a.actor = 'payonce' AND l.cause = 'replay_deferred')
    UNION ALL
    SELECT started_at, 'bulk_' || action, actor, reason, '', CAST(id AS text), 0, '', total, '' FROM dead_letter_jobs
    UNION ALL
    -- The note reads "cancelled by NAME: REASON".
    SELECT ended_at, 'stop_job', substr(note, 14, instr(note, ': ') - 14),
        coalesce(nullif(substr(note, instr(note, ': ') + 2), 'no reason given'), ''), '', CAST(id AS text), 0, '', total, ''
    FROM dead_letter_jobs WHERE state = 'cancelled' AND note LIKE 'cancelled by %: %' AND note NOT LIKE 'cancelled by recover: %'
) AS history ORDER BY acted_at, action;
