package payment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/outbox"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/internal/tracing"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
)

// Every statement carries its own guard, because the payment that a caller holds
// may be days out of date.
const (
	// A process of an older release opens a payment without the fields that it does not know.
	addOptionsSQL = `
		UPDATE payments SET provider_customer = new.provider_customer, reference = new.reference, metadata = new.metadata,
			payment_method_type = new.payment_method_type, mandate = new.mandate, capture_method = new.capture_method, return_url = new.return_url
		FROM ? AS new WHERE payments.order_id = new.order_id AND payments.status = 'pending'
			AND payments.provider_customer = '' AND payments.reference = '' AND payments.metadata = ''
			AND payments.payment_method_type || payments.mandate || payments.capture_method || payments.return_url = ''`

	// A payment gets an intent only from a caller that knows what it has now, and
	// none once it is settled.
	storeIntentGuard = `payments.intent_id = new.replaces AND payments.status = 'pending'`
	storeIntentSQL   = `
		UPDATE payments SET intent_id = new.intent_id
		FROM ? AS new WHERE payments.order_id = new.order_id AND ` + storeIntentGuard

	// A payment is settled once, and only by a caller that knows its intent.
	settleGuard = `payments.status = 'pending' AND payments.intent_id = new.intent_id`
	settleSQL   = `
		UPDATE payments SET status = new.status, settled_at = new.settled_at, settled_topic = new.settled_topic,
			settled_by = new.settled_by, phase = '', amount_captured = new.amount_captured,
			failure_code = CASE
				WHEN new.status = 'paid' THEN ''
				WHEN payments.cancel_requested THEN '` + codeCanceledByRequest + `'
				WHEN payments.failure_code = '' THEN '` + codeCanceled + `'
				ELSE payments.failure_code END
		FROM ? AS new WHERE payments.order_id = new.order_id AND ` + settleGuard

	noteFailureSQL = `
		UPDATE payments SET failure_code = new.failure_code, advice_code = new.advice_code
		FROM ? AS new WHERE payments.order_id = new.order_id AND payments.status = 'pending'`

	holdSQL = `
		UPDATE payments SET hold = new.hold
		FROM ? AS new WHERE payments.order_id = new.order_id AND payments.status = 'pending'`

	noteUnrelatedSQL = `
		UPDATE payments SET unrelated = new.unrelated
		FROM ? AS new WHERE payments.order_id = new.order_id`

	noteFailedAttemptsSQL = `
		UPDATE payments SET setbacks = new.setbacks,
			hold = CASE WHEN payments.hold = '' AND payments.status = 'pending' THEN new.hold ELSE payments.hold END
		FROM ? AS new WHERE payments.order_id = new.order_id AND payments.setbacks = new.replaces`
)

// openSQL inserts new payments, apart from those that may have been pruned.
func openSQL(columns []database.Column[payment]) string {
	return `INSERT INTO payments (` + database.Names(columns...) + `) SELECT * FROM ? AS new WHERE NOT ` + prunedSQL + ` ON CONFLICT DO NOTHING`
}

var (
	errConflict = errors.New("the ledger has this order id with another customer, amount, currency or payment method")
	errLedger   = errors.New("payment ledger")
	// errVanished follows a restore or a failover. The next try opens the row again.
	errVanished = fmt.Errorf("%w: a payment has vanished from the ledger", database.ErrBadRow)
	// errSkipped is a write that had no effect, though nothing of ours stood in its way.
	errSkipped = fmt.Errorf("%w: %w: a trigger or a policy has skipped the write", errLedger, database.ErrBadRow)
)

// ledger is the one record of what has happened to each order's money. A write
// returns the payment as it is afterwards, whether or not its guard let it through.
// Concurrent writes of one kind share a statement (group commit): each goes to a Batcher,
// which runs the SQL above for all of them.
type ledger struct {
	db      *database.DB
	outbox  *outbox.Outbox
	monitor *recovery.Monitor
	results *schemas.Codec[schemas.PaymentCompleted]
	events  *schemas.Codec[schemas.PaymentEvent]
	cluster kafka.Config // names the topics
	metrics *metrics
	clock   *database.Clock

	opens, options, intents, settles, failures, attempts, holds, unrelated *database.Batcher[payment, payment]
	resends                                                                *database.Batcher[payment, struct{}]
	claims                                                                 *database.Batcher[payment, string]

	canceled   *database.Batcher[payment, payment]
	amendments *database.Batcher[amendment, amendment]
	hints      *database.Batcher[provider.Hint, struct{}]
	returns    *database.Batcher[watch, struct{}]
	watchAdded chan struct{} // wakes this process's sweep
}

