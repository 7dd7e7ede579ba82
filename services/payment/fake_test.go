package payment

import (
	"context"
	"errors"
	"strconv"
	"sync"

	"example.com/payonce/provider"
)

// Payment methods that fakeProvider gives a fate. All others are charged.
const (
	cardGood     = "good"
	cardDeclined = "declined"
	cardBroken   = "broken" // a retryable decline, every time
	cardSlow     = "slow"   // stays processing until land
	cardUnknown  = "unknown"
)

var errNoAnswer = errors.New("no answer")

// fakeProvider keeps Provider's promises and no more: it has no idempotency keys,
// and two intents for one order make two charges.
type fakeProvider struct {
	// around, when set, runs each call. It may skip, delay or repeat do.
	around func(ctx context.Context, op operation, orderID string, do func() (provider.Intent, error)) (provider.Intent, error)

	mu      sync.Mutex
	intents map[string]*fakeIntent
	calls   []operation
}

type fakeIntent struct {
	provider.Intent
	orderID string
}

func (f *fakeProvider) run(ctx context.Context, op operation, orderID string, effect func() (provider.Intent, error)) (provider.Intent, error) {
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

func (f *fakeProvider) Create(ctx context.Context, order provider.Order) (provider.Intent, error) {
	return f.run(ctx, opCreate, order.ID, func() (provider.Intent, error) {
		if order.PaymentMethod == cardUnknown {
			return provider.Intent{}, &provider.Decline{Code: "resource_missing"}
		}
		if f.intents == nil {
			f.intents = map[string]*fakeIntent{}
		}
		intent := provider.Intent{ID: "pi_" + strconv.Itoa(len(f.intents)), State: provider.IntentOpen}
		f.intents[intent.ID] = &fakeIntent{Intent: intent, orderID: order.ID}
		return intent, nil
	})
}

func (f *fakeProvider) Confirm(ctx context.Context, id string, order provider.Order) (provider.Intent, error) {
	return f.run(ctx, opConfirm, order.ID, func() (provider.Intent, error) {
		intent := f.intents[id]
		switch {
		case intent.State != provider.IntentOpen:
		case order.PaymentMethod == cardDeclined:
			intent.DeclineCode = "insufficient_funds"
			return provider.Intent{}, &provider.Decline{Code: intent.DeclineCode}
		case order.PaymentMethod == cardBroken:
			return provider.Intent{}, &provider.Decline{Code: "processing_error", Retryable: true}
		case order.PaymentMethod == cardSlow:
			intent.State = provider.IntentProcessing
		default:
			intent.State = provider.IntentSucceeded
		}
		return intent.Intent, nil
	})
}

func (f *fakeProvider) Retrieve(ctx context.Context, id string) (provider.Intent, error) {
	return f.run(ctx, opRetrieve, "", func() (provider.Intent, error) { return f.intents[id].Intent, nil })
}

func (f *fakeProvider) Cancel(ctx context.Context, id string) (provider.Intent, error) {
	return f.run(ctx, opCancel, "", func() (provider.Intent, error) {
		intent := f.intents[id]
		if intent.State == provider.IntentOpen {
			intent.State, intent.DeclineCode = provider.IntentCanceled, ""
		}
		return intent.Intent, nil
	})
}

func (f *fakeProvider) Probe(ctx context.Context) error {
	_, err := f.run(ctx, opProbe, "", func() (provider.Intent, error) { return provider.Intent{}, nil })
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
		if intent.orderID == orderID && intent.State == state {
			n++
		}
	}
	return n
}

func (f *fakeProvider) charges(orderID string) int { return f.count(orderID, provider.IntentSucceeded) }

// takeCalls returns the calls that arrived since it was last asked.
func (f *fakeProvider) takeCalls() []operation {
	f.mu.Lock()
	defer f.mu.Unlock()
	calls := f.calls
	f.calls = nil
	return calls
}

// loseReplies makes op take effect and then fail.
func (f *fakeProvider) loseReplies(op operation) {
	f.around = func(_ context.Context, called operation, _ string, do func() (provider.Intent, error)) (provider.Intent, error) {
		intent, err := do()
		if called == op {
			return provider.Intent{}, errNoAnswer
		}
		return intent, err
	}
}
