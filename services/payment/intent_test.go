package payment

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/provider"
	"example.com/payonce/services/payment/internal/resilience"
)

// plant puts an intent for the rig's usual 19.99 USD at the provider, as somebody else would.
func (r *rig) plant(orderID string, state provider.IntentState, adjust ...func(*provider.Intent)) string {
	intent := provider.Intent{OrderID: orderID, State: state, Amount: 1999, Currency: "USD"}
	for _, f := range adjust {
		f(&intent)
	}
	r.fake.mu.Lock()
	defer r.fake.mu.Unlock()
	return r.fake.add(intent).ID
}

func named(i *provider.Intent) { i.Deployment = "default" }

// fromBeforeNames is an intent as the first release made them, old enough for the search to show it.
func fromBeforeNames(i *provider.Intent) { i.Bare, i.CreatedAt = true, time.Now().Add(-3*time.Hour) }

func (r *rig) oldOrder(t *testing.T, id string) *kgo.Record {
	return r.record(t, aged(event(id, cardGood), 48*time.Hour))
}

func TestTheCreateKeyNeverChanges(t *testing.T) {
	t.Parallel()
	// printf 'default\0o1' | sha256sum
	require.Equal(t, "create-a87896ba0fab887a839ffb7f31abcafbce3417263afd64365fb2b2554becccb8-0", createKey(provider.Order{Deployment: "default", ID: "o1"}, 0))
}

func TestACleanPaymentCostsTwoCalls(t *testing.T) {
	t.Parallel()
	r := newRig(t, withFullProvider)
	require.Equal(t, "settled", r.try(t.Context(), r.record(t, event("binds the ledger", cardGood))))
	r.fake.takeCalls()
	require.Equal(t, "settled", r.try(t.Context(), r.record(t, event("o1", cardGood))))
	require.Equal(t, []resilience.Operation{resilience.Create, resilience.Confirm}, r.fake.takeCalls())
}

func TestEveryClockCanMakeAnOrderTooOldForItsKey(t *testing.T) {
	t.Parallel()
	r := newRig(t, withFullProvider)
	r.binding.keyedSince = time.Time{}
	long := time.Now().Add(-keyLifetime - time.Minute)
	for name, age := range map[string]func(*kgo.Record){
		"record": func(record *kgo.Record) { record.Timestamp = long },
		"history": func(record *kgo.Record) {
			record.Headers = []kgo.RecordHeader{{Key: "payonce-history", Value: []byte(long.Format(time.RFC3339) + " orders error")}}
		},
		"ledger": func(record *kgo.Record) {
			p := newPayment(provider.Order{ID: "ledger", CustomerID: "c1", Amount: 1999, Currency: "USD", PaymentMethod: cardGood})
			p.ReceivedAt = long
			_, err := r.ledger.opens.Do(t.Context(), p)
			require.NoError(t, err)
		},
	} {
		record := r.record(t, event(name, cardGood))
		age(record)
		r.plant(name, provider.IntentSucceeded, named)
		require.Equal(t, "settled", r.try(t.Context(), record))
		r.requireResult(t, name, "")
	}
}

func TestAFailureStoredUnderAKeyMovesEveryAskerToTheNext(t *testing.T) {
	t.Parallel()
	r := newRig(t, withFullProvider)
	record := r.record(t, event("o1", cardGood))
	order := provider.Order{ID: "o1", CustomerID: "c1", Amount: 1999, Currency: "USD", PaymentMethod: cardGood, Deployment: "default"}
	for n := range 3 {
		order.Key = createKey(order, n)
		r.fake.keys[order.Key] = fakeKey{order: order}
	}
	r.fake.around = func(_ context.Context, _ resilience.Operation, _ string, do func() (provider.Intent, error)) (provider.Intent, error) {
		if _, err := do(); err != nil {
			return provider.Intent{}, err
		}
		return provider.Intent{}, errNoAnswer
	}
	require.Equal(t, "wait provider_error", r.try(t.Context(), record))
	r.fake.takeCalls()
	require.Equal(t, "wait provider_error", r.try(t.Context(), record))
	require.Equal(t, []resilience.Operation{resilience.Create}, r.fake.takeCalls(), "the failed keys are not tried again")

	r.fake.around = nil
	for range 2 {
		require.Equal(t, "settled", r.try(t.Context(), record))
		r.emptyLedger(t)
	}
	require.Len(t, r.fake.intents, 1)
	require.Equal(t, 1, r.fake.charges("o1"))
}

