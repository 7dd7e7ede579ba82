package payment

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"slices"
	"time"

	"example.com/payonce/provider"
)

const (
	// searchLag is twice the longest that a provider's search may take to show an intent.
	searchLag = 2 * time.Hour
	// An intent can appear in the list after a newer one, and can be given its order's
	// id later. So each scan reads again the last overlapTime, or the last overlapCount
	// intents if they reach further back. That many fit on the page that it needs anyway.
	overlapTime  = 5 * time.Second
	overlapCount = 80
)

// recentIntents covers the search's lag. A list does not lag, but cannot be asked for
// one order, so all the attempts of a process share one index of the account's last
// two hours. It is filled when first needed, and each later scan adds only what is new.
type recentIntents struct {
	seed maphash.Seed
	// turn is held to touch the fields below. A channel, unlike a mutex, lets a waiter give up.
	turn chan struct{}

	entries []recentIntent // oldest first
	upTo    time.Time      // when the last finished scan began
	scan    *scan          // one that was cut short; the next caller goes on with it
}

type recentIntent struct {
	order   uint64 // a hash of the order's id
	created int64  // in Unix seconds
	id      string
}

type scan struct {
	began, since time.Time
	cursor       string
	entries      []recentIntent
}

type listFunc func(ctx context.Context, since time.Time, cursor string) (provider.Page, error)

func newRecentIntents() *recentIntents {
	return &recentIntents{seed: maphash.MakeSeed(), turn: make(chan struct{}, 1)}
}

// of returns the ids of the order's recent intents, by a scan that began after this call did.
func (r *recentIntents) of(ctx context.Context, orderID string, list listFunc) ([]string, error) {
	asked := time.Now()
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	for !r.upTo.After(asked) {
		if err := r.readPage(ctx, list); err != nil {
			return nil, err
		}
	}

	var ids []string
	order := maphash.String(r.seed, orderID)
	for _, entry := range r.entries {
		if entry.order == order {
			ids = append(ids, entry.id)
		}
	}
	return ids, nil
}

func (r *recentIntents) readPage(ctx context.Context, list listFunc) error {
	now := time.Now()
	horizon := now.Add(-searchLag)
	if r.scan == nil || r.scan.began.Before(horizon) {
		since := horizon.Unix()
		if n := len(r.entries); n > overlapCount {
			since = max(since, min(r.entries[n-overlapCount].created, r.entries[n-1].created-int64(overlapTime.Seconds())))
		}
		r.scan = &scan{began: now, since: time.Unix(since, 0)}
	}
	s := r.scan
	page, err := list(ctx, s.since, s.cursor)
	if err != nil {
		if errors.Is(err, provider.ErrRejected) {
			r.scan = nil // the cursor may be what it refuses
		}
		return err
	}
	for _, intent := range page.Intents {
		s.entries = append(s.entries, recentIntent{maphash.String(r.seed, intent.OrderID), intent.CreatedAt.Unix(), intent.ID})
	}
	if s.cursor = page.Next; s.cursor != "" {
		return nil
	}

	slices.SortFunc(s.entries, func(a, b recentIntent) int { return cmp.Compare(a.created, b.created) })
	// The scan replaces what the index had for its own period.
	r.entries = append(slices.DeleteFunc(r.entries, func(e recentIntent) bool {
		return e.created < horizon.Unix() || e.created >= s.since.Unix()
	}), s.entries...)
	r.upTo, r.scan = s.began, nil
	return nil
}