func newLedger(
	store recovery.Store, results *schemas.Codec[schemas.PaymentCompleted], events *schemas.Codec[schemas.PaymentEvent], m *metrics, clock *database.Clock,
) *ledger {
	db := store.DB
	l := &ledger{
		db: db, outbox: store.Outbox, monitor: recovery.NewMonitor(store), results: results, events: events,
		cluster: store.Relay.Kafka, metrics: m, clock: clock, watchAdded: make(chan struct{}, 1),
	}
	key := func(p payment) string { return p.OrderID }
	batcher := func(statement string, columns ...database.Column[payment]) *database.Batcher[payment, payment] {
		return database.NewBatcher(db, func(tx *gorm.DB, wanted []payment) ([]payment, error) {
			return apply(tx, statement, wanted, columns...)
		}, database.BatcherOptions[payment]{Key: key, OneStatement: true, AfterCommit: l.monitor.Wrote})
	}
	l.opens = batcher(openSQL(orderColumns), orderColumns...)
	l.options = batcher(addOptionsSQL, append(slices.Clip(optionColumns), orderIDColumn)...)
	l.intents = batcher(storeIntentSQL, orderIDColumn, intentColumn, replacesColumn)
	l.failures = batcher(noteFailureSQL, orderIDColumn, failureColumn, adviceColumn)
	l.attempts = batcher(noteFailedAttemptsSQL, orderIDColumn, attemptsColumn, replacesColumn, holdColumn)
	l.holds = batcher(holdSQL, orderIDColumn, holdColumn)
	l.unrelated = batcher(noteUnrelatedSQL, orderIDColumn, unrelatedColumn)
	l.settles = database.NewBatcher(db, l.settleAndEnqueue, database.BatcherOptions[payment]{Key: key, AfterCommit: l.outbox.Wake})
	l.resends = database.NewBatcher(db, l.enqueueAgain, database.BatcherOptions[payment]{AfterCommit: l.outbox.Wake})
	l.claims = database.NewBatcher(db, claimReferences, database.BatcherOptions[payment]{
		Key: func(p payment) string { return p.Reference }, OneStatement: true, AfterCommit: l.monitor.Wrote,
	})
	l.canceled = database.NewBatcher(db, l.insertCanceled, database.BatcherOptions[payment]{Key: key})
	l.amendments = database.NewBatcher(db, l.amendAll, database.BatcherOptions[amendment]{
		Key: func(a amendment) string { return a.orderID }, MaxSize: 128, // each may bring many refunds
	})
	l.hints = database.NewBatcher(db, l.addHints, database.BatcherOptions[provider.Hint]{
		Key: func(h provider.Hint) string { return h.OrderID }, OneStatement: true, AfterCommit: l.wakeSweep,
	})
	l.returns = database.NewBatcher(db, returnWatches, database.BatcherOptions[watch]{Key: func(w watch) string { return w.OrderID }})
	return l
}

// open inserts the order's payment, or returns the one that is there.
func (l *ledger) open(ctx context.Context, order provider.Order, dueAt time.Time) (payment, error) {
	wanted := newPayment(order)
	wanted.ReceivedAt, wanted.DueMs = l.clock.Now(), millis.Of(dueAt) // a recovery pass on another instance compares ReceivedAt
	p, err := write(ctx, l.opens, payment{}, wanted)
	switch {
	case errors.Is(err, errVanished):
		if pruned, err := l.mayBePruned(ctx, order, dueAt); pruned || err != nil {
			return payment{}, cmp.Or(err, errPruned)
		}
		return payment{}, errSkipped // no row right after an insert: a trigger has dropped it
	case err == nil && !p.isFor(order):
		return payment{}, errConflict
	case err == nil && !p.settled() && !p.hasOptions() && wanted.hasOptions():
		filled := p
		filled.ProviderCustomer, filled.Reference, filled.Metadata, filled.Terms = wanted.ProviderCustomer, wanted.Reference, wanted.Metadata, wanted.Terms
		return write(ctx, l.options, p, filled)
	}
	return p, err
}

// openCanceled inserts the order's payment unless it is there. The row has its cancel from the start, so no crash leaves it chargeable.
func (l *ledger) openCanceled(ctx context.Context, order provider.Order, dueAt time.Time) error {
	wanted := newPayment(order)
	wanted.ReceivedAt, wanted.DueMs = l.clock.Now(), millis.Of(dueAt)
	_, err := write(ctx, l.canceled, wanted, wanted)
	return err
}