func TestAnIntentThatAFailedCreateLeftBehindIsNotASecondChance(t *testing.T) {
	t.Parallel()
	r := newRig(t, withFullProvider)
	for id, charges := range map[string]int{"replayed": 1, "discarded": 0} {
		record := r.record(t, event(id, cardGood))
		order := provider.Order{ID: id, CustomerID: "c1", Amount: 1999, Currency: "USD", PaymentMethod: cardGood, Deployment: "default"}
		order.Key = createKey(order, 0)
		r.fake.keys[order.Key] = fakeKey{order: order}
		r.plant(id, provider.IntentOpen, named, func(i *provider.Intent) { i.CreatedAt = time.Now().Add(-time.Minute) })

		requireOutcome(t, deadletter.Unsettled, r.LookUp, record)
		if id == "replayed" {
			require.Equal(t, "settled", r.replay(t, record))
		} else {
			requireOutcome(t, deadletter.Failed, r.Cancel, record)
		}
		r.emptyLedger(t)
		require.Equal(t, "settled", r.try(t.Context(), record))
		require.Equal(t, charges, r.fake.charges(id))
	}
}

// failOn makes every call of one kind fail.
func (r *rig) failOn(failing resilience.Operation, err error) {
	r.fake.around = func(_ context.Context, op resilience.Operation, _ string, do func() (provider.Intent, error)) (provider.Intent, error) {
		if op == failing {
			return provider.Intent{}, err
		}
		return do()
	}
}

func TestAnAccountWithoutSearchIsListed(t *testing.T) {
	t.Parallel()
	r := newRig(t, withFullProvider)
	r.failOn(resilience.Search, provider.ErrRejected)
	r.plant("o1", provider.IntentSucceeded, named, func(i *provider.Intent) { i.CreatedAt = time.Now().Add(-47 * time.Hour) })
	require.Equal(t, "settled", r.try(t.Context(), r.oldOrder(t, "o1")))
	r.requireResult(t, "o1", "")
}

func TestAnOrderForWhichTheProviderWillMakeNoIntentCanBeDiscarded(t *testing.T) {
	t.Parallel()
	r := newRig(t, withFullProvider)
	record := r.record(t, event("o1", cardGood))
	r.failOn(resilience.List, provider.ErrRejected)
	_, err := r.Cancel(t.Context(), record)
	require.ErrorIs(t, err, provider.ErrRejected, "a look that is rejected shows nothing")
	r.failOn(resilience.Create, provider.ErrRejected)
	requireOutcome(t, deadletter.Failed, r.Cancel, record)
}

func TestAReusedKeyHoldsTheOrderIfItsIntentCannotBeLookedFor(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(deps *Deps) { deps.Provider = &fakeProvider{keys: map[string]fakeKey{}} })
	require.Equal(t, "settled", r.try(t.Context(), r.record(t, event("o1", cardGood))))
	r.emptyLedger(t)
	changed := r.record(t, event("o1", "another card"))
	require.Equal(t, "dead_letter charged_elsewhere", r.try(t.Context(), changed))
	require.Equal(t, 1, r.fake.charges("o1"))
	_, err := r.resolve(t, changed, deadletter.Unrelated, "")
	require.NoError(t, err)
	require.Equal(t, "settled", r.replay(t, changed))
}

func TestACreateThatIsStillRunningSpendsNoAttempt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.failOn(resilience.Create, provider.ErrBusy)
	require.Equal(t, "wait provider_busy", r.try(t.Context(), r.record(t, event("o1", cardGood))))
}

