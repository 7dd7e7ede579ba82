package providertest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/examples/bank"
	"example.com/payonce/provider"
)

// Each of these adapters is the example bank with one mistake.

type chargesInCreate struct{ *bank.Adapter }

func (a chargesInCreate) Create(ctx context.Context, order provider.Order) (provider.Intent, error) {
	intent, err := a.Adapter.Create(ctx, order)
	if err != nil {
		return intent, err
	}
	return a.Confirm(ctx, intent.ID, provider.Order{})
}

// hidesItsCharge charges in Create, and calls the intent open until it is confirmed.
type hidesItsCharge struct {
	chargesInCreate
	confirmed *sync.Map
}

func (a hidesItsCharge) Create(ctx context.Context, order provider.Order) (provider.Intent, error) {
	intent, err := a.chargesInCreate.Create(ctx, order)
	if err != nil {
		return intent, err
	}
	return a.Retrieve(ctx, intent.ID)
}

func (a hidesItsCharge) Confirm(ctx context.Context, id string, _ provider.Order) (provider.Intent, error) {
	a.confirmed.Store(id, true)
	return a.Retrieve(ctx, id)
}

func (a hidesItsCharge) Retrieve(ctx context.Context, id string) (provider.Intent, error) {
	intent, err := a.Adapter.Retrieve(ctx, id)
	if _, confirmed := a.confirmed.Load(id); !confirmed {
		intent.State = provider.IntentOpen
	}
	return intent, err
}

type mistakesATimeout struct {
	*bank.Adapter
	reportAs error
}

func (a mistakesATimeout) Confirm(ctx context.Context, id string, order provider.Order) (provider.Intent, error) {
	intent, err := a.Adapter.Confirm(ctx, id, order)
	if errors.Is(err, context.DeadlineExceeded) {
		return intent, fmt.Errorf("confirm: %w", a.reportAs)
	}
	return intent, err
}

// chargesAgain makes a new charge when it is asked to confirm an intent in some final state.
type chargesAgain struct {
	*bank.Adapter
	state provider.IntentState
}

func (a chargesAgain) Confirm(ctx context.Context, id string, order provider.Order) (provider.Intent, error) {
	if intent, err := a.Retrieve(ctx, id); err != nil || intent.State != a.state {
		return a.Adapter.Confirm(ctx, id, order)
	}
	order.Key = rand.Text()
	another, err := a.Create(ctx, order)
	if err != nil {
		return another, err
	}
	another, err = a.Adapter.Confirm(ctx, another.ID, order)
	another.ID = id
	return another, err
}

type ignoresKeys struct{ *bank.Adapter }

func (a ignoresKeys) Create(ctx context.Context, order provider.Order) (provider.Intent, error) {
	order.Key = rand.Text()
	return a.Adapter.Create(ctx, order)
}

type listsOnePage struct{ *bank.Adapter }

func (a listsOnePage) ListBetween(ctx context.Context, from, to time.Time, cursor string) (provider.Page, error) {
	page, err := a.Adapter.ListBetween(ctx, from, to, cursor)
	page.Intents = page.Intents[:min(len(page.Intents), 100)]
	return page, err
}

type passesAnyAmount struct{ *bank.Adapter }

func (passesAnyAmount) CheckAmount(int64, string) error { return nil }

// tellsLocalTime reads the provider's local time as UTC.
type tellsLocalTime struct{ *bank.Adapter }

func (tellsLocalTime) Now(context.Context) (time.Time, error) { return time.Now().Add(time.Hour), nil }

type sendsWrongUnits struct{ *bank.Adapter }

func (a sendsWrongUnits) Create(ctx context.Context, order provider.Order) (provider.Intent, error) {
	order.Amount *= 100
	return a.Adapter.Create(ctx, order)
}

// assumesCancelWorks does not read the provider's answer for an intent whose Confirm timed out.
type assumesCancelWorks struct{ *bank.Adapter }

