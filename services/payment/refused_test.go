package payment

import (
	"context"
	"crypto/rand"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/provider"
	"example.com/payonce/retrytopic"
	"example.com/payonce/services/payment/internal/resilience"
)

// What a trigger does to a statement, on PostgreSQL and on SQLite.
var (
	refuseRow = [2]string{`RAISE EXCEPTION 'shop rule'`, `SELECT RAISE(ABORT, 'shop rule')`}
	skipRow   = [2]string{`RETURN NULL`, `SELECT RAISE(IGNORE)`}
	goAway    = [2]string{`RAISE EXCEPTION 'away' USING ERRCODE = '53100'`, `SELECT abs(-9223372036854775808)`}
)

// trigger is a rule that a shop has added to the ledger.
func (r *rig) trigger(t *testing.T, event, when string, do [2]string) (drop func()) {
	t.Helper()
	rule := "rule_" + rand.Text()
	statements := []string{fmt.Sprintf(`CREATE TRIGGER %s BEFORE %s ON payments WHEN %s BEGIN %s; END`, rule, event, when, do[1])}
	undo := `DROP TRIGGER ` + rule
	if r.deps.DB.Name() == "postgres" {
		statements = []string{
			fmt.Sprintf(`CREATE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN %s; END'`, rule, doubleQuotes.Replace(do[0])),
			fmt.Sprintf(`CREATE TRIGGER %[1]s BEFORE %[2]s ON payments FOR EACH ROW WHEN (%[3]s) EXECUTE FUNCTION %[1]s()`, rule, event, when),
		}
		undo = `DROP FUNCTION ` + rule + ` CASCADE`
	}
	for _, statement := range statements {
		require.NoError(t, r.deps.DB.Exec(statement).Error)
	}
	return sync.OnceFunc(func() { require.NoError(t, r.deps.DB.Exec(undo).Error) })
}

var doubleQuotes = strings.NewReplacer("'", "''")

func on(topic string, record *kgo.Record) *kgo.Record {
	moved := *record
	moved.Topic = topic
	return &moved
}

var attemptTopics = []string{kafka.OrdersTopic, kafka.RetryTopic(0), kafka.RetryTopic(1)}

// useUp takes a record along the chain, and returns it as its dead letter would be.
func (r *rig) useUp(t *testing.T, record *kgo.Record, cause string) *kgo.Record {
	t.Helper()
	for _, topic := range attemptTopics {
		require.Equal(t, "retry "+cause, r.try(t.Context(), on(topic, record)), topic)
	}
	return diedOf(cause, record)
}

func diedOf(cause string, record *kgo.Record) *kgo.Record {
	letter := on(kafka.DeadLetterTopic, record)
	letter.Headers = []kgo.RecordHeader{{Key: "payonce-history", Value: []byte("2026-01-01T00:00:00Z payment-retry-1 " + cause)}}
	return letter
}

func (r *rig) doubted(t *testing.T, letter *kgo.Record) bool {
	t.Helper()
	summary, err := r.Describe(t.Context(), letter)
	require.NoError(t, err)
	return summary.InDoubt
}

func TestARowThatSQLRefusesIsRetriedAndThenADeadLetter(t *testing.T) {
	t.Parallel()
	r := newRig(t, withFullProvider)
	for i, c := range []struct {
		event, when string
		do          [2]string
		charges     int
	}{
		{"INSERT", "true", refuseRow, 0},
		{"INSERT", "true", skipRow, 0},
		{"UPDATE", "true", refuseRow, 0},
		{"UPDATE", "true", skipRow, 0},
		{"UPDATE", "NEW.status = 'paid'", refuseRow, 1},
		{"UPDATE", "NEW.status = 'paid'", skipRow, 1},
		{"UPDATE", "OLD.intent_id <> ''", refuseRow, 1}, // and so are the mark of doubt and the hold
	} {
		id := fmt.Sprint("o", i)
		drop := r.trigger(t, c.event, fmt.Sprintf("NEW.order_id = '%s' AND %s", id, c.when), c.do)
		record := r.record(t, event(id, cardGood))
		letter := r.useUp(t, record, "row_refused")
		require.Equal(t, c.charges, r.fake.charges(id), c)
		require.Equal(t, c.charges == 1, r.doubted(t, letter), c)
		requireOutcome(t, deadletter.Unsettled, r.LookUp, letter)
		require.Equal(t, "settled", r.try(t.Context(), r.record(t, event("beside "+id, cardGood))))

		drop()
		require.Equal(t, "settled", r.replay(t, record))
		r.requireResult(t, id, "")
	}
}

func TestALetterSaysThatMoneyMayHaveMovedWhenTheLedgerCannot(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	record := r.record(t, event("o1", cardGood))
	r.failOn(resilience.Confirm, &provider.Decline{Code: "processing_error", Retryable: true})
	require.Equal(t, "retry retryable_decline", r.try(t.Context(), record))
	require.False(t, r.doubted(t, record))

	r.trigger(t, "UPDATE", "true", refuseRow)
	r.failOn(resilience.Confirm, provider.ErrBusy)
	require.Equal(t, "retry row_refused", r.try(t.Context(), on(kafka.RetryTopic(1), record)))
	require.True(t, r.doubted(t, diedOf("row_refused", record)))
}