func TestAnOldOrderWaitsWhileTheProviderCannotBeAsked(t *testing.T) {
	t.Parallel()
	for _, down := range []resilience.Operation{resilience.Search, resilience.List} {
		r := newRig(t, withFullProvider)
		r.failOn(down, errNoAnswer)
		for i := range 3 {
			require.Equal(t, "wait provider_error", r.try(t.Context(), r.oldOrder(t, "o1")))
			require.Equal(t, "settled", r.try(t.Context(), r.record(t, event(fmt.Sprint("young", i), cardGood))))
		}
		require.Zero(t, r.fake.count("o1", provider.IntentOpen))
	}
}

func TestWhatAnOldOrderFindsDecidesItsFate(t *testing.T) {
	t.Parallel()
	const open, processing, charged, canceled = provider.IntentOpen, provider.IntentProcessing, provider.IntentSucceeded, provider.IntentCanceled
	const held = "dead_letter charged_elsewhere"
	type planted struct {
		state  provider.IntentState
		adjust func(*provider.Intent)
		after  provider.IntentState
	}
	nameless := func(*provider.Intent) {}
	r := newRig(t, withFullProvider)
	require.WithinDuration(t, r.binding.keyedSince, r.binding.ledgerSince, testenv.Patience, "the ledger is new")
	r.binding.ledgerSince = time.Now().Add(-24 * time.Hour)
	for name, c := range map[string]struct {
		intents []planted
		want    string
		status  status
		charges int
	}{
		"ours, charged":     {[]planted{{open, named, canceled}, {canceled, named, canceled}, {charged, named, charged}}, "settled", statusPaid, 1},
		"ours, processing":  {[]planted{{open, named, canceled}, {processing, named, processing}}, "waiting", statusPending, 0},
		"ours, failed":      {[]planted{{open, named, canceled}, {canceled, named, canceled}}, "settled", statusFailed, 0},
		"ours, open":        {[]planted{{open, func(i *provider.Intent) { named(i); fromBeforeNames(i) }, charged}, {open, named, canceled}}, "settled", statusPaid, 1},
		"from before names": {[]planted{{charged, fromBeforeNames, charged}}, "settled", statusPaid, 1},

		"another deployment's": {[]planted{{charged, func(i *provider.Intent) { i.Deployment = "staging" }, charged}}, "settled", statusPaid, 2},
		"for another amount":   {[]planted{{charged, func(i *provider.Intent) { i.Amount++ }, charged}}, "settled", statusPaid, 2},
		"in another currency":  {[]planted{{charged, func(i *provider.Intent) { i.Currency = "EUR" }, charged}}, "settled", statusPaid, 2},
		"nameless, uncharged":  {[]planted{{open, nameless, open}, {canceled, nameless, canceled}}, "settled", statusPaid, 1},

		"nameless, charged":    {[]planted{{charged, nameless, charged}, {open, named, open}}, held, statusPending, 1},
		"nameless, processing": {[]planted{{processing, nameless, processing}}, held, statusPending, 0},
		"bare, but made since the upgrade": {[]planted{{charged, func(i *provider.Intent) {
			i.Bare, i.CreatedAt = true, time.Now().Add(time.Second)
		}, charged}}, held, statusPending, 1},
		"bare, but older than the ledger": {[]planted{{charged, func(i *provider.Intent) {
			i.Bare, i.CreatedAt = true, time.Now().Add(-25*time.Hour)
		}, charged}}, held, statusPending, 1},
		"bare, but with another card": {[]planted{{charged, func(i *provider.Intent) {
			fromBeforeNames(i)
			i.PaymentMethod = "another"
		}, charged}}, held, statusPending, 1},
		"ours, for another amount": {[]planted{{charged, func(i *provider.Intent) { named(i); i.Amount++ }, charged}}, held, statusPending, 1},
		"a duplicate of nothing":   {[]planted{{canceled, func(i *provider.Intent) { named(i); i.Duplicate = true }, canceled}}, held, statusPending, 0},
	} {
		var ids []string
		for _, intent := range c.intents {
			ids = append(ids, r.plant(name, intent.state, intent.adjust))
		}
		require.Equal(t, c.want, r.try(t.Context(), r.oldOrder(t, name)), name)
		p, _, err := r.ledger.find(t.Context(), name)
		require.NoError(t, err)
		require.Equal(t, c.status, p.Status, name)
		require.Equal(t, c.charges, r.fake.charges(name), name)
		for i, id := range ids {
			require.Equal(t, c.intents[i].after, r.fake.intents[id].State, "%s: intent %d", name, i)
		}
	}
}

