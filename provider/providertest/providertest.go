// Package providertest checks that an adapter keeps the rules of package provider.
//
// The pipeline charges an order once only if its adapter keeps those rules, and a broken
// one shows only when something else has gone wrong, such as a lost reply. So run the
// suite in your adapter's tests, against the provider's sandbox or a fake of it:
//
//	func TestConformance(t *testing.T) {
//		sandbox := startSandbox(t)
//		providertest.Run(t, providertest.Fixture{
//			Adapter:          New(sandbox.URL),
//			GoodMethod:       "card_ok",
//			DeclinedMethod:   "card_declined",
//			UnansweredMethod: "card_timeout",
//			Charges:          sandbox.Charges,
//		})
//	}
//
// Each rule is a subtest. It is skipped, and says why, if the adapter lacks its optional interface or the fixture
// lacks a field that it needs. The suite makes about 250 intents and 110 refunds, under ids that are new in each run.
//
// It cannot make a provider fail in every way. Test separately how your adapter reads
// a 5xx, a rate limit and a refused key, and that its errors hold no secret.
package providertest

import (
	"cmp"
	"net/http"
	"slices"
	"testing"
	"time"

	"example.com/payonce/provider"
)

// Fixture is an adapter, and what the suite must know of the provider behind it.
type Fixture struct {
	Adapter provider.Provider

	// GoodMethod is a payment method that is charged at once.
	GoodMethod string
	// DeclinedMethod is a payment method that is declined for good.
	DeclinedMethod string
	// UnansweredMethod is a payment method whose Confirm or Charge gets no answer for some seconds.
	// If your provider has none, put a proxy before it that holds such requests.
	UnansweredMethod string

	// Charges lists the amounts that the provider has taken for an order, in ISO 4217 minor units. It
	// must not ask Adapter: an adapter that is wrong about its charges would confirm its own mistake.
	Charges func(t testing.TB, orderID string) []int64

	// Currency is that of the suite's orders, which are for 2000 minor units. Default: USD.
	Currency string
	// SearchLag is how long the suite waits for a Finder's Search to show a new intent. Default: not at all.
	SearchLag time.Duration
	// NoIdempotencyKeys says that the provider takes none, and skips the rule about Order.Key.
	NoIdempotencyKeys bool

	// KeepsShopFields says that the adapter stores an order's Reference, Metadata and ProviderCustomer. The
	// suite's orders then have them, and a Finder or a Lister must return them. Default: they are not checked.
	KeepsShopFields bool
	// ProviderCustomer is a customer at the provider who can pay with the three methods. Default: orders name none.
	ProviderCustomer string

	// Each field below is optional. The rules that need it are skipped without it.

	// Refunds lists the amounts that the provider has given back for an order. Holds lists those that
	// it has authorized, and has neither taken nor freed. Like Charges, they must not ask Adapter.
	Refunds, Holds func(t testing.TB, orderID string) []int64

	// AuthenticationMethod is a payment method that asks a customer who is present to authenticate.
	AuthenticationMethod string
	// Authenticate plays that customer, who passes or fails. It must not fail the test if the intent was cancelled meanwhile.
	Authenticate func(t testing.TB, actionURL string, pass bool)

	// DebitMethod is a payment method that is processing for a while, and is then charged. FailingDebitMethod fails instead.
	DebitMethod, FailingDebitMethod string
	// DebitTerms and DebitCurrency are those of an order that pays with either. Default: the zero Terms, and Currency.
	DebitTerms    provider.Terms
	DebitCurrency string

	// DisputedMethod is a payment method that is charged, and then disputed.
	DisputedMethod string

	// Webhook makes a request such as the provider sends when an intent, or its refund or dispute,
	// has changed. It signs that with a secret, as of a time. It must not ask Adapter.
	Webhook func(about provider.Subject, intentID, secret string, at time.Time) (http.Header, []byte)

	// Patience is how long the suite waits for an authentication, a debit, a refund or a dispute to show. Default: a minute.
	Patience time.Duration
}

// Run checks every rule that applies to the fixture's adapter.
func Run(t *testing.T, f Fixture) {
	t.Helper()
	if f.Adapter == nil || f.Charges == nil || f.GoodMethod == "" || f.DeclinedMethod == "" || f.UnansweredMethod == "" {
		t.Fatal("a providertest.Fixture needs Adapter, Charges, GoodMethod, DeclinedMethod and UnansweredMethod")
	}
	for _, r := range allRules() {
		t.Run(r.name, func(t *testing.T) { r.run(t, f) })
	}
}

// A rule is one promise of an adapter, with its check.
type rule struct {
	name  string
	check func(*checker)
}

func allRules() []rule {
	return slices.Concat(providerRules, finderRules, listerRules, identifierRules, timekeeperRules, amountCheckerRules,
		capturerRules, refunderRules, disputeListerRules, webhookReaderRules, waitingRules, authorizerRules, chargerRules)
}

func (r rule) run(t testing.TB, f Fixture) {
	f.Currency, f.Patience = cmp.Or(f.Currency, "USD"), cmp.Or(f.Patience, time.Minute)
	r.check(&checker{Fixture: f, t: t, ctx: t.Context(), rule: r.name})
}
