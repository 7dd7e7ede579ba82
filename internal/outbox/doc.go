// Package outbox publishes events that were stored in a SQL transaction. A
// read_committed reader sees each committed event exactly once, and the events
// of one key in the order in which they were added.
//
// # How
//
// One relay per outbox is active, under a database lock. It repeats:
//
//  1. Stamp the oldest rows with a random token.
//  2. In one Kafka transaction, produce the rows and commit the token as offset
//     metadata.
//  3. Delete the rows that bear the token.
//
// At the start, and after any failure, it fences earlier relays, asks Kafka for
// the last token and does step 3. Whatever is left has not been sent.
//
// Kafka forgets the token when its group is deleted, or after
// offsets.retention.minutes without a batch. The relay then looks for the
// stamped rows on their topic, and deletes them if they are there.
//
// With [RelayConfig.Verify], the relay also counts its batches in both stores,
// which shows when one of them has gone back in time: see count.go.
//
// # Limits
//
// Events of transactions that overlap have no order. An event that its topic
// refuses for good is set aside in the table, logged, counted in
// payonce_outbox_refused_events and tried again when a relay next takes over;
// those behind it pass it.
//
// If Kafka has forgotten the token and retention has deleted all of the last
// batch too, nothing shows that the batch arrived, and it is sent again.
//
// # The table
//
// The service's own migration creates it. On PostgreSQL:
//
//	CREATE TABLE order_outbox (
//	    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
//	    topic      text NOT NULL,
//	    key        bytea,
//	    value      bytea,
//	    headers    bytea,
//	    created_at timestamptz NOT NULL,
//	    token      text,
//	    refusal    text
//	) WITH (
//	    fillfactor = 45,                      -- a row is stamped within its page
//	    autovacuum_vacuum_scale_factor = 0,   -- every row dies young
//	    autovacuum_vacuum_threshold = 5000,
//	    autovacuum_vacuum_cost_delay = 0,
//	    vacuum_index_cleanup = on,
//	    vacuum_truncate = false               -- truncating locks writers out
//	);
//	CREATE INDEX order_outbox_refused ON order_outbox (id) WHERE refusal IS NOT NULL;
//
// On SQLite:
//
//	CREATE TABLE order_outbox (
//	    id         INTEGER PRIMARY KEY,
//	    topic      TEXT NOT NULL,
//	    key        BLOB,
//	    value      BLOB,
//	    headers    BLOB,
//	    created_at TIMESTAMP NOT NULL,
//	    token      TEXT,
//	    refusal    TEXT
//	);
//	CREATE INDEX order_outbox_refused ON order_outbox (id) WHERE refusal IS NOT NULL;
//
// A relay that counts needs one more, on either:
//
//	CREATE TABLE order_outbox_count (
//	    stamped    bigint PRIMARY KEY,
//	    confirmed  bigint NOT NULL,
//	    stamped_ms bigint NOT NULL
//	);
//	INSERT INTO order_outbox_count VALUES (0, 0, 0);
package outbox
