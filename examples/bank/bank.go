// Package bank is a provider adapter to copy and change: docs/guides/own-provider.md has the steps.
//
// It keeps its payments in memory, so it runs with nothing behind it, and forgets them when
// the process ends. Replace the body of each method with a call to your provider.
package bank

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"example.com/payonce/provider"
)

// These payment methods have a fate of their own. Any other is charged.
const (
	emptyAccount  = "empty_account"  // is declined
	silentAccount = "silent_account" // is charged, but the reply never comes
)

// maxAmount is the most that this bank moves at once, in minor units.
const maxAmount = 10_000_000

// Adapter is a provider.Provider, Lister and AmountChecker.
type Adapter struct {
	mu      sync.Mutex
	intents []*provider.Intent // oldest first
	byID    map[string]*provider.Intent
	byKey   map[string]*provider.Intent
	debits  map[string][]int64 // by order id: the bank's own record of the money that it took
}

// The services ask for the optional interfaces at run time, where a misspelt method would go unnoticed.
var _ interface {
	provider.Provider
	provider.Lister
	provider.AmountChecker
} = (*Adapter)(nil)

// New makes an adapter. The order service makes one too, for CheckAmount alone, so New should make no call.
func New() *Adapter {
	return &Adapter{byID: map[string]*provider.Intent{}, byKey: map[string]*provider.Intent{}, debits: map[string][]int64{}}
}

// Create makes an intent and moves no money. A key that comes again gets the same intent.
func (a *Adapter) Create(_ context.Context, order provider.Order) (provider.Intent, error) {
	// Orders from other producers have not been through the order API's check.
	if err := a.CheckAmount(order.Amount, order.Currency); err != nil {
		return provider.Intent{}, fmt.Errorf("%w: %w", provider.ErrUnsendableAmount, err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if known, ok := a.byKey[order.Key]; ok {
		return *known, nil
	}
	// Have your provider store the order's id and the deployment: the audit goes by them. With
	// the key's hash and the customer too, `payonce recover` can rebuild an order from its intent.
	intent := &provider.Intent{
		ID: "bank_" + rand.Text(), State: provider.IntentOpen, OrderID: order.ID, Deployment: order.Deployment,
		Amount: order.Amount, Currency: order.Currency, PaymentMethod: order.PaymentMethod, CreatedAt: time.Now(),
		KeyHash: order.KeyHash, CustomerID: order.CustomerID,
		// The shop's staff find a payment by these, and a rebuilt order gets them back.
		ProviderCustomer: order.ProviderCustomer, Reference: order.Reference, Metadata: maps.Clone(order.Metadata),
	}
	a.intents = append(a.intents, intent)
	a.byID[intent.ID], a.byKey[order.Key] = intent, intent
	return *intent, nil
}

// Confirm charges an open intent, and returns any other as it is.
func (a *Adapter) Confirm(ctx context.Context, intentID string, order provider.Order) (provider.Intent, error) {
	intent, err := a.Retrieve(ctx, intentID)
	if err != nil || intent.State != provider.IntentOpen {
		return intent, err
	}
	if order.PaymentMethod == emptyAccount {
		return provider.Intent{}, &provider.Decline{Code: "insufficient_funds", Advice: "try_again_later"}
	}
	intent, err = a.finish(intentID, provider.IntentSucceeded)
	if order.PaymentMethod == silentAccount {
		// Without an answer, an adapter cannot know whether money moved. So this is no Decline.
		<-ctx.Done()
		return provider.Intent{}, fmt.Errorf("no answer from the bank: %w", ctx.Err())
	}
	return intent, err
}

// Cancel cancels an open intent, and returns any other as it is.
func (a *Adapter) Cancel(_ context.Context, intentID string) (provider.Intent, error) {
	return a.finish(intentID, provider.IntentCanceled)
}

// finish moves an open intent to a final state. Only the first call has an effect,
// which is the promise that your provider must keep.
func (a *Adapter) finish(intentID string, state provider.IntentState) (provider.Intent, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	intent, ok := a.byID[intentID]
	if !ok {
		return provider.Intent{}, provider.ErrNotFound
	}
	if intent.State == provider.IntentOpen {
		intent.State = state
		if state == provider.IntentSucceeded {
			a.debits[intent.OrderID] = append(a.debits[intent.OrderID], intent.Amount)
		}
	}
	return *intent, nil
}

// Retrieve reads the intent.
func (a *Adapter) Retrieve(_ context.Context, intentID string) (provider.Intent, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	intent, ok := a.byID[intentID]
	if !ok {
		return provider.Intent{}, provider.ErrNotFound
	}
	return *intent, nil
}

// Probe always passes, since this bank is never away.
func (a *Adapter) Probe(context.Context) error { return nil }

// ListBetween gives the audit a period's intents, newest first. This bank has only one
// page. With a real provider, pass the cursor on, and set Page.Next while there are more.
func (a *Adapter) ListBetween(_ context.Context, from, to time.Time, _ string) (provider.Page, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	var page provider.Page
	for _, intent := range slices.Backward(a.intents) {
		if !intent.CreatedAt.Before(from) && intent.CreatedAt.Before(to) {
			page.Intents = append(page.Intents, *intent)
		}
	}
	return page, nil
}

// CheckAmount lets the order API refuse what this bank would.
func (a *Adapter) CheckAmount(amount int64, _ string) error {
	if amount > maxAmount {
		return fmt.Errorf("amount must be at most %d", maxAmount)
	}
	return nil
}
