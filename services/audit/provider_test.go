package audit_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/examples/bank"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
	"example.com/payonce/services/audit"
)

// markPaid leaves the charge to the test.
func (w *world) markPaid(o apiOrder) apiOrder {
	w.publish(o)
	w.settle(o, schemas.StatusPaid)
	w.accept(o, "paid")
	return o
}

func TestTheGuidesAdapterIsAudited(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	adapter := bank.New()
	w.deps.Provider = adapter
	create := func(o apiOrder, amount int64, key string) string {
		intent, err := adapter.Create(t.Context(), provider.Order{ID: o.ID, Amount: amount, Currency: o.Currency, Deployment: deployment, Key: o.ID + key})
		require.NoError(t, err)
		return intent.ID
	}
	confirm := func(intentID string) {
		_, err := adapter.Confirm(t.Context(), intentID, provider.Order{})
		require.NoError(t, err)
	}
	right, wrong, missing := w.markPaid(w.newOrder()), w.markPaid(w.newOrder()), w.markPaid(w.newOrder())
	confirm(create(right, right.Amount, "first"))
	confirm(create(wrong, wrong.Amount+1, "first"))
	spare := create(right, right.Amount, "spare")

	w.start()
	findings := []string{"mismatched charged " + wrong.ID, "paid_without_charge payments " + missing.ID}
	assert.Empty(t, w.expect(findings...).Unread())
	confirm(spare)
	w.expect(append(findings, "duplicated charged "+right.ID)...)
}

// finderOnly hides an adapter's Lister. It lists oldest first, as a Finder may.
type finderOnly struct {
	provider.Provider
	provider.Finder
}

func (f finderOnly) List(ctx context.Context, since time.Time, cursor string) (provider.Page, error) {
	page, err := f.Finder.List(ctx, since, cursor)
	slices.Reverse(page.Intents)
	return page, err
}

func TestOpenIntentsAreLookedUpInBulkThroughAListerOrAFinder(t *testing.T) {
	t.Parallel()
	for name, restrict := range map[string]func(provider.Provider) provider.Provider{
		"Lister": func(p provider.Provider) provider.Provider { return p },
		"Finder": func(p provider.Provider) provider.Provider { return finderOnly{p, p.(provider.Finder)} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.deps.Provider = restrict(w.deps.Provider)
			open := map[apiOrder]*intent{}
			for i := range 130 { // two pages, over three old seconds
				o := w.place()
				open[o] = w.intents.create(o.ID, o.Currency, time.Hour+time.Duration(i%3)*time.Second)
				w.hop(dlq, o, 2, 0)
			}
			w.start()
			assert.Empty(t, w.expect().Unread())

			for o, in := range open {
				w.intents.charge(in, o.Amount)
				w.settle(o, schemas.StatusPaid)
				w.accept(o, "paid")
			}
			w.await("every charge", func(r *audit.Report) bool { return stageOf(r, "charged").Count == 130 })
			w.expect()
		})
	}
}

func TestAnAdapterThatCannotListLeavesTheAuditIncomplete(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.deps.Provider = struct{ provider.Provider }{w.deps.Provider}
	w.pay(w.orderAt(time.Now().Add(-time.Hour)))

	r, err := audit.Check(t.Context(), w.cfg, w.deps)
	require.NoError(t, err)
	assert.Empty(t, names(r))
	assert.Equal(t, []string{"provider"}, r.Unread())
	var table strings.Builder
	require.NoError(t, r.WriteTable(&table))
	assert.Contains(t, table.String(), "implement provider.Lister")
	assert.Contains(t, table.String(), "The audit is incomplete")
	assert.NotContains(t, table.String(), "No findings")
	assert.Contains(t, table.String(), "give it --retry-url", "which is only a warning")
}

type rateLimited struct {
	provider.Provider
	provider.Lister
}

func (rateLimited) ListBetween(context.Context, time.Time, time.Time, string) (provider.Page, error) {
	return provider.Page{}, &provider.RetryAfterError{Wait: time.Minute, Err: provider.ErrRateLimited}
}

func TestAProviderThatAsksForALongPauseShowsItsErrorMeanwhile(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.deps.Provider = rateLimited{}
	w.start()
	w.await("the error", func(r *audit.Report) bool { return sourceOf(r, "provider").Error != "" })
	metrics := w.get("/metrics").Body.String()
	assert.Contains(t, metrics, `payonce_audit_source_up{source="provider"} 0`)
	assert.NotContains(t, metrics, `source="dead-letters"`, "a source that is off raises no alert")
}

func TestWhatWasReceivedCountsAndAnImpossibleAmountMatchesNoOrder(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	partial, krona := w.markPaid(w.newOrder()), w.newOrder()
	w.intents.add(&intent{
		Status: "succeeded", Amount: partial.Amount, Received: 500, Currency: "usd", Created: time.Now().Unix(), Metadata: metadata(partial.ID, deployment),
	})
	// Stripe counts hundredths of a króna, so this is the order's figure and not its amount.
	krona.Amount, krona.Currency = 550, "ISK"
	w.charge(w.markPaid(krona))

	w.start()
	details := map[string]string{}
	for _, f := range w.expect("capture_mismatched charged "+partial.ID, "mismatched charged "+krona.ID).Findings() {
		details[f.OrderID] = f.Detail
	}
	assert.Contains(t, details[partial.ID], "but 5.00 USD at charged")
	assert.Contains(t, details[krona.ID], `but for 550 "ISK (provider's `)
}

func TestAnOpenIntentThatTheProviderForgetsStopsNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	o := w.place()
	w.intents.create(o.ID, o.Currency, time.Hour)
	w.hop(dlq, o, 2, 0)
	w.start()
	w.expect()

	w.intents.mu.Lock()
	w.intents.intents = nil
	w.intents.mu.Unlock()
	w.settle(o, schemas.StatusPaid)
	w.accept(o, "paid")
	assert.Empty(t, w.expect("paid_without_charge payments "+o.ID).Unread())
}
