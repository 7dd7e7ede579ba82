package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"example.com/payonce/internal/millis"
	"example.com/payonce/provider"
)

// errCannotList keeps the provider unread. The audit then calls itself incomplete
// and reports nothing as missing, rather than take every paid order for uncharged.
var errCannotList = errors.New("the provider's adapter cannot list intents, so the audit cannot see charges: " +
	"implement provider.Lister, as docs/guides/own-provider.md shows")

// rateLimitPause leaves the account's calls to the payments after a 429 that names no time.
const rateLimitPause = time.Second

// troubleAfter is how long a call may fail, with the pause that the provider asks for, before the report says so.
// Its tries can take five minutes, and meanwhile the audit would seem only to be behind.
const troubleAfter = 2 * time.Second

// providerClient makes the audit's calls to the provider, each with a timeout and retries.
type providerClient struct {
	adapter provider.Provider
	hold    holdOff
	// showTrouble, if set, learns of a call that keeps failing before its tries have run out, and with nil that it has passed.
	showTrouble func(context.Context, error)
}

// listsPeriods reports whether the adapter can list one period on its own, newest first.
// A Finder can only list everything since a time, and in any order.
func (c *providerClient) listsPeriods() bool {
	_, ok := c.adapter.(provider.Lister)
	return ok
}

// list reads one page of the intents that were created from one time up to another.
func (c *providerClient) list(ctx context.Context, from, to millis.Time, cursor string) (page provider.Page, err error) {
	start, end := time.UnixMilli(int64(from)), time.UnixMilli(int64(to))
	switch adapter := c.adapter.(type) {
	case provider.Lister:
		page, err = callProvider(ctx, c, func(ctx context.Context) (provider.Page, error) { return adapter.ListBetween(ctx, start, end, cursor) })
	case provider.Finder:
		page, err = callProvider(ctx, c, func(ctx context.Context) (provider.Page, error) { return adapter.List(ctx, start, cursor) })
		page.Intents = slices.DeleteFunc(slices.Clone(page.Intents), func(in provider.Intent) bool { return !in.CreatedAt.Before(end) })
	default:
		return page, errCannotList
	}
	switch {
	case err != nil:
		return page, err
	case slices.ContainsFunc(page.Intents, func(in provider.Intent) bool { return !usableID(in.ID) }):
		return page, providerError(errors.New("it listed an intent without a usable id"))
	case page.Next != "" && page.Next == cursor:
		return page, providerError(errors.New("its list gave the same page again"))
	}
	return page, nil
}

// listRefunds hands over each page of a list. An adapter that cannot list refunds has none.
func (c *providerClient) listRefunds(ctx context.Context, query provider.Query, visit func([]provider.Refund) error) error {
	adapter, ok := c.adapter.(provider.Refunder)
	if !ok {
		return nil
	}
	for cursor, next := "", ""; ; cursor = next {
		page, err := callProvider(ctx, c, func(ctx context.Context) (page []provider.Refund, err error) {
			page, next, err = adapter.ListRefunds(ctx, query, cursor)
			return page, err
		})
		switch {
		case err != nil:
			return fmt.Errorf("list refunds: %w", err)
		case next != "" && next == cursor:
			return providerError(errors.New("its list of refunds gave the same page again"))
		}
		if err := visit(page); err != nil || next == "" {
			return err
		}
	}
}

func (c *providerClient) retrieve(ctx context.Context, intentID string) (provider.Intent, error) {
	return callProvider(ctx, c, func(ctx context.Context) (provider.Intent, error) { return c.adapter.Retrieve(ctx, intentID) })
}

func (c *providerClient) close() {
	if pool, ok := c.adapter.(interface{ CloseIdleConnections() }); ok {
		pool.CloseIdleConnections()
	}
}

func callProvider[T any](ctx context.Context, c *providerClient, call func(context.Context) (T, error)) (answer T, err error) {
	isFinal := func(err error) bool {
		return errors.Is(err, provider.ErrKeyRefused) || errors.Is(err, provider.ErrRejected) || errors.Is(err, provider.ErrNotFound)
	}
	start, shown := time.Now(), false
	err = withRetries(ctx, &c.hold, isFinal, func(callCtx context.Context) (err error) {
		answer, err = call(callCtx)
		wait := provider.RetryAfter(err)
		if wait > 0 || errors.Is(err, provider.ErrRateLimited) {
			c.hold.extend(cmp.Or(wait, rateLimitPause))
		}
		switch {
		case err == nil && shown:
			c.showTrouble(ctx, nil)
		case err != nil && !shown && !isFinal(err) && c.showTrouble != nil && time.Since(start)+wait > troubleAfter:
			shown = true
			c.showTrouble(ctx, providerError(err))
		}
		return err
	})
	if err != nil {
		return answer, providerError(err)
	}
	return answer, nil
}

func providerError(err error) error {
	return fmt.Errorf("read the provider (--provider-url, or your own adapter): %w", err)
}