func (a assumesCancelWorks) Cancel(ctx context.Context, id string) (provider.Intent, error) {
	intent, err := a.Adapter.Cancel(ctx, id)
	if intent.PaymentMethod == "silent_account" {
		intent.State = provider.IntentCanceled
	}
	return intent, err
}

// carelessFinder has a mistake in each of its three methods.
type carelessFinder struct{ *bank.Adapter }

func (carelessFinder) Search(context.Context, string, string) (provider.Page, error) {
	return provider.Page{}, nil
}

func (a carelessFinder) List(ctx context.Context, since time.Time, cursor string) (provider.Page, error) {
	return a.ListBetween(ctx, since.Add(time.Second), time.Now().Add(time.Minute), cursor)
}

func (carelessFinder) CancelDuplicate(_ context.Context, id string) (provider.Intent, error) {
	return provider.Intent{ID: id, State: provider.IntentCanceled, Duplicate: true}, nil
}

// fixtureOf counts the charges at the bank itself, behind the adapter's back.
func fixtureOf(wrap func(*bank.Adapter) provider.Provider) Fixture {
	b := bank.New()
	return Fixture{
		Adapter: wrap(b), GoodMethod: "full_account", DeclinedMethod: "empty_account", UnansweredMethod: "silent_account",
		Charges: func(t testing.TB, orderID string) (amounts []int64) {
			page, err := b.ListBetween(t.Context(), time.Time{}, time.Now().Add(time.Hour), "")
			require.NoError(t, err)
			for _, intent := range page.Intents {
				if intent.OrderID == orderID && intent.State == provider.IntentSucceeded {
					amounts = append(amounts, intent.Amount)
				}
			}
			return amounts
		},
	}
}

// failuresOf runs the suite, and returns the message of each rule that fails.
func failuresOf(t *testing.T, f Fixture) (failures []string) {
	for _, rule := range allRules() {
		if failure, _ := Outcome(t, rule.name, f); failure != "" {
			failures = append(failures, failure)
		}
	}
	return failures
}