func TestTheMarkOfDoubtIsStoredBeforeTheHop(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	declined := &provider.Decline{Code: "processing_error", Retryable: true}
	for id, failure := range map[string]error{"would hop": provider.ErrBusy, "would wait": errNoAnswer} {
		record := r.record(t, event(id, cardGood))
		r.failOn(resilience.Confirm, declined)
		require.Equal(t, "retry retryable_decline", r.try(t.Context(), record))

		last := on(kafka.RetryTopic(1), record)
		comeBack := r.trigger(t, "UPDATE", "NEW.setbacks <> OLD.setbacks", goAway)
		r.failOn(resilience.Confirm, failure)
		require.Contains(t, r.try(t.Context(), last), "wait ")
		comeBack()
		r.failOn(resilience.Confirm, declined)
		require.Equal(t, "retry retryable_decline", r.try(t.Context(), last))
		require.True(t, r.doubted(t, record), id)
	}
}

func TestARefusedMarkOfDoubtOutlastsAnOutageAtTheHold(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	record := r.record(t, event("o1", cardGood))
	declined := &provider.Decline{Code: "processing_error", Retryable: true}
	r.failOn(resilience.Confirm, declined)
	require.Equal(t, "retry retryable_decline", r.try(t.Context(), record))

	last := on(kafka.RetryTopic(1), record)
	r.trigger(t, "UPDATE", "NEW.setbacks <> OLD.setbacks", refuseRow)
	comeBack := r.trigger(t, "UPDATE", "NEW.setbacks = OLD.setbacks", goAway)
	r.failOn(resilience.Confirm, provider.ErrBusy)
	require.Equal(t, "wait database", r.try(t.Context(), last))
	comeBack()
	r.failOn(resilience.Confirm, declined)
	require.Equal(t, "retry row_refused", r.try(t.Context(), last))
}

func TestARivalAttemptDoesNotWipeTheMarkOfDoubt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	record := r.record(t, event("o1", cardBroken))
	r.fake.around = func(ctx context.Context, op resilience.Operation, _ string, do func() (provider.Intent, error)) (provider.Intent, error) {
		if op == resilience.Confirm {
			r.failOn(resilience.Confirm, errNoAnswer)
			require.Equal(t, "wait provider_error", r.try(ctx, record))
		}
		return do()
	}
	require.Equal(t, "retry retryable_decline", r.try(t.Context(), record))
	require.True(t, r.doubted(t, record))
}

func TestAnErrorThatNobodyClassifiedOrAPanicEndsInAHeldLetter(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for cause, fail := range map[string]func() error{
		retrytopic.CauseError: func() error { return provider.ErrReplayedFailure }, // which only Create should return
		retrytopic.CausePanic: func() error { panic("a bug in the adapter") },
	} {
		r.fake.around = func(_ context.Context, op resilience.Operation, _ string, do func() (provider.Intent, error)) (provider.Intent, error) {
			if op == resilience.Confirm {
				return provider.Intent{}, fail()
			}
			return do()
		}
		record := r.record(t, event(cause, cardGood))
		require.True(t, r.doubted(t, r.useUp(t, record, cause)))
		r.fake.around = nil
		require.Equal(t, "dead_letter "+cause, r.try(t.Context(), record))
	}
}

func TestAnOutageOfTheDatabaseOrARebalanceSpendsNoAttempt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	last := on(kafka.RetryTopic(1), r.record(t, event("o1", cardGood)))
	comeBack := r.trigger(t, "INSERT", "true", goAway)
	require.Equal(t, "wait database", r.try(t.Context(), last))
	comeBack()

	ctx, rebalance := context.WithCancel(t.Context())
	r.fake.around = func(context.Context, resilience.Operation, string, func() (provider.Intent, error)) (provider.Intent, error) {
		rebalance()
		return provider.Intent{}, errNoAnswer
	}
	require.Equal(t, "wait interrupted", r.try(ctx, last))
	r.fake.around = nil
	require.Equal(t, "settled", r.try(t.Context(), last))
}

// A field that is added to provider.Order is tried here too, if it is a string.
func TestOnlyWhatDefinesTheMoneyCanConflict(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	order := provider.Order{ID: "o1", CustomerID: "c1", Amount: 1999, Currency: "USD", PaymentMethod: cardGood}
	_, err := r.ledger.open(t.Context(), order, time.Now())
	require.NoError(t, err)
	for _, field := range reflect.VisibleFields(reflect.TypeOf(order)) {
		other := order
		switch value := reflect.ValueOf(&other).Elem().FieldByIndex(field.Index); {
		case field.Name == "Amount":
			other.Amount++
		case value.Kind() == reflect.String:
			value.SetString("other")
		}
		_, err := r.ledger.open(t.Context(), other, time.Now())
		if slices.Contains([]string{"CustomerID", "Amount", "Currency", "PaymentMethod"}, field.Name) {
			require.ErrorIs(t, err, errConflict, field.Name)
		} else {
			require.NoError(t, err, field.Name)
		}
	}
}

func TestAnOrderWhoseCreateDiffersBetweenTwoVersionsIsPaidOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, withFullProvider)
	record := r.record(t, event("o1", cardGood))
	r.fake.loseReplies(resilience.Create)
	require.Equal(t, "wait provider_error", r.try(t.Context(), record))
	r.fake.around = nil
	for name, key := range r.fake.keys {
		key.order.CustomerID = "as the other version sent it"
		r.fake.keys[name] = key
	}
	require.Equal(t, "settled", r.try(t.Context(), record))
	r.requireResult(t, "o1", "")
	require.Zero(t, r.fake.count("o1", provider.IntentOpen))
}
