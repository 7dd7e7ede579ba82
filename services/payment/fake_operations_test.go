package payment

import (
	"context"
	"fmt"
	"slices"
	"time"

	"example.com/payonce/provider"
	"example.com/payonce/services/payment/internal/resilience"
)

// operationsProvider also captures, refunds and has disputes. Unlike Stripe, it lets refunds exceed
// their charge, so that nothing but the ledger keeps them within it.
type operationsProvider struct {
	*fullProvider
	keyLifetime time.Duration

	refunds    []provider.Refund
	refundKeys map[string]int // the index of each key's refund
	disputes   []provider.Dispute
}

func withOperations(deps *Deps) {
	deps.Provider = &operationsProvider{fullProvider: newFullProvider("the shop's account"), keyLifetime: 24 * time.Hour, refundKeys: map[string]int{}}
}

func (r *rig) operations() *operationsProvider { return r.deps.Provider.(*operationsProvider) }

// call is run for a call whose answer is no intent.
func call[T any](ctx context.Context, f *fakeProvider, op resilience.Operation, effect func() (T, error)) (answer T, _ error) {
	var got T
	_, err := f.run(ctx, op, "", func() (_ provider.Intent, err error) {
		got, err = effect()
		return provider.Intent{}, err
	})
	if err != nil {
		return answer, err
	}
	return got, nil
}

func (f *operationsProvider) Capture(ctx context.Context, id string, amount int64, _ string) (provider.Intent, error) {
	return f.change(ctx, resilience.Capture, "", id, func(intent *provider.Intent) error {
		if intent.State == provider.IntentAuthorized {
			intent.State, intent.Received = provider.IntentSucceeded, &provider.Received{Amount: amount}
		}
		return nil
	})
}

func (f *operationsProvider) KeyLifetime() time.Duration { return f.keyLifetime }

func (f *operationsProvider) Refund(ctx context.Context, request provider.RefundRequest) (provider.Refund, error) {
	return call(ctx, f.fakeProvider, resilience.Refund, func() (provider.Refund, error) {
		if i, seen := f.refundKeys[request.Key]; seen && f.keyLifetime > 0 {
			return f.refunds[i], nil
		}
		f.refundKeys[request.Key] = len(f.refunds)
		return f.addRefund(provider.Refund{
			IntentID: request.IntentID, RequestID: request.ID, OrderID: request.OrderID, Deployment: request.Deployment, Amount: request.Amount,
		}), nil
	})
}

func (f *operationsProvider) addRefund(made provider.Refund) provider.Refund {
	made.ID, made.State, made.CreatedAt = fmt.Sprintf("re_%s_%d", made.IntentID, len(f.refunds)), provider.RefundSucceeded, time.Now()
	f.refunds = append(f.refunds, made)
	return made
}

func (f *operationsProvider) ListRefunds(ctx context.Context, query provider.Query, _ string) ([]provider.Refund, string, error) {
	page, err := call(ctx, f.fakeProvider, resilience.ListRefunds, func() ([]provider.Refund, error) {
		return slices.DeleteFunc(slices.Clone(f.refunds), func(r provider.Refund) bool { return query.IntentID != "" && r.IntentID != query.IntentID }), nil
	})
	return page, "", err
}

func (f *operationsProvider) ListDisputes(ctx context.Context, query provider.Query, _ string) ([]provider.Dispute, string, error) {
	page, err := call(ctx, f.fakeProvider, resilience.ListDisputes, func() ([]provider.Dispute, error) {
		return slices.DeleteFunc(slices.Clone(f.disputes), func(d provider.Dispute) bool { return query.IntentID != "" && d.IntentID != query.IntentID }), nil
	})
	return page, "", err
}

// made is how often a refund has been made.
func (f *operationsProvider) made(requestID string) (n int) {
	for _, r := range f.refunds {
		if r.RequestID == requestID {
			n++
		}
	}
	return n
}

func (f *operationsProvider) refunded(intentID string) (sum int64) {
	for _, r := range f.refunds {
		if r.IntentID == intentID && r.State == provider.RefundSucceeded {
			sum += r.Amount
		}
	}
	return sum
}

// move does what a customer, a bank or time does to those of an order's intents that are in a state.
func (f *fakeProvider) move(orderID string, from, to provider.IntentState, declineCode string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, intent := range f.intents {
		if intent.OrderID == orderID && intent.State == from {
			intent.State, intent.DeclineCode = to, declineCode
		}
	}
}

// oneCallProvider is a provider.Charger. It replays a key's first answer, a decline too, unless keyLifetime is 0.
type oneCallProvider struct {
	provider.OneCall
	fake        *fakeProvider
	keyLifetime time.Duration
	answers     map[string]func() (provider.Intent, error)
	healed      bool // cardBroken works
}

func withOneCall(keyLifetime time.Duration) func(*Deps) {
	return func(deps *Deps) {
		deps.Provider = &oneCallProvider{fake: &fakeProvider{}, keyLifetime: keyLifetime, answers: map[string]func() (provider.Intent, error){}}
	}
}

func (f *oneCallProvider) KeyLifetime() time.Duration      { return f.keyLifetime }
func (f *oneCallProvider) Probe(ctx context.Context) error { return f.fake.Probe(ctx) }

func (f *oneCallProvider) Retrieve(ctx context.Context, id string) (provider.Intent, error) {
	return f.fake.Retrieve(ctx, id)
}

func (f *oneCallProvider) Charge(ctx context.Context, order provider.Order) (provider.Intent, error) {
	return f.fake.run(ctx, resilience.Confirm, order.ID, func() (charge provider.Intent, err error) {
		if answer := f.answers[order.Key]; answer != nil && f.keyLifetime > 0 {
			return answer()
		}
		f.answers[order.Key] = func() (provider.Intent, error) { return charge, err }
		state := provider.IntentSucceeded
		switch {
		case order.PaymentMethod == cardDeclined:
			return charge, &provider.Decline{Code: "insufficient_funds"}
		case order.PaymentMethod == cardBroken && !f.healed:
			return charge, &provider.Decline{Code: "processing_error", Retryable: true}
		case order.PaymentMethod == cardSlow:
			state = provider.IntentProcessing
		}
		return f.fake.add(provider.Intent{State: state, OrderID: order.ID, Deployment: order.Deployment, Amount: order.Amount, Currency: order.Currency}), nil
	})
}

func (f *oneCallProvider) ListCharges(ctx context.Context, orderID string) ([]provider.Intent, error) {
	return call(ctx, f.fake, resilience.Search, func() (charges []provider.Intent, _ error) {
		for _, charge := range f.fake.intents {
			if charge.OrderID == orderID {
				charges = append(charges, *charge)
			}
		}
		return charges, nil
	})
}

// authorizingProvider is a provider.Authorizer: each of its open intents holds the customer's funds.
type authorizingProvider struct {
	*fullProvider
	declinedKeys map[string]bool
	declines     int // how many more keys are declined for now
}

func withAuthorizer(deps *Deps) {
	deps.Provider = &authorizingProvider{fullProvider: newFullProvider("the shop's account"), declinedKeys: map[string]bool{}}
}

func (*authorizingProvider) CreateAuthorizes() {}

func (f *authorizingProvider) Create(ctx context.Context, order provider.Order) (provider.Intent, error) {
	if !f.declinedKeys[order.Key] && f.declines > 0 {
		f.declinedKeys[order.Key], f.declines = true, f.declines-1
	}
	if f.declinedKeys[order.Key] {
		return provider.Intent{}, &provider.Decline{Code: "processing_error", Retryable: true}
	}
	return f.fullProvider.Create(ctx, order)
}