func TestASpareThatIsChargedJustBeforeItsCancelIsAdopted(t *testing.T) {
	t.Parallel()
	r := newRig(t, withFullProvider)
	r.plant("o1", provider.IntentOpen, named, fromBeforeNames)
	spare := r.plant("o1", provider.IntentOpen, named)
	r.fake.around = func(_ context.Context, op resilience.Operation, _ string, do func() (provider.Intent, error)) (provider.Intent, error) {
		if op == resilience.Cancel {
			r.fake.intents[spare].State = provider.IntentSucceeded
		}
		return do()
	}
	require.Equal(t, "settled", r.try(t.Context(), r.oldOrder(t, "o1")))
	r.requireResult(t, "o1", "")
	require.Equal(t, spare, r.results(t, "o1")[0].ProviderRef)
	require.Zero(t, r.fake.count("o1", provider.IntentOpen))
}

func TestAnOrderThatComesBackChangedAfterALossIsNotChargedAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, withFullProvider)
	require.Equal(t, "settled", r.try(t.Context(), r.record(t, event("o1", cardGood))))
	r.emptyLedger(t)
	require.Equal(t, "settled", r.try(t.Context(), r.record(t, event("o1", "another card"))))
	require.Equal(t, 1, r.fake.charges("o1"))
}

func TestADiscardedOrderStaysFailedAfterALoss(t *testing.T) {
	t.Parallel()
	r := newRig(t, withFullProvider)
	for id, record := range map[string]*kgo.Record{"young": r.record(t, event("young", cardGood)), "old": r.oldOrder(t, "old")} {
		requireOutcome(t, deadletter.Failed, r.Cancel, record)
		r.emptyLedger(t)
		if id == "old" {
			r.fake.forgetKeys()
		}
		require.Equal(t, "settled", r.try(t.Context(), record))
		require.Zero(t, r.fake.charges(id))
	}
}

func TestOneScanOfRecentIntentsServesManyOrdersAndSurvivesAFailure(t *testing.T) {
	t.Parallel()
	r := newRig(t, withFullProvider)
	const intents, pageSize = 500, 100
	r.deps.Provider.(*fullProvider).pageSize = pageSize
	for i := range intents {
		r.plant(fmt.Sprint("o", i), provider.IntentSucceeded, named, func(intent *provider.Intent) {
			intent.CreatedAt = time.Now().Add(-time.Duration(i) * 5 * time.Second)
		})
	}
	pages := 0
	r.fake.around = func(_ context.Context, op resilience.Operation, _ string, do func() (provider.Intent, error)) (provider.Intent, error) {
		if op == resilience.List {
			if pages++; pages == 3 {
				return provider.Intent{}, errNoAnswer
			}
		}
		return do()
	}
	require.Equal(t, "wait provider_error", r.try(t.Context(), r.oldOrder(t, "o0")))
	const orders = 10
	for i := 0; i < intents; i += intents / orders {
		require.Equal(t, "settled", r.try(t.Context(), r.oldOrder(t, fmt.Sprint("o", i))))
		r.requireResult(t, fmt.Sprint("o", i), "")
	}
	require.Equal(t, intents/pageSize+1+orders, pages, "the whole list once, the failure, and a page for each order")
}
