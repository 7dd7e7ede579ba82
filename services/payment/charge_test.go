package payment

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/provider"
	"example.com/payonce/provider/stripe"
	"example.com/payonce/schemas"
	"example.com/payonce/services/payment/internal/resilience"
)

func TestASettledOrderCallsNobody(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, c := range []struct {
		card, code string
		calls      []resilience.Operation
	}{
		{cardGood, "", []resilience.Operation{resilience.Create, resilience.Confirm}},
		{cardDeclined, "insufficient_funds", []resilience.Operation{resilience.Create, resilience.Confirm, resilience.Cancel}},
		{cardUnknown, "resource_missing", []resilience.Operation{resilience.Create}},
	} {
		record := r.record(t, event(c.card, c.card))
		require.Equal(t, "settled", r.try(t.Context(), record))
		require.Equal(t, c.calls, r.fake.takeCalls())
		require.Equal(t, "settled", r.try(t.Context(), record))
		require.Empty(t, r.fake.takeCalls())
		r.requireResult(t, c.card, c.code)
	}
}

// The handler's writes lie between its calls, so dying just before and just after
// each call leaves every state that a crash can leave at the provider.
func TestACrashAtAnyStepEndsInOneResult(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	restarted := start(t, r.deps)
	for card, c := range map[string]struct {
		code  string
		steps int
	}{cardGood: {"", 4}, cardDeclined: {"insufficient_funds", 6}, cardUnknown: {"resource_missing", 2}} {
		for first := 1; first <= c.steps; first++ {
			for second := range c.steps + 1 { // the rerun dies too, or with 0 does not
				id := fmt.Sprintf("%s-%d-%d", card, first, second)
				record := r.record(t, event(id, card))
				require.True(t, r.crashAt(t.Context(), first, record), id)
				restarted.crashAt(t.Context(), second, record)
				require.Equal(t, "settled", restarted.try(t.Context(), record), id)
				r.requireResult(t, id, c.code)
			}
		}
	}
}

func (r *rig) crashAt(ctx context.Context, step int, record *kgo.Record) (crashed bool) {
	return r.dieAt(step, func() { r.try(ctx, record) })
}

// dieAt ends work's goroutine, since a panic would be caught and written down.
func (r *rig) dieAt(step int, work func()) (crashed bool) {
	countDown := func() {
		if step--; step == 0 {
			crashed = true
			runtime.Goexit()
		}
	}
	r.fake.around = func(_ context.Context, _ resilience.Operation, _ string, do func() (provider.Intent, error)) (provider.Intent, error) {
		countDown()
		defer countDown()
		return do()
	}
	var handler sync.WaitGroup
	handler.Go(func() { work() })
	handler.Wait()
	r.fake.around = nil
	return crashed
}

func TestALostReplyIsReadBackAndNotConfirmedAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.fake.loseReplies(resilience.Confirm)
	record := r.record(t, event("o1", cardGood))
	require.Equal(t, "wait provider_error", r.try(t.Context(), record))
	require.Empty(t, r.results(t, "o1"))
	require.Equal(t, "settled", r.try(t.Context(), record))
	require.Equal(t, []resilience.Operation{resilience.Create, resilience.Confirm, resilience.Retrieve}, r.fake.takeCalls())
	r.requireResult(t, "o1", "")
}

func TestATimeoutSettlesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.setGuard(resilience.Config{Timeout: time.Millisecond})
	r.fake.around = func(ctx context.Context, op resilience.Operation, _ string, do func() (provider.Intent, error)) (provider.Intent, error) {
		if op != resilience.Confirm {
			return do()
		}
		<-ctx.Done()
		return provider.Intent{}, ctx.Err()
	}
	record := r.record(t, event("o1", cardGood))
	require.Equal(t, "wait provider_timeout", r.try(t.Context(), record))
	require.Empty(t, r.results(t, "o1"))
	r.fake.around = nil
	require.Equal(t, "settled", r.try(t.Context(), record))
	r.requireResult(t, "o1", "")
}

func TestTwoInstancesChargeEachOrderOnce(t *testing.T) {
	t.Parallel()
	a := newRig(t)
	b := start(t, a.deps)
	const orders = 40
	var wg sync.WaitGroup
	for i := range orders {
		record := a.record(t, event(fmt.Sprint(i), cardGood))
		for _, r := range []*rig{a, b, a, b} {
			wg.Go(func() { assert.Equal(t, "settled", r.try(t.Context(), record)) })
		}
	}
	wg.Wait()
	for i := range orders {
		a.requireResult(t, fmt.Sprint(i), "")
	}
}

func TestAStaleViewOfAPaymentChangesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	ctx := t.Context()
	order, err := checkOrder(event("o1", cardGood), nil)
	require.NoError(t, err)
	stale, err := r.ledger.open(ctx, order, time.Now())
	require.NoError(t, err)
	_, err = r.ledger.storeIntent(ctx, stale, "pi_first")
	require.NoError(t, err)

	p, err := r.ledger.storeIntent(ctx, stale, "pi_second")
	require.NoError(t, err)
	require.Equal(t, "pi_first", p.IntentID)
	p, err = r.ledger.settle(ctx, stale, statusFailed, "orders", "")
	require.NoError(t, err)
	require.Equal(t, statusPending, p.Status, "the stored intent may yet be charged")

	for _, status := range []status{statusPaid, statusFailed} {
		after, err := r.ledger.settle(ctx, p, status, "orders", "")
		require.NoError(t, err)
		require.Equal(t, statusPaid, after.Status)
	}
	require.Len(t, r.results(t, "o1"), 1)
}

