package payment

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"example.com/payonce/provider"
	"example.com/payonce/services/payment/internal/resilience"
)

// Payment methods that fakeProvider gives a fate. All others are charged.
const (
	cardGood      = "good"
	cardDeclined  = "declined"
	cardBroken    = "broken" // a retryable decline, every time
	cardSlow      = "slow"   // stays processing until land
	cardAsks      = "asks"   // for the customer to authenticate
	cardUnknown   = "unknown"
	cardOfAnother = "of another account"
)

var errNoAnswer = errors.New("no answer")

// fakeProvider keeps Provider's promises and no more: it has no idempotency keys,
// and two intents for one order make two charges.
type fakeProvider struct {
	// around, when set, runs each call. It may skip, delay or repeat do.
	around func(ctx context.Context, op resilience.Operation, orderID string, do func() (provider.Intent, error)) (provider.Intent, error)

	mu      sync.Mutex
	intents map[string]*provider.Intent
	keys    map[string]fakeKey // nil unless it remembers keys
	calls   []resilience.Operation
}

// fakeKey is what was stored under an idempotency key: an intent, or with none a failure.
type fakeKey struct {
	order    provider.Order
	intentID string
}

func (f *fakeProvider) core() *fakeProvider { return f }

func (f *fakeProvider) run(ctx context.Context, op resilience.Operation, orderID string, effect func() (provider.Intent, error)) (provider.Intent, error) {
	do := func() (provider.Intent, error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.calls = append(f.calls, op)
		return effect()
	}
	if f.around == nil {
		return do()
	}
	return f.around(ctx, op, orderID, do)
}

// change runs a call on an intent that must exist.
func (f *fakeProvider) change(ctx context.Context, op resilience.Operation, orderID, id string, effect func(*provider.Intent) error) (provider.Intent, error) {
	return f.run(ctx, op, orderID, func() (provider.Intent, error) {
		intent, ok := f.intents[id]
		if !ok {
			return provider.Intent{}, provider.ErrNotFound
		}
		if err := effect(intent); err != nil {
			return provider.Intent{}, err
		}
		return *intent, nil
	})
}

func (f *fakeProvider) Create(ctx context.Context, order provider.Order) (provider.Intent, error) {
	return f.run(ctx, resilience.Create, order.ID, func() (provider.Intent, error) {
		switch key, seen := f.keys[order.Key]; {
		case seen && !reflect.DeepEqual(key.order, order):
			return provider.Intent{}, provider.ErrKeyReused
		case seen && key.intentID == "":
			return provider.Intent{}, provider.ErrReplayedFailure
		case seen:
			return *f.intents[key.intentID], nil
		case order.PaymentMethod == cardUnknown:
			return provider.Intent{}, &provider.Decline{Code: "resource_missing"}
		case order.PaymentMethod == cardOfAnother:
			return provider.Intent{}, &provider.Decline{Code: "resource_missing", UnknownMethod: true}
		}
		intent := f.add(provider.Intent{
			State: provider.IntentOpen, OrderID: order.ID, Deployment: order.Deployment, Amount: order.Amount, Currency: order.Currency,
			ProviderCustomer: order.ProviderCustomer, Reference: order.Reference, Metadata: order.Metadata,
		})
		if f.keys != nil {
			f.keys[order.Key] = fakeKey{order, intent.ID}
		}
		return intent, nil
	})
}

// add gives an intent an id. Ids are in no order, and times are in whole seconds, as at Stripe.
func (f *fakeProvider) add(intent provider.Intent) provider.Intent {
	if f.intents == nil {
		f.intents = map[string]*provider.Intent{}
	}
	intent.ID = fmt.Sprintf("pi_%08x", crc32.ChecksumIEEE(fmt.Append(nil, intent.OrderID, "/", len(f.intents))))
	if intent.CreatedAt.IsZero() {
		intent.CreatedAt = time.Now().Truncate(time.Second)
	}
	if f.intents[intent.ID] != nil {
		panic("two intents have the id " + intent.ID)
	}
	f.intents[intent.ID] = &intent
	return intent
}

func (f *fakeProvider) Confirm(ctx context.Context, id string, order provider.Order) (provider.Intent, error) {
	return f.change(ctx, resilience.Confirm, order.ID, id, func(intent *provider.Intent) error {
		switch {
		case intent.State != provider.IntentOpen:
		case order.PaymentMethod == cardDeclined:
			intent.DeclineCode = "insufficient_funds"
			intent.AdviceCode = "try_again_later"
			return &provider.Decline{Code: intent.DeclineCode, Advice: intent.AdviceCode}
		case order.PaymentMethod == cardBroken:
			return &provider.Decline{Code: "processing_error", Retryable: true}
		case order.PaymentMethod == cardSlow:
			intent.State = provider.IntentProcessing
		case order.PaymentMethod == cardAsks:
			intent.State = provider.IntentRequiresAction
		case order.CaptureMethod == provider.CaptureManual:
			intent.State = provider.IntentAuthorized
		default:
			intent.State = provider.IntentSucceeded
		}
		return nil
	})
}

