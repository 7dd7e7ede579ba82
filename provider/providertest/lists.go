package providertest

import (
	"context"
	"maps"
	"time"

	"example.com/payonce/provider"
)

const (
	// sampleSize is more than the hundred that most providers put on a page.
	sampleSize = 105
	// clockSkew is how far the provider's clock may be from ours.
	clockSkew = time.Minute
)

// A sample is intents in every state, all made within a period.
type sample struct {
	from, to time.Time
	intents  []sampleIntent
}

type sampleIntent struct {
	id    string
	order provider.Order
	state provider.IntentState
}

func (c *checker) createSample() sample {
	c.t.Helper()
	s := sample{from: time.Now().Add(-clockSkew).Truncate(time.Second)}
	state := provider.IntentOpen
	if c.isCharger() {
		state = provider.IntentSucceeded
	}
	for range sampleSize {
		order := c.newOrder(c.GoodMethod)
		s.intents = append(s.intents, sampleIntent{c.start(order).ID, order, state})
	}
	if !c.isCharger() {
		charged, cancelled := &s.intents[0], &s.intents[1]
		c.confirm(charged.id, charged.order)
		c.cancel(cancelled.id)
		charged.state, cancelled.state = provider.IntentSucceeded, provider.IntentCanceled
	}
	s.to = time.Now().Add(clockSkew).Truncate(time.Second)
	return s
}

func (c *checker) readPages(read func(cursor string) (provider.Page, error)) []provider.Intent {
	c.t.Helper()
	return readAll(c, func(cursor string) ([]provider.Intent, string, error) {
		page, err := read(cursor)
		return page.Intents, page.Next, err
	})
}

// query reads every page of ListRefunds or ListDisputes.
func query[T any](c *checker, list func(context.Context, provider.Query, string) ([]T, string, error), q provider.Query) []T {
	c.t.Helper()
	return readAll(c, func(cursor string) ([]T, string, error) { return list(c.ctx, q, cursor) })
}

// readAll follows the cursors to the last page.
func readAll[T any](c *checker, read func(cursor string) (page []T, next string, err error)) (all []T) {
	c.t.Helper()
	used := map[string]bool{}
	for cursor := ""; ; {
		page, next, err := read(cursor)
		c.require(err == nil, "the page at cursor %q failed: %v", cursor, err)
		all = append(all, page...)
		if cursor = next; cursor == "" {
			return all
		}
		c.require(!used[cursor], "the cursor %q came twice, so the pages never end", cursor)
		used[cursor] = true
	}
}

// requireAllListed allows for other intents, since the account may be in use.
func (c *checker) requireAllListed(s sample, listed []provider.Intent) {
	c.t.Helper()
	byID := map[string]provider.Intent{}
	for _, intent := range listed {
		byID[intent.ID] = intent
	}
	for _, want := range s.intents {
		intent, found := byID[want.id]
		c.require(found, "intent %q is on no page", want.id)
		c.require(intent.State == want.state, "intent %q is listed as %q, and should be %q", want.id, intent.State, want.state)
		c.requireDescribes(intent, want.order)
	}
	c.requireDescribes(c.retrieve(s.intents[0].id), s.intents[0].order)
}

// requireDescribes checks the fields by which the pipeline and the audit match an intent with its order.
func (c *checker) requireDescribes(intent provider.Intent, order provider.Order) {
	c.t.Helper()
	c.require(intent.OrderID == order.ID, "an intent has the OrderID %q, not %q", intent.OrderID, order.ID)
	c.require(intent.Deployment == order.Deployment, "an intent has the Deployment %q, not %q", intent.Deployment, order.Deployment)
	c.require(intent.Amount == order.Amount && intent.Currency == order.Currency,
		"an intent is for %d %q, not %d %q", intent.Amount, intent.Currency, order.Amount, order.Currency)
	c.require(intent.Received == nil, "an intent that took no other amount than its own has Received set to %v", intent.Received)
	c.require(!intent.CreatedAt.IsZero(), "an intent has no CreatedAt")
	if c.KeepsShopFields {
		c.require(intent.Reference == order.Reference, "an intent has the Reference %q, not %q", intent.Reference, order.Reference)
		c.require(maps.Equal(intent.Metadata, order.Metadata), "an intent has the Metadata %q, not %q", intent.Metadata, order.Metadata)
		c.require(intent.ProviderCustomer == order.ProviderCustomer,
			"an intent has the ProviderCustomer %q, not %q", intent.ProviderCustomer, order.ProviderCustomer)
	}
}
