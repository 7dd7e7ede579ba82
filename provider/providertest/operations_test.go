package providertest_test

import (
	"context"
	"crypto/rand"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"example.com/payonce/examples/onecall"
	"example.com/payonce/provider"
	"example.com/payonce/provider/internal/stripetest"
	"example.com/payonce/provider/providertest"
	"example.com/payonce/provider/stripe"
)

// A mistake is the one thing that an adapter below gets wrong.
type mistake string

// flawed is the Stripe adapter with a mistake.
type flawed struct {
	*stripe.Adapter
	mistake mistake
}

func (a flawed) Create(ctx context.Context, order provider.Order) (provider.Intent, error) {
	if a.mistake == "ignores the capture method" {
		order.CaptureMethod = ""
	}
	return a.Adapter.Create(ctx, order)
}

func (a flawed) Confirm(ctx context.Context, id string, order provider.Order) (provider.Intent, error) {
	intent, err := a.Adapter.Confirm(ctx, id, order)
	if a.mistake == "takes a debit for paid" && intent.State == provider.IntentProcessing {
		intent.State = provider.IntentSucceeded
	}
	return intent, err
}

func (a flawed) Retrieve(ctx context.Context, id string) (provider.Intent, error) {
	intent, err := a.Adapter.Retrieve(ctx, id)
	switch a.mistake {
	case "forgets the customer's page":
		intent.ActionURL = ""
	case "forgets a failed authentication", "forgets a failed debit":
		intent.DeclineCode = ""
	case "hides a partial capture":
		intent.Received = nil
	}
	return intent, err
}

func (a flawed) Cancel(ctx context.Context, id string) (provider.Intent, error) {
	if a.mistake == "does not cancel a wait" || a.mistake == "does not cancel a hold" {
		return provider.Intent{ID: id, State: provider.IntentCanceled}, nil
	}
	return a.Adapter.Cancel(ctx, id)
}

func (a flawed) Capture(ctx context.Context, id string, amount int64, currency string) (provider.Intent, error) {
	if a.mistake == "always captures in full" {
		amount = 2000
	}
	return a.Adapter.Capture(ctx, id, amount, currency)
}

func (a flawed) Refund(ctx context.Context, request provider.RefundRequest) (provider.Refund, error) {
	switch a.mistake {
	case "drops the refund's key":
		request.Key = rand.Text()
	case "drops the refund's id":
		request.ID = ""
	}
	refund, err := a.Adapter.Refund(ctx, request)
	if err != nil && a.mistake == "calls every failure a rejection" {
		err = provider.ErrRejected
	}
	if err != nil && a.mistake == "calls every failure a decline" {
		err = &provider.Decline{Code: "failed"}
	}
	return refund, err
}

func (a flawed) ListRefunds(ctx context.Context, query provider.Query, cursor string) ([]provider.Refund, string, error) {
	refunds, next, err := a.Adapter.ListRefunds(ctx, query, cursor)
	if a.mistake == "lists one page of refunds" {
		next = ""
	}
	return refunds, next, err
}

func (a flawed) ListDisputes(ctx context.Context, query provider.Query, cursor string) ([]provider.Dispute, string, error) {
	if a.mistake == "lists everyone's disputes" {
		query.IntentID = ""
	}
	return a.Adapter.ListDisputes(ctx, query, cursor)
}

func (a flawed) ReadWebhook(header http.Header, body []byte, secret string) (provider.Hint, error) {
	if a.mistake == "checks no signature" || a.mistake == "checks nothing without a secret" && secret == "" {
		header, secret = stripetest.Sign(string(body), "any", time.Now()), "any"
	}
	hint, err := a.Adapter.ReadWebhook(header, body, secret)
	if a.mistake == "takes a refund for its intent" && hint.About == provider.AboutRefund {
		hint.IntentID = "re_1"
	}
	return hint, err
}

func assertBreaks(t *testing.T, f providertest.Fixture, rule, why string) {
	t.Helper()
	failure, _ := providertest.Outcome(t, rule, f)
	assert.Contains(t, failure, why)
}