func (f *fakeProvider) Retrieve(ctx context.Context, id string) (provider.Intent, error) {
	return f.change(ctx, resilience.Retrieve, "", id, func(*provider.Intent) error { return nil })
}

func (f *fakeProvider) Cancel(ctx context.Context, id string) (provider.Intent, error) {
	return f.cancel(ctx, id, false)
}

func (f *fakeProvider) cancel(ctx context.Context, id string, duplicate bool) (provider.Intent, error) {
	return f.change(ctx, resilience.Cancel, "", id, func(intent *provider.Intent) error {
		if intent.State.Cancelable() {
			intent.State, intent.DeclineCode, intent.Duplicate = provider.IntentCanceled, "", duplicate
		}
		return nil
	})
}

// fullProvider also remembers keys, finds intents and names its account. Its search
// lags by an hour.
type fullProvider struct {
	*fakeProvider
	account  string
	pageSize int
}

func newFullProvider(account string) *fullProvider {
	return &fullProvider{&fakeProvider{keys: map[string]fakeKey{}}, account, 2}
}

// withFullProvider is for newRig.
func withFullProvider(deps *Deps) { deps.Provider = newFullProvider("the shop's account") }

func (f *fullProvider) Account(ctx context.Context) (string, error) {
	_, err := f.run(ctx, resilience.Account, "", func() (provider.Intent, error) { return provider.Intent{}, nil })
	return f.account, err
}

func (f *fullProvider) CancelDuplicate(ctx context.Context, id string) (provider.Intent, error) {
	return f.cancel(ctx, id, true)
}

func (f *fullProvider) Search(ctx context.Context, orderID, cursor string) (provider.Page, error) {
	return f.page(ctx, resilience.Search, cursor, func(i *provider.Intent) bool { return i.OrderID == orderID && time.Since(i.CreatedAt) > time.Hour })
}

func (f *fullProvider) List(ctx context.Context, since time.Time, cursor string) (provider.Page, error) {
	return f.page(ctx, resilience.List, cursor, func(i *provider.Intent) bool { return !i.CreatedAt.Before(since) })
}

func (f *fullProvider) page(ctx context.Context, op resilience.Operation, cursor string, match func(*provider.Intent) bool) (provider.Page, error) {
	var page provider.Page
	_, err := f.run(ctx, op, "", func() (provider.Intent, error) {
		for _, id := range slices.Sorted(maps.Keys(f.intents)) {
			if id <= cursor || !match(f.intents[id]) {
				continue
			}
			if len(page.Intents) == f.pageSize {
				page.Next = page.Intents[f.pageSize-1].ID
				break
			}
			page.Intents = append(page.Intents, *f.intents[id])
		}
		return provider.Intent{}, nil
	})
	if err != nil {
		return provider.Page{}, err
	}
	return page, nil
}

// forgetKeys is what a day does.
func (f *fakeProvider) forgetKeys() {
	f.mu.Lock()
	defer f.mu.Unlock()
	clear(f.keys)
}

func (f *fakeProvider) Probe(ctx context.Context) error {
	_, err := f.run(ctx, resilience.Probe, "", func() (provider.Intent, error) { return provider.Intent{}, nil })
	return err
}

// land completes every charge that is processing.
func (f *fakeProvider) land() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, intent := range f.intents {
		if intent.State == provider.IntentProcessing {
			intent.State = provider.IntentSucceeded
		}
	}
}

// count is the number of the order's intents that are in a state.
func (f *fakeProvider) count(orderID string, state provider.IntentState) (n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, intent := range f.intents {
		if intent.OrderID == orderID && intent.State == state {
			n++
		}
	}
	return n
}

func (f *fakeProvider) charges(orderID string) int { return f.count(orderID, provider.IntentSucceeded) }

// takeCalls returns the calls that arrived since it was last asked.
func (f *fakeProvider) takeCalls() []resilience.Operation {
	f.mu.Lock()
	defer f.mu.Unlock()
	calls := f.calls
	f.calls = nil
	return calls
}

// loseReplies makes op take effect and then fail.
func (f *fakeProvider) loseReplies(op resilience.Operation) {
	f.around = func(_ context.Context, called resilience.Operation, _ string, do func() (provider.Intent, error)) (provider.Intent, error) {
		intent, err := do()
		if called == op {
			return provider.Intent{}, errNoAnswer
		}
		return intent, err
	}
}