func (l *ledger) insertCanceled(tx *gorm.DB, payments []payment) ([]payment, error) {
	columns := append(slices.Clip(orderColumns), database.Bool("cancel_requested", func(payment) bool { return true }))
	if err := tx.Exec(openSQL(columns), database.Rows(payments, columns...)).Error; err != nil {
		return nil, err
	}
	// The caller brings each watch forward once it has stored the rest. This is in case that write is lost.
	watches := make([]watch, len(payments))
	for i, p := range payments {
		watches[i] = watch{OrderID: p.OrderID, DueMs: l.now().Add(time.Minute)}
	}
	return nil, addWatches(tx, watches)
}

// storeIntent makes intentID the payment's intent, unless it is settled or has one that
// p does not know of. If p has an intent already, the caller must make sure that it is never charged.
func (l *ledger) storeIntent(ctx context.Context, p payment, intentID string) (payment, error) {
	wanted := p
	wanted.replaces, wanted.IntentID = p.IntentID, intentID
	p, err := write(ctx, l.intents, p, wanted)
	if err == nil && !p.written && !p.settled() && p.IntentID == wanted.replaces {
		err = errSkipped
	}
	return p, err
}

// replaceFailedAttempts stores a payment's failed attempts, unless they have changed since p was read.
// With a cause to hold it for, the same write holds it.
func (l *ledger) replaceFailedAttempts(ctx context.Context, p payment, encoded, hold string) (payment, error) {
	wanted := p
	wanted.replaces, wanted.FailedAttempts, wanted.Hold = p.FailedAttempts, encoded, hold
	p, err := write(ctx, l.attempts, p, wanted)
	if err == nil && !p.written && p.FailedAttempts == wanted.replaces {
		err = errSkipped
	}
	return p, err
}

// noteFailure keeps the codes that the result will carry if the payment fails.
func (l *ledger) noteFailure(ctx context.Context, p payment, why reason) (payment, error) {
	wanted := p
	wanted.FailureCode, wanted.AdviceCode = why.code, why.advice
	return write(ctx, l.failures, p, wanted)
}

// hold keeps the payment from being charged until its dead letter is replayed.
func (l *ledger) hold(ctx context.Context, p payment, cause string) (payment, error) {
	wanted := p
	wanted.Hold = cause
	p, err := write(ctx, l.holds, p, wanted)
	if err == nil && !p.written && !p.settled() {
		err = errSkipped
	}
	return p, err
}

// noteUnrelated keeps an operator's decision that some intents have nothing to do with the order.
func (l *ledger) noteUnrelated(ctx context.Context, p payment, intentIDs []string) (payment, error) {
	wanted := p
	wanted.Unrelated = strings.TrimSpace(p.Unrelated + "\n" + strings.Join(intentIDs, "\n"))
	return write(ctx, l.unrelated, p, wanted)
}

// settle gives the payment its final status and publishes the result, unless it
// is settled already or has an intent that p does not know of.
func (l *ledger) settle(ctx context.Context, p payment, status status, topic string, by attemptKind) (payment, error) {
	if err := l.monitor.Err(); err != nil { // Kafka may have this result from before the loss
		return p, err
	}
	wanted := p
	wanted.Status, wanted.SettledAt, wanted.SettledTopic, wanted.SettledBy = status, new(time.Now()), topic, by
	wanted.Phase = ""
	wanted.traceParent = tracing.TraceParent(ctx)
	p, err := write(ctx, l.settles, p, wanted)
	if err == nil && p.written {
		l.metrics.settled[status].Inc()
	} else if err == nil && !p.settled() && p.IntentID == wanted.IntentID {
		err = errSkipped
	}
	return p, err
}

// settleAndEnqueue adds a result for exactly the rows that the guard let through,
// in the same transaction.
func (l *ledger) settleAndEnqueue(tx *gorm.DB, wanted []payment) ([]payment, error) {
	payments, err := apply(tx, settleSQL, wanted, orderIDColumn, intentColumn, statusColumn, settledAtColumn, settledTopicColumn, settledByColumn, capturedColumn)
	if err != nil {
		return nil, err
	}
	written := payments
	if unwritten := func(p payment) bool { return !p.written }; slices.ContainsFunc(payments, unwritten) {
		written = slices.DeleteFunc(slices.Clone(payments), unwritten)
	}
	if err := claimForPaid(tx, written); err != nil {
		return nil, err
	}
	return payments, l.enqueueResults(tx, kafka.PaymentsTopic, written)
}