func TestEachMistakeInAnOperationBreaksItsRule(t *testing.T) {
	t.Parallel()
	for m, c := range map[mistake]struct{ rule, why string }{
		"ignores the capture method": {"Capturer: a manual Confirm only authorizes", "count of charges is 1, not 0"},
		"always captures in full":    {"Capturer: an intent is captured at most once, for the amount asked", "are [2000], and should be [500]"},
		"hides a partial capture":    {"Capturer: an intent is captured at most once, for the amount asked", "Retrieve returned the intent with Received <nil>"},
		"does not cancel a hold":     {"Capturer: a cancelled hold is never captured", "count of charges is 1, not 0"},

		"drops the refund's key":          {"Refunder: a key refunds once, and a new key refunds again", "refunds are [300 300"},
		"calls every failure a rejection": {"Refunder: a refund of more than is left is declined", "gave no decline code"},
		"calls every failure a decline":   {"Refunder: a timeout is an unknown outcome, never a decline", "although it may have refunded"},
		"lists one page of refunds":       {"Refunder: ListRefunds misses no refund, and describes each", "is on no page"},
		"drops the refund's id":           {"Refunder: ListRefunds misses no refund, and describes each", "RequestID: OrderID"},

		"lists everyone's disputes": {"DisputeLister: a dispute is listed for its intent and for the account", "has another's dispute"},

		"takes a refund for its intent":   {"WebhookReader: a signed webhook names its intent", "IntentID:re_1"},
		"checks no signature":             {"WebhookReader: a webhook that anyone could have sent is refused", "signed with another secret"},
		"checks nothing without a secret": {"WebhookReader: a webhook that anyone could have sent is refused", "the empty secret"},

		"forgets the customer's page":     {"waiting: an intent waits for its customer, and is then charged", "no ActionURL"},
		"forgets a failed authentication": {"waiting: a failed authentication leaves a decline code", "has no DeclineCode"},
		"does not cancel a wait":          {"waiting: an intent cancelled while it waits for its customer is never charged", "count of charges is 1, not 0"},
		"takes a debit for paid":          {"waiting: a debit is processing, and is then charged once", `should be "processing"`},
		"forgets a failed debit":          {"waiting: a failed debit leaves a decline code", "has no DeclineCode"},
	} {
		t.Run(string(m), func(t *testing.T) {
			t.Parallel()
			adapter, mock := stripetest.Start(t)
			f := mock.Fixture(t)
			f.Adapter = flawed{adapter, m}
			assertBreaks(t, f, c.rule, c.why)
		})
	}
}

func TestARuleThatLacksItsFixtureIsSkippedAndSaysWhy(t *testing.T) {
	t.Parallel()
	adapter, _ := stripetest.Start(t)
	for rule, field := range map[string]string{
		"Refunder: a key refunds once, and a new key refunds again":             "Refunds",
		"DisputeLister: a dispute is listed for its intent and for the account": "DisputedMethod",
		"WebhookReader: a signed webhook names its intent":                      "Webhook",
		"waiting: a failed authentication leaves a decline code":                "AuthenticationMethod and Authenticate",
		"waiting: a failed debit leaves a decline code":                         "FailingDebitMethod",
		"only an Authorizer's Create holds funds":                               "Holds",
	} {
		_, skipped := providertest.Outcome(t, rule, providertest.Fixture{Adapter: adapter})
		assert.Equal(t, "this rule needs the fixture's "+field, skipped)
	}
}

// authorizer uses Stripe as a provider that cannot make an empty payment.
type authorizer struct {
	provider.Provider
	stripe  *stripe.Adapter
	mistake mistake
}

func (authorizer) CreateAuthorizes() {}

func asOpen(intent provider.Intent, err error) (provider.Intent, error) {
	if intent.State == provider.IntentAuthorized {
		intent.State = provider.IntentOpen
	}
	return intent, err
}

func (a authorizer) Create(ctx context.Context, order provider.Order) (provider.Intent, error) {
	order.CaptureMethod = provider.CaptureManual
	intent, err := a.stripe.Create(ctx, order)
	if err != nil || order.PaymentMethod == "pm_mock_slow" { // its Confirm is to get no answer
		return intent, err
	}
	return asOpen(a.stripe.Confirm(ctx, intent.ID, order))
}

