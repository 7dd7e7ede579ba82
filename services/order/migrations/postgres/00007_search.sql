-- +goose Up
-- One row: the time in the newest order's id. See store_ids.go.
CREATE TABLE order_clock (
    one  bigint PRIMARY KEY,
    tick bigint NOT NULL
);

-- See package activity.
CREATE TABLE order_activity (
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

-- For a search in any letter case. A customer or a reference with no capital letter is found by the index that it has already.
CREATE INDEX orders_search_customer ON orders (lower(customer_id COLLATE "C"), id) WHERE customer_id <> lower(customer_id COLLATE "C");
CREATE INDEX orders_search_reference ON orders (lower(reference COLLATE "C"), id) WHERE reference <> lower(reference COLLATE "C");
CREATE INDEX orders_search_provider_customer ON orders (lower(provider_customer COLLATE "C"), id) WHERE provider_customer <> '';
CREATE INDEX orders_search_provider_ref ON orders (lower(provider_ref COLLATE "C")) WHERE provider_ref <> '';
CREATE INDEX order_refunds_search_id ON order_refunds (lower(id COLLATE "C"));
CREATE INDEX order_refunds_search_provider_ref ON order_refunds (lower(provider_ref COLLATE "C")) WHERE provider_ref <> '';

-- The refunds that were asked for here, and not made at the provider. Nothing says who asked.
INSERT INTO order_activity (acted_at, action, actor, reason, order_id, target, amount, currency)
SELECT floor(extract(epoch FROM r.created_at) * 1000), 'refund', '', '', r.order_id, r.id, r.amount, o.currency
FROM order_refunds r JOIN orders o ON o.id = r.order_id
WHERE substr(r.id, 1, 3) = 'rf_' ORDER BY r.created_at, r.id;
