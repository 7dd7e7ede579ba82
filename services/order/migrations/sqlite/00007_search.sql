-- +goose Up
-- One row: the time in the newest order's id. See store_ids.go.
CREATE TABLE order_clock (
    one  INTEGER PRIMARY KEY,
    tick INTEGER NOT NULL
);

-- See package activity.
CREATE TABLE order_activity (
    id       INTEGER PRIMARY KEY,
    acted_at INTEGER NOT NULL,
    action   TEXT NOT NULL,
    actor    TEXT NOT NULL,
    reason   TEXT NOT NULL,
    order_id TEXT NOT NULL DEFAULT '',
    target   TEXT NOT NULL DEFAULT '',
    amount   INTEGER NOT NULL DEFAULT 0,
    currency TEXT NOT NULL DEFAULT '',
    count    INTEGER NOT NULL DEFAULT 0,
    outcome  TEXT NOT NULL DEFAULT ''
);

-- For a search in any letter case. A customer or a reference with no capital letter is found by the index that it has already.
CREATE INDEX orders_search_customer ON orders (lower(customer_id), id) WHERE customer_id <> lower(customer_id);
CREATE INDEX orders_search_reference ON orders (lower(reference), id) WHERE reference <> lower(reference);
CREATE INDEX orders_search_provider_customer ON orders (lower(provider_customer), id) WHERE provider_customer <> '';
CREATE INDEX orders_search_provider_ref ON orders (lower(provider_ref)) WHERE provider_ref <> '';
CREATE INDEX order_refunds_search_id ON order_refunds (lower(id));
CREATE INDEX order_refunds_search_provider_ref ON order_refunds (lower(provider_ref)) WHERE provider_ref <> '';

-- The refunds that were asked for here, and not made at the provider. Nothing says who asked.
INSERT INTO order_activity (acted_at, action, actor, reason, order_id, target, amount, currency)
SELECT CAST(round(unixepoch(r.created_at, 'subsec') * 1000) AS INTEGER), 'refund', '', '', r.order_id, r.id, r.amount, o.currency
FROM order_refunds r JOIN orders o ON o.id = r.order_id
WHERE substr(r.id, 1, 3) = 'rf_' ORDER BY r.created_at, r.id;
