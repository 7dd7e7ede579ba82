// Package onecall is an adapter to copy and change, for a provider that can only charge
// in one call: docs/guides/one-call-provider.md has the steps.
//
// It keeps its charges in memory, so it runs with nothing behind it, and forgets them when
// the process ends. Replace the body of each method with a call to your provider.
package onecall

import (
	"context"
	"crypto/rand"
	"fmt"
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

// Adapter is a provider.Charger.
type Adapter struct {
	provider.OneCall

	mu      sync.Mutex
	byID    map[string]provider.Intent
	byKey   map[string]provider.Intent
	byOrder map[string][]provider.Intent
}

// The services ask for Charger at run time, where a misspelt method would go unnoticed.
var _ interface {
	provider.Provider
	provider.Charger
} = (*Adapter)(nil)

// New makes an adapter. The order service makes one too, so New should make no call.
func New() *Adapter {
	return &Adapter{byID: map[string]provider.Intent{}, byKey: map[string]provider.Intent{}, byOrder: map[string][]provider.Intent{}}
}

// Charge takes the money.
func (a *Adapter) Charge(ctx context.Context, order provider.Order) (provider.Intent, error) {
	if order.PaymentMethod == emptyAccount {
		return provider.Intent{}, &provider.Decline{Code: "insufficient_funds"}
	}
	charge := a.take(order)
	if order.PaymentMethod == silentAccount {
		// Without an answer, an adapter cannot know whether money moved. So this is no Decline.
		<-ctx.Done()
		return provider.Intent{}, fmt.Errorf("no answer from the provider: %w", ctx.Err())
	}
	return charge, nil
}

// take is the provider's own side of Charge. A key that comes again gets the same charge.
func (a *Adapter) take(order provider.Order) provider.Intent {
	a.mu.Lock()
	defer a.mu.Unlock()
	if known, ok := a.byKey[order.Key]; ok {
		return known
	}
	// Have your provider store the order's id and the deployment. Only they lead back to a charge whose reply was lost.
	charge := provider.Intent{
		ID: "charge_" + rand.Text(), State: provider.IntentSucceeded, OrderID: order.ID, Deployment: order.Deployment,
		Amount: order.Amount, Currency: order.Currency, PaymentMethod: order.PaymentMethod, CreatedAt: time.Now(),
	}
	a.byID[charge.ID], a.byKey[order.Key] = charge, charge
	a.byOrder[order.ID] = append(a.byOrder[order.ID], charge)
	return charge
}

// ListCharges returns an order's charges. With a real provider, read every page, and use no search that lags.
func (a *Adapter) ListCharges(_ context.Context, orderID string) ([]provider.Intent, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.byOrder[orderID]), nil
}

// KeyLifetime is what the provider promises. Return 0 if yours takes no idempotency keys, or promises no time.
func (a *Adapter) KeyLifetime() time.Duration { return 24 * time.Hour }

// Retrieve reads a charge.
func (a *Adapter) Retrieve(_ context.Context, chargeID string) (provider.Intent, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	charge, ok := a.byID[chargeID]
	if !ok {
		return provider.Intent{}, provider.ErrNotFound
	}
	return charge, nil
}

// Probe always passes, since this provider is never away.
func (a *Adapter) Probe(context.Context) error { return nil }