func TestABrokenAdapterFailsAndIsToldWhichRuleItBreaks(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		wrap      func(*bank.Adapter) provider.Provider
		rule, why string
	}{
		"charges in Create": {
			func(b *bank.Adapter) provider.Provider { return chargesInCreate{b} },
			"Create moves no money", "after Create the order's count of charges is 1, not 0",
		},
		"charges in Create and calls the intent open": {
			func(b *bank.Adapter) provider.Provider { return hidesItsCharge{chargesInCreate{b}, &sync.Map{}} },
			"Create moves no money", "after Create the order's count of charges is 1, not 0",
		},
		"reports a timeout as a decline": {
			func(b *bank.Adapter) provider.Provider {
				return mistakesATimeout{b, &provider.Decline{Code: "timeout"}}
			},
			"a timeout is an unknown outcome, never a decline",
			`a Confirm that timed out was reported as "confirm: declined: timeout", although it may have charged`,
		},
		"reports a timeout as a rejection": {
			func(b *bank.Adapter) provider.Provider { return mistakesATimeout{b, provider.ErrRejected} },
			"a timeout is an unknown outcome, never a decline",
			`a Confirm that timed out was reported as "the provider rejected the request", although the provider gave no answer`,
		},
		"confirms a cancelled intent": {
			func(b *bank.Adapter) provider.Provider { return chargesAgain{b, provider.IntentCanceled} },
			"a cancelled intent is never charged", "after Cancel and Confirm the order's count of charges is 1, not 0",
		},
		"confirms a charged intent": {
			func(b *bank.Adapter) provider.Provider { return chargesAgain{b, provider.IntentSucceeded} },
			"an intent is charged at most once", "after five Confirms",
		},
		"charges a hundred times the amount": {
			func(b *bank.Adapter) provider.Provider { return sendsWrongUnits{b} },
			"an intent is charged at most once", "the provider charged 200000 for an order of 2000",
		},
		"calls an intent cancelled after a timeout that charged": {
			func(b *bank.Adapter) provider.Provider { return assumesCancelWorks{b} },
			"a timeout is an unknown outcome, never a decline", "after a timeout and an answer that the intent is cancelled",
		},
		"misreads the provider's clock": {
			func(b *bank.Adapter) provider.Provider { return tellsLocalTime{b} },
			"Timekeeper: Now agrees with this machine's clock", "Now returned",
		},
		"searches in vain": {
			func(b *bank.Adapter) provider.Provider { return carelessFinder{b} },
			"Finder: Search finds the order's intents, and no others", "the search found nothing",
		},
		"lists from a second too late": {
			func(b *bank.Adapter) provider.Provider { return carelessFinder{b} },
			"Finder: List misses no intent, and describes each", "List since the second of an intent's CreatedAt leaves it out",
		},
		"calls a charged duplicate cancelled": {
			func(b *bank.Adapter) provider.Provider { return carelessFinder{b} },
			"Finder: a late CancelDuplicate returns the charged intent", "after Confirm and CancelDuplicate",
		},
		"ignores the key": {
			func(b *bank.Adapter) provider.Provider { return ignoresKeys{b} },
			"Create returns the same intent for the same key", "one key gave the intents",
		},
		"lists only the first page": {
			func(b *bank.Adapter) provider.Provider { return listsOnePage{b} },
			"Lister: ListBetween misses no intent, and describes each", "intent",
		},
		"passes an amount that it cannot send": {
			func(b *bank.Adapter) provider.Provider { return passesAnyAmount{b} },
			"AmountChecker: an amount that passes can be sent exactly", "CheckAmount passed",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			assert.Contains(t, fmt.Sprint(failuresOf(t, fixtureOf(c.wrap))), fmt.Sprintf("the adapter breaks the rule %q: %s", c.rule, c.why))
		})
	}
}

func TestAnAdapterThatChargesInCreateIsPointedToCharger(t *testing.T) {
	t.Parallel()
	f := fixtureOf(func(b *bank.Adapter) provider.Provider { return chargesInCreate{b} })
	failure, _ := Outcome(t, "Create moves no money", f)
	assert.Contains(t, failure, "write a provider.Charger")
}

func TestAnAdapterWithNoOptionalInterfaceAndNoKeysPasses(t *testing.T) {
	t.Parallel()
	f := fixtureOf(func(b *bank.Adapter) provider.Provider { return struct{ provider.Provider }{ignoresKeys{b}} })
	f.NoIdempotencyKeys = true
	assert.Empty(t, failuresOf(t, f))
}

// forgetful drops a part of each order, as an adapter does that was written before orders had it.
type forgetful struct {
	*bank.Adapter
	forget func(*provider.Order)
}

func (a forgetful) Create(ctx context.Context, order provider.Order) (provider.Intent, error) {
	a.forget(&order)
	return a.Adapter.Create(ctx, order)
}

func TestTheShopsFieldsAreCheckedOnlyIfTheFixtureAsks(t *testing.T) {
	t.Parallel()
	for field, forget := range map[string]func(*provider.Order){
		"Reference":        func(o *provider.Order) { o.Reference = "" },
		"Metadata":         func(o *provider.Order) { o.Metadata = nil },
		"ProviderCustomer": func(o *provider.Order) { o.ProviderCustomer = "" },
	} {
		t.Run(field, func(t *testing.T) {
			t.Parallel()
			f := fixtureOf(func(b *bank.Adapter) provider.Provider { return forgetful{b, forget} })
			assert.Empty(t, failuresOf(t, f))
			f.KeepsShopFields, f.ProviderCustomer = true, "holder"
			assert.Contains(t, fmt.Sprint(failuresOf(t, f)), "an intent has the "+field)
		})
	}
}
