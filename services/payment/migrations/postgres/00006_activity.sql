-- +goose Up
-- What settled the payment, if its topic does not tell: see attemptKind.
ALTER TABLE payments ADD COLUMN settled_by text NOT NULL DEFAULT '';

-- Which calls the provider answers and which it fails, as JSON.
ALTER TABLE payment_evidence ADD COLUMN health text NOT NULL DEFAULT '';

-- The refunds of charges that pay no order. Those of an order are in payment_refunds.
CREATE TABLE payment_extra_refunds (
    intent_id text COLLATE "C" NOT NULL,
    number    bigint NOT NULL,  -- from 1, for each charge
    amount    bigint NOT NULL,
    status    text NOT NULL,
    PRIMARY KEY (intent_id, number, amount)
);

-- Who changed what by hand. See package activity.
CREATE TABLE payment_activity (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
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

-- If the provider has shown a resolved refund since, its status is the provider's, and what the person said is lost.
INSERT INTO payment_activity (acted_at, action, actor, reason, order_id, target, amount, currency, outcome)
SELECT acted_at, action, actor, reason, order_id, target, amount, currency, outcome FROM (
    SELECT CAST(floor(extract(epoch FROM changed_at) * 1000) AS bigint) AS acted_at, id AS position,
        CASE WHEN paused THEN 'pause' ELSE 'resume' END AS action, changed_by AS actor, reason,
        '' AS order_id, '' AS target, 0 AS amount, '' AS currency, '' AS outcome
    FROM payment_pauses
    UNION ALL
    SELECT r.changed_ms, 0, 'resolve_refund', r.resolved_by, r.resolved_reason,
        r.order_id, r.id, r.amount, coalesce(p.currency, ''), CASE WHEN r.provider_ref = '' THEN r.status ELSE '' END
    FROM payment_refunds r LEFT JOIN payments p ON p.order_id = r.order_id WHERE r.resolved_by <> ''
) AS history ORDER BY acted_at, position;