func TestAResultThatCannotBeStoredUndoesItsSettlement(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	record := r.record(t, event("o1", cardGood))
	require.NoError(t, r.deps.DB.Exec(`ALTER TABLE payment_outbox RENAME TO away`).Error)
	require.Equal(t, "wait database", r.try(t.Context(), record))
	require.NoError(t, r.deps.DB.Exec(`ALTER TABLE away RENAME TO payment_outbox`).Error)
	require.Equal(t, "settled", r.try(t.Context(), record))
	r.requireResult(t, "o1", "")
}

func TestUnusableRecordsAreDeadLettersAndTouchNoPayment(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	with := func(change func(*schemas.OrderCreated)) *kgo.Record {
		e := event("o1", cardBroken)
		change(&e)
		return r.record(t, e)
	}
	require.Equal(t, "retry retryable_decline", r.try(t.Context(), with(func(*schemas.OrderCreated) {})))
	r.fake.takeCalls()
	otherKey := with(func(*schemas.OrderCreated) {})
	otherKey.Key = []byte("o2")

	for cause, records := range map[string][]*kgo.Record{
		deadletter.CauseUndecodable: {{}, {Value: []byte(`{"order_id":"o1"}`)}},
		deadletter.CauseKeyMismatch: {otherKey},
		deadletter.CauseConflict: {
			with(func(e *schemas.OrderCreated) { e.Amount++ }),
			with(func(e *schemas.OrderCreated) { e.Currency = "EUR" }),
			with(func(e *schemas.OrderCreated) { e.CustomerID = "c2" }),
			with(func(e *schemas.OrderCreated) { e.PaymentMethod = cardGood }),
		},
		deadletter.CauseInvalid: {
			with(func(e *schemas.OrderCreated) { e.OrderID = " " }),
			with(func(e *schemas.OrderCreated) { e.OrderID = strings.Repeat("x", 256) }),
			with(func(e *schemas.OrderCreated) { e.PaymentMethod = "" }),
			with(func(e *schemas.OrderCreated) { e.Amount = 0 }),
			with(func(e *schemas.OrderCreated) { e.Amount = -5 }),
			with(func(e *schemas.OrderCreated) { e.Currency = "dollars" }),
		},
	} {
		for _, record := range records {
			require.Equal(t, "dead_letter "+cause, r.try(t.Context(), record))
			for _, operate := range []func(context.Context, *kgo.Record) (deadletter.Outcome, error){r.Cancel, r.LookUp} {
				outcome, err := operate(t.Context(), record)
				require.NoError(t, err)
				require.Equal(t, deadletter.Unrelated, outcome)
			}
			summary, err := r.Describe(t.Context(), record)
			require.NoError(t, err)
			require.False(t, summary.InDoubt)
			require.Equal(t, cause == deadletter.CauseUndecodable, summary.Content == nil)
			require.LessOrEqual(t, len(summary.ID), maxFieldBytes)
		}
	}
	require.Empty(t, r.fake.takeCalls())
	require.Empty(t, r.results(t, "o1"))
}

func TestOrdinaryVariationsAreTheSameOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	e := event("o1", cardGood)
	e.Currency = " usd"
	keyless := r.record(t, e)
	keyless.Key = nil
	require.Equal(t, "settled", r.try(t.Context(), keyless))

	e.Currency, e.CreatedAt = "USD", time.Now().Add(time.Minute)
	require.Equal(t, "settled", r.try(t.Context(), r.record(t, e)))
	r.requireResult(t, "o1", "")
	require.Equal(t, "USD", r.results(t, "o1")[0].Currency)
}

func TestAnAmountThatCannotBeSentFailsWithoutACall(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "/v1/account", r.URL.Path)
		_, _ = io.WriteString(w, `{"id":"acct_1","object":"account"}`)
	}))
	defer server.Close()
	r := newRig(t, func(deps *Deps) { deps.Provider = stripe.New(server.URL, "sk_test_1") })
	for currency, amount := range map[string]int64{"KWD": 1234, "USD": 1_000_000_000_000} {
		e := event(currency, cardGood)
		e.Amount, e.Currency = amount, currency
		require.Equal(t, "settled", r.try(t.Context(), r.record(t, e)))
		results := r.results(t, currency)
		require.Len(t, results, 1)
		require.Equal(t, schemas.StatusFailed, results[0].Status)
		require.Equal(t, codeUnsendableAmount, results[0].FailureCode)
	}
}

func TestARepeatedWriteTrustsNoIntentThatTheStandbyLacks(t *testing.T) {
	primary := testenv.StartPrimary(t)
	r := newRig(t)
	opened, err := r.ledger.open(t.Context(), provider.Order{ID: "o1", CustomerID: "c1", Amount: 1, Currency: "USD", PaymentMethod: cardGood}, time.Now())
	require.NoError(t, err)
	var stored payment
	primary.RequireRepeatWaits(func() (err error) {
		stored, err = r.ledger.storeIntent(t.Context(), opened, "pi_1")
		return err
	})
	require.Equal(t, "pi_1", stored.IntentID)
}