func (a authorizer) Confirm(ctx context.Context, id string, order provider.Order) (provider.Intent, error) {
	switch {
	case order.PaymentMethod == "pm_mock_slow":
		return a.stripe.Confirm(ctx, id, order)
	case a.mistake == "charges beside the hold":
		another, _ := a.stripe.Create(ctx, order)
		another, err := a.stripe.Confirm(ctx, another.ID, order)
		another.ID = id
		return another, err
	}
	return a.stripe.Capture(ctx, id, order.Amount, order.Currency)
}

func (a authorizer) Retrieve(ctx context.Context, id string) (provider.Intent, error) {
	return asOpen(a.stripe.Retrieve(ctx, id))
}

func TestAnAuthorizerPassesUnlessItLeavesAHold(t *testing.T) {
	t.Parallel()
	adapter, mock := stripetest.Start(t)
	f := mock.Fixture(t)
	f.AuthenticationMethod, f.DebitMethod, f.FailingDebitMethod = "", "", ""
	good := authorizer{Provider: adapter, stripe: adapter}
	f.Adapter = good
	providertest.Run(t, f)

	f.Adapter = struct{ provider.Provider }{good}
	assertBreaks(t, f, "only an Authorizer's Create holds funds", "must be a provider.Authorizer")
	f.Adapter = authorizer{adapter, adapter, "charges beside the hold"}
	assertBreaks(t, f, "Authorizer: Confirm captures the hold that Create made", "holds are [2000]")
	f.Adapter = authorizer{Provider: flawed{adapter, "does not cancel a hold"}, stripe: adapter}
	assertBreaks(t, f, "Authorizer: Cancel frees the hold", "holds are [2000]")
}

// charger is the one-call example with a mistake.
type charger struct {
	*onecall.Adapter
	mistake mistake
}

func (a charger) Charge(ctx context.Context, order provider.Order) (provider.Intent, error) {
	if a.mistake == "drops the key" || a.mistake == "none, but has no keys" {
		order.Key = rand.Text()
	}
	charge, err := a.Adapter.Charge(ctx, order)
	if err != nil && a.mistake == "calls a decline a rejection" {
		err = provider.ErrRejected
	}
	if err != nil && a.mistake == "calls a timeout a decline" {
		err = &provider.Decline{Code: "timeout"}
	}
	return charge, err
}

func (a charger) ListCharges(ctx context.Context, orderID string) ([]provider.Intent, error) {
	charges, err := a.Adapter.ListCharges(ctx, orderID)
	if a.mistake == "lists one charge" {
		charges = charges[:1]
	}
	return charges, err
}

func (a charger) KeyLifetime() time.Duration {
	if a.mistake == "none, but has no keys" {
		return 0
	}
	return a.Adapter.KeyLifetime()
}

func chargerFixture(m mistake) providertest.Fixture {
	adapter := onecall.New()
	return providertest.Fixture{
		Adapter: charger{adapter, m}, GoodMethod: "full_account", DeclinedMethod: "empty_account", UnansweredMethod: "silent_account",
		Charges: func(t testing.TB, orderID string) (amounts []int64) {
			charges, _ := adapter.ListCharges(t.Context(), orderID)
			for _, charge := range charges {
				amounts = append(amounts, charge.Amount)
			}
			return amounts
		},
	}
}

func TestEachMistakeOfAChargerBreaksItsRule(t *testing.T) {
	t.Parallel()
	for m, c := range map[mistake]struct{ rule, why string }{
		"drops the key":               {"Charger: a key charges once", "count of charges is 5, not 1"},
		"lists one charge":            {"Charger: ListCharges misses none of an order's charges, and describes each", "ListCharges returned 1"},
		"calls a decline a rejection": {"Charger: a decline has a code and moves no money", "gave no decline code"},
		"calls a timeout a decline":   {"Charger: a timeout is an unknown outcome, never a decline", "although it may have charged"},
	} {
		assertBreaks(t, chargerFixture(m), c.rule, c.why)
	}
}

func TestAChargerWithNoKeysPasses(t *testing.T) {
	t.Parallel()
	providertest.Run(t, chargerFixture("none, but has no keys"))
}
