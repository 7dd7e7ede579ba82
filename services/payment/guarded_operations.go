package payment

import (
	"context"
	"slices"
	"time"

	"example.com/payonce/provider"
	"example.com/payonce/services/payment/internal/resilience"
)

// This file has guardedProvider's calls to the optional interfaces that move money, or follow it after the charge.

func implements[Interface any](adapter provider.Provider) bool {
	_, ok := adapter.(Interface)
	return ok
}

func (g *guardedProvider) canCapture() bool { return implements[provider.Capturer](g.adapter) }
func (g *guardedProvider) canRefund() bool  { return implements[provider.Refunder](g.adapter) }
func (g *guardedProvider) canListDisputes() bool {
	return implements[provider.DisputeLister](g.adapter)
}
func (g *guardedProvider) createAuthorizes() bool { return implements[provider.Authorizer](g.adapter) }
func (g *guardedProvider) chargesInOneCall() bool { return implements[provider.Charger](g.adapter) }

// namesDeployments reports whether the adapter must fill in an intent's Deployment.
func (g *guardedProvider) namesDeployments() bool {
	return g.canFind() || g.chargesInOneCall() || implements[provider.Lister](g.adapter)
}

func (g *guardedProvider) Capture(ctx context.Context, intentID string, amount int64, currency string) (provider.Intent, error) {
	if !g.canCapture() {
		return provider.Intent{}, &provider.Decline{Code: codeCannotCapture}
	}
	return resilience.Call(ctx, g.caller, resilience.Capture, func(ctx context.Context) (provider.Intent, error) {
		return g.adapter.(provider.Capturer).Capture(ctx, intentID, amount, currency)
	})
}

func (g *guardedProvider) Refund(ctx context.Context, request provider.RefundRequest) (provider.Refund, error) {
	return resilience.Call(ctx, g.caller, resilience.Refund, func(ctx context.Context) (provider.Refund, error) {
		return g.adapter.(provider.Refunder).Refund(ctx, request)
	})
}

func (g *guardedProvider) refundKeyLifetime() time.Duration {
	return g.adapter.(provider.Refunder).KeyLifetime()
}

func (g *guardedProvider) ListRefunds(ctx context.Context, query provider.Query, cursor string) (page []provider.Refund, next string, err error) {
	next, err = resilience.Call(ctx, g.caller, resilience.ListRefunds, func(ctx context.Context) (next string, err error) {
		page, next, err = g.adapter.(provider.Refunder).ListRefunds(ctx, query, cursor)
		return next, err
	})
	return page, next, err
}

func (g *guardedProvider) ListDisputes(ctx context.Context, query provider.Query, cursor string) (page []provider.Dispute, next string, err error) {
	next, err = resilience.Call(ctx, g.caller, resilience.ListDisputes, func(ctx context.Context) (next string, err error) {
		page, next, err = g.adapter.(provider.DisputeLister).ListDisputes(ctx, query, cursor)
		return next, err
	})
	return page, next, err
}

func (g *guardedProvider) refundsOf(ctx context.Context, intentID string) ([]provider.Refund, error) {
	found, err := allPages(func(cursor string) ([]provider.Refund, string, error) {
		return g.ListRefunds(ctx, provider.Query{IntentID: intentID}, cursor)
	})
	return slices.DeleteFunc(found, func(r provider.Refund) bool { return r.IntentID != intentID }), err
}

func (g *guardedProvider) disputesOf(ctx context.Context, intentID string) ([]provider.Dispute, error) {
	found, err := allPages(func(cursor string) ([]provider.Dispute, string, error) {
		return g.ListDisputes(ctx, provider.Query{IntentID: intentID}, cursor)
	})
	return slices.DeleteFunc(found, func(d provider.Dispute) bool { return d.IntentID != intentID }), err
}

// Charge counts as a confirm, which is what the pause and the breaker go by.
func (g *guardedProvider) Charge(ctx context.Context, order provider.Order) (provider.Intent, error) {
	return resilience.Call(ctx, g.caller, resilience.Confirm, func(ctx context.Context) (provider.Intent, error) {
		charge, err := g.adapter.(provider.Charger).Charge(ctx, order)
		return charge, g.blameKey(err)
	})
}

func (g *guardedProvider) chargeKeyLifetime() time.Duration {
	return g.adapter.(provider.Charger).KeyLifetime()
}

func (g *guardedProvider) ListCharges(ctx context.Context, orderID string) ([]provider.Intent, error) {
	return resilience.Call(ctx, g.caller, resilience.Search, func(ctx context.Context) ([]provider.Intent, error) {
		return g.adapter.(provider.Charger).ListCharges(ctx, orderID)
	})
}

// eachPage visits every item of a list that comes in pages.
func eachPage[T any](read func(cursor string) (page []T, next string, err error), visit func(T) error) error {
	for cursor := ""; ; {
		page, next, err := read(cursor)
		for i := 0; err == nil && i < len(page); i++ {
			err = visit(page[i])
		}
		if cursor = next; err != nil || cursor == "" {
			return err
		}
	}
}

func allPages[T any](read func(cursor string) ([]T, string, error)) (all []T, err error) {
	err = eachPage(read, func(item T) error {
		all = append(all, item)
		return nil
	})
	return all, err
}
