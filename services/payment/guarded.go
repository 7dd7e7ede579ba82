package payment

import (
	"context"
	"errors"
	"fmt"
	"time"

	"example.com/payonce/provider"
	"example.com/payonce/services/payment/internal/resilience"
)

// unnamedAccount stands for the account of a provider that is no Identifier.
const unnamedAccount = "a provider that does not name its account"

// guardedProvider is the provider as one attempt sees it. Each call goes through
// package resilience, for the pause, the breaker, the rate limit and the timeout.
type guardedProvider struct {
	adapter provider.Provider
	caller  *resilience.Caller
	// accountProven reports whether the key's account is known to be the ledger's.
	accountProven func() bool

	retrieveFailed bool // the last Retrieve did
}

func (g *guardedProvider) Create(ctx context.Context, order provider.Order) (provider.Intent, error) {
	return resilience.Call(ctx, g.caller, resilience.Create, func(ctx context.Context) (provider.Intent, error) {
		intent, err := g.adapter.Create(ctx, order)
		return intent, g.blameKey(err)
	})
}

// blameKey makes an unknown payment method wait. Until an intent has been made, the key is as likely to be wrong as the order.
func (g *guardedProvider) blameKey(err error) error {
	if decline, ok := errors.AsType[*provider.Decline](err); ok && decline.UnknownMethod && !g.accountProven() {
		return fmt.Errorf("%w (its account does not know the payment method, and has taken no order yet)", provider.ErrKeyRefused)
	}
	return err
}

func (g *guardedProvider) Confirm(ctx context.Context, intentID string, order provider.Order) (provider.Intent, error) {
	return resilience.Call(ctx, g.caller, resilience.Confirm, func(ctx context.Context) (provider.Intent, error) {
		return g.adapter.Confirm(ctx, intentID, order)
	})
}

func (g *guardedProvider) Retrieve(ctx context.Context, intentID string) (provider.Intent, error) {
	intent, err := resilience.Call(ctx, g.caller, resilience.Retrieve, func(ctx context.Context) (provider.Intent, error) {
		return g.adapter.Retrieve(ctx, intentID)
	})
	if g.retrieveFailed = err != nil; err == nil && intent.State != provider.IntentOpen {
		g.caller.ConfirmArrived()
	}
	return intent, err
}

func (g *guardedProvider) Cancel(ctx context.Context, intentID string) (provider.Intent, error) {
	if g.chargesInOneCall() { // it is always too late
		return g.Retrieve(ctx, intentID)
	}
	return resilience.Call(ctx, g.caller, resilience.Cancel, func(ctx context.Context) (provider.Intent, error) {
		return g.adapter.Cancel(ctx, intentID)
	})
}

func (g *guardedProvider) Account(ctx context.Context) (string, error) {
	identifier, ok := g.adapter.(provider.Identifier)
	if !ok {
		return unnamedAccount, nil
	}
	return resilience.Call(ctx, g.caller, resilience.Account, identifier.Account)
}

// listing reads the pages of the intents made since a time. It is nil if the adapter is neither a Lister nor a Finder.
func (g *guardedProvider) listing(since time.Time) func(ctx context.Context, cursor string) (provider.Page, error) {
	from, to := since.Truncate(time.Second), time.Now().Add(time.Hour).Truncate(time.Second) // the provider's clock may be ahead
	lister, ok := g.adapter.(provider.Lister)
	switch {
	case ok:
		return func(ctx context.Context, cursor string) (provider.Page, error) {
			return resilience.Call(ctx, g.caller, resilience.List, func(ctx context.Context) (provider.Page, error) {
				return lister.ListBetween(ctx, from, to, cursor)
			})
		}
	case g.canFind():
		return func(ctx context.Context, cursor string) (provider.Page, error) { return g.List(ctx, from, cursor) }
	}
	return nil
}

// canFind reports whether the adapter is a Finder. The three methods below need that.
func (g *guardedProvider) canFind() bool { return implements[provider.Finder](g.adapter) }

func (g *guardedProvider) CancelDuplicate(ctx context.Context, intentID string) (provider.Intent, error) {
	return resilience.Call(ctx, g.caller, resilience.Cancel, func(ctx context.Context) (provider.Intent, error) {
		return g.adapter.(provider.Finder).CancelDuplicate(ctx, intentID)
	})
}

func (g *guardedProvider) Search(ctx context.Context, orderID, cursor string) (provider.Page, error) {
	return resilience.Call(ctx, g.caller, resilience.Search, func(ctx context.Context) (provider.Page, error) {
		return g.adapter.(provider.Finder).Search(ctx, orderID, cursor)
	})
}

func (g *guardedProvider) List(ctx context.Context, since time.Time, cursor string) (provider.Page, error) {
	return resilience.Call(ctx, g.caller, resilience.List, func(ctx context.Context) (provider.Page, error) {
		return g.adapter.(provider.Finder).List(ctx, since, cursor)
	})
}