// resendResult publishes a settled payment's result once more, on the recovery topic.
func (l *ledger) resendResult(ctx context.Context, p payment) error {
	if _, err := l.resends.Do(ctx, p); err != nil {
		return fmt.Errorf("%w: %w", errLedger, err)
	}
	return nil
}

func (l *ledger) enqueueAgain(tx *gorm.DB, payments []payment) ([]struct{}, error) {
	return make([]struct{}, len(payments)), l.enqueueResults(tx, kafka.RecoveryTopic, payments)
}

// enqueueResults adds the payments' results to the outbox, from which the relay sends them to the topic.
func (l *ledger) enqueueResults(tx *gorm.DB, topic string, payments []payment) error {
	topic = l.cluster.Name(topic)
	events := make([]outbox.Event, len(payments))
	for i, p := range payments {
		value, err := l.results.Encode(p.result())
		if err != nil {
			return fmt.Errorf("%w: %w", database.ErrBadRow, err)
		}
		events[i] = outbox.Event{Topic: topic, Key: []byte(p.OrderID), Value: value}
		if p.traceParent != "" {
			events[i].Headers = []kgo.RecordHeader{{Key: tracing.Header, Value: []byte(p.traceParent)}}
		}
		if p.resent {
			events[i].Headers = recovery.MarkResent(events[i].Headers)
		}
	}
	return l.outbox.Add(tx, events...)
}

// find reads a payment.
func (l *ledger) find(ctx context.Context, orderID string) (p payment, found bool, err error) {
	payments, err := read(l.db.WithContext(ctx), []string{orderID})
	if err != nil {
		return payment{}, false, fmt.Errorf("%w: %w", errLedger, err)
	}
	p, found = payments[orderID]
	return p, found, nil
}

// refresh reads a payment again, as open does. It fails if its intent is no longer the one that p has,
// or if a restore has lost the row, and with it the claim on its reference.
func (l *ledger) refresh(ctx context.Context, p payment) (payment, error) {
	now, err := write(ctx, l.opens, p, p)
	if err == nil && (now.written || !now.settled() && now.IntentID != p.IntentID) {
		return p, errSuperseded
	}
	return now, err
}

func write(ctx context.Context, batcher *database.Batcher[payment, payment], before, wanted payment) (payment, error) {
	after, err := batcher.Do(ctx, wanted)
	if err != nil {
		return before, fmt.Errorf("%w: %w", errLedger, err)
	}
	return after, nil
}

// apply runs a guarded statement for many payments, and updates them in place. Those that it wrote stay
// as they were passed in, apart from why they may fail. Only the others are read back, which a clean payment never needs.
func apply(tx *gorm.DB, statement string, payments []payment, columns ...database.Column[payment]) ([]payment, error) {
	type failing struct {
		reason
		cancelRequested bool
	}
	reasons := make(map[string]failing, len(payments)) // of the payments written
	var id string
	var why failing
	query := tx.Raw(statement+` RETURNING payments.order_id, payments.failure_code, payments.advice_code, payments.cancel_requested`,
		database.Rows(payments, columns...))
	if err := database.Each(query, func() { reasons[id] = why }, &id, &why.code, &why.advice, &why.cancelRequested); err != nil {
		return nil, err
	}

	var unchanged []string
	for i := range payments {
		p := &payments[i]
		why, p.written = reasons[p.OrderID]
		if p.FailureCode, p.AdviceCode, p.CancelRequested = why.code, why.advice, why.cancelRequested; !p.written {
			unchanged = append(unchanged, p.OrderID)
		}
	}
	if len(unchanged) == 0 {
		return payments, nil
	}

	current, err := read(tx, unchanged)
	if err != nil {
		return nil, err
	}
	if len(current) != len(unchanged) {
		return nil, errVanished
	}
	for i, p := range payments {
		if !p.written {
			payments[i] = current[p.OrderID]
		}
	}
	return payments, database.AwaitStandby(tx)
}

func read(tx *gorm.DB, orderIDs []string) (map[string]payment, error) {
	var rows []payment
	var ids any = orderIDs
	if len(orderIDs) > 1 { // PostgreSQL would prepare a statement for each length of a plain list
		ids = database.Rows(orderIDs, database.Text("id", func(id string) string { return id }))
	}
	err := tx.Raw(`SELECT ? FROM payments WHERE order_id IN ?`, database.ColumnsOf(payment{}), ids).Find(&rows).Error
	payments := make(map[string]payment, len(rows))
	for _, p := range rows {
		if p.settled() { // the first release settles a payment without ending its phase
			p.Phase = ""
		}
		payments[p.OrderID] = p
	}
	return payments, err
}
