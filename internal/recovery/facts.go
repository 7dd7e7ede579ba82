package recovery

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/libtnb/sqlite"

	"example.com/payonce/provider"
	"example.com/payonce/schemas"
)

// marks say where an order was seen.
type marks uint

const (
	onOrders       marks = 1 << iota // its event is on the orders topic
	onPayments                       // its result is on the payments topic
	waiting                          // a record of it is still to be handled, on a topic or on its way to a retry topic
	eventQueued                      // its event is in the outbox
	resultQueued                     // its result is in the outbox
	resultUnread                     // the order service has yet to read its result
	letterLost                       // the dead-letter topic has a record of it that the database lacks
	wasPending                       // in the ledger, when the comparison began
	wasSettled                       // likewise
	foreignCharge                    // an intent that is not ours bears its id, and has moved money
	duplicate                        // another order has its Idempotency-Key, and keys.go has dealt with it
	wasScheduled                     // in the order service, when the comparison began
	scheduleSent                     // its schedule command is on the commands topic or in the outbox
	cancelSent                       // likewise its cancel command
	commandWaiting                   // the payment service has yet to read one of its requests
	onEvents                         // the fact's Update is on the events topic
	updateUnread                     // the order service has yet to read one of its payment's events
)

func (m marks) has(any marks) bool { return m&any != 0 }

// A fact is one thing that a witness has said about an order.
type fact struct {
	orderID, keyHash, reference string
	marks                       marks

	Event  *Order           `json:",omitempty"`
	Result *Row             `json:",omitempty"`
	Intent *provider.Intent `json:",omitempty"` // one of ours

	Commanded *Order                `json:",omitempty"` // as a command carries it
	Requests  []request             `json:",omitempty"`
	Update    *schemas.PaymentEvent `json:",omitempty"`
	Refund    *provider.Refund      `json:",omitempty"`
	Dispute   *provider.Dispute     `json:",omitempty"`
	Sequence  int64                 `json:",omitempty"` // the ledger's
}

// facts brings together what the witnesses say in their different orders. It is a temporary SQLite
// database, so memory does not grow with their number. The system deletes its file even after kill -9.
type facts struct {
	db     *sql.DB
	tx     *sql.Tx // never committed: it keeps the one connection that can see the database
	insert *sql.Stmt
}

func newFacts(ctx context.Context) (*facts, error) {
	db, err := sql.Open(sqlite.DriverName, "file:?_pragma=journal_mode(OFF)&_pragma=cache_size(-16384)&_pragma=temp_store(FILE)")
	if err != nil {
		return nil, err
	}
	f := &facts{db: db}
	if f.tx, err = db.BeginTx(context.WithoutCancel(ctx), nil); err != nil {
		return nil, errors.Join(noted(err), db.Close())
	}
	if _, err = f.tx.ExecContext(ctx, `CREATE TABLE facts (order_id TEXT, key_hash TEXT, reference TEXT, marks INTEGER, more BLOB)`); err == nil {
		f.insert, err = f.tx.PrepareContext(ctx, `INSERT INTO facts VALUES (?, nullif(?, ''), nullif(?, ''), ?, ?)`)
	}
	if err != nil {
		f.close()
		return nil, noted(err)
	}
	return f, nil
}

func (f *facts) close() {
	_ = f.tx.Commit() // a rollback is undefined without a journal
	_ = f.db.Close()
}

func noted(err error) error {
	if err != nil {
		return fmt.Errorf("keep notes in the temporary folder (set TMPDIR to use another): %w", err)
	}
	return nil
}

func (f *facts) add(one fact) error {
	var more []byte
	if one.Event != nil || one.Result != nil || one.Intent != nil || one.Commanded != nil ||
		one.Requests != nil || one.Update != nil || one.Refund != nil || one.Dispute != nil || one.Sequence != 0 {
		var err error
		if more, err = json.Marshal(one); err != nil {
			return err
		}
	}
	// A context would cost a goroutine for each row, and this waits for nothing.
	_, err := f.insert.ExecContext(context.Background(), one.orderID, one.keyHash, one.reference, int64(one.marks), more)
	return noted(err)
}

// index comes before any reading. Building it at the end is much faster than keeping it up.
func (f *facts) index(ctx context.Context) error {
	_, err := f.tx.ExecContext(ctx, `CREATE INDEX by_order ON facts (order_id);
		CREATE INDEX by_key ON facts (key_hash, order_id) WHERE key_hash IS NOT NULL;
		CREATE INDEX by_reference ON facts (reference, order_id) WHERE reference IS NOT NULL`)
	return noted(err)
}

// orderIDs gives the next page of ids.
func (f *facts) orderIDs(ctx context.Context, after string) ([]string, error) {
	return f.texts(ctx, `SELECT DISTINCT order_id FROM facts WHERE order_id > ? ORDER BY order_id LIMIT ?`, after, PageSize)
}

// These columns each hold something that only one order should have.
const (
	keyHashColumn   = "key_hash"
	referenceColumn = "reference"
)

// eachShared finds every value of a column that more than one order has. It hands over those orders, the oldest first, since our ids sort by time.
func (f *facts) eachShared(ctx context.Context, column string, visit func(ctx context.Context, ids []string) error) error {
	for after := ""; ; {
		values, err := f.texts(ctx, fmt.Sprintf(`SELECT %[1]s FROM facts WHERE %[1]s > ? GROUP BY %[1]s
			HAVING min(order_id) <> max(order_id) ORDER BY %[1]s LIMIT ?`, column), after, PageSize)
		if err != nil || len(values) == 0 {
			return err
		}
		for _, after = range values {
			ids, err := f.texts(ctx, `SELECT DISTINCT order_id FROM facts WHERE `+column+` = ? ORDER BY order_id LIMIT ?`, after, PageSize)
			if err == nil {
				err = visit(ctx, ids)
			}
			if err != nil {
				return err
			}
		}
	}
}

func (f *facts) texts(ctx context.Context, query string, args ...any) (texts []string, err error) {
	var text string
	err = f.each(ctx, query, args, func() error {
		texts = append(texts, text)
		return nil
	}, &text)
	return texts, err
}

// about collects the facts of some orders, in the order in which they were added.
func (f *facts) about(ctx context.Context, ids []string) (map[string]*evidence, error) {
	all := make(map[string]*evidence, len(ids))
	args := make([]any, len(ids))
	for i, id := range ids {
		all[id], args[i] = &evidence{id: id}, id
	}
	var id string
	var seen marks
	var more []byte
	query := `SELECT order_id, marks, more FROM facts WHERE order_id IN (` + strings.Join(slices.Repeat([]string{"?"}, len(ids)), ",") + `) ORDER BY order_id, rowid`
	return all, f.each(ctx, query, args, func() error {
		one := fact{marks: seen}
		if len(more) > 0 {
			if err := json.Unmarshal(more, &one); err != nil {
				return err
			}
		}
		all[id].add(one)
		return nil
	}, &id, &seen, &more)
}

func (f *facts) each(ctx context.Context, query string, args []any, visit func() error, dest ...any) error {
	rows, err := f.tx.QueryContext(ctx, query, args...)
	if err != nil {
		return noted(err)
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		if err := rows.Scan(dest...); err != nil {
			return noted(err)
		}
		if err := visit(); err != nil {
			return err
		}
	}
	return noted(rows.Err())
}
