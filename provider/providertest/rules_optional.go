package providertest

import (
	"errors"
	"math"
	"slices"
	"time"

	"example.com/payonce/provider"
)

var (
	finderRules = []rule{
		{"Finder: Search finds the order's intents, and no others", searchReturnsTheOrders},
		{"Finder: List misses no intent, and describes each", listMissesNone},
		{"Finder: a duplicate stays marked, and is never charged", duplicateStaysMarked},
		{"Finder: a late CancelDuplicate returns the charged intent", lateCancelDuplicate},
	}
	listerRules = []rule{
		{"Lister: ListBetween misses no intent, and describes each", listBetweenMissesNone},
		{"Lister: a period includes its start and not its end", periodIsHalfOpen},
	}
	identifierRules    = []rule{{"Identifier: the account has a lasting name", accountHasAName}}
	timekeeperRules    = []rule{{"Timekeeper: Now agrees with this machine's clock", clocksAgree}}
	amountCheckerRules = []rule{{"AmountChecker: an amount that passes can be sent exactly", passedAmountsAreSent}}
)

// An order that the ledger has lost is charged again if the search misses its intent.
func searchReturnsTheOrders(c *checker) {
	finder := optional[provider.Finder](c)
	order := c.newOrder(c.GoodMethod)
	ours := c.create(order)
	c.create(c.newOrder(c.GoodMethod))
	if _, err := finder.Search(c.ctx, order.ID, ""); errors.Is(err, provider.ErrRejected) {
		c.t.Skip("the provider has no search")
	}
	search := func(cursor string) (provider.Page, error) { return finder.Search(c.ctx, order.ID, cursor) }
	intents := c.readPages(search)
	for deadline := time.Now().Add(c.SearchLag); len(intents) == 0 && time.Now().Before(deadline); intents = c.readPages(search) {
		time.Sleep(time.Second)
	}
	c.require(len(intents) > 0, "the search found nothing within the fixture's SearchLag")
	for _, found := range intents {
		c.require(found.ID == ours.ID, "the search for order %q returned intent %q of order %q", order.ID, found.ID, found.OrderID)
		c.requireDescribes(found, order)
	}
}

func listMissesNone(c *checker) {
	finder := optional[provider.Finder](c)
	s := c.createSample()
	c.requireAllListed(s, c.readPages(func(cursor string) (provider.Page, error) { return finder.List(c.ctx, s.from, cursor) }))

	// The pipeline lists again from a second in which it has seen intents, and forgets those that it had.
	newest := c.retrieve(s.intents[len(s.intents)-1].id)
	since := c.readPages(func(cursor string) (provider.Page, error) {
		return finder.List(c.ctx, newest.CreatedAt.Truncate(time.Second), cursor)
	})
	c.require(slices.ContainsFunc(since, func(i provider.Intent) bool { return i.ID == newest.ID }), "List since the second of an intent's CreatedAt leaves it out")

	later := c.readPages(func(cursor string) (provider.Page, error) { return finder.List(c.ctx, s.to.Add(time.Hour), cursor) })
	c.require(len(later) == 0, "List since an hour from now returned %d intents", len(later))
}

// A cancelled intent without the mark says that its order has failed.
func duplicateStaysMarked(c *checker) {
	finder := optional[provider.Finder](c)
	order := c.newOrder(c.GoodMethod)
	id := c.create(order).ID
	intent, err := finder.CancelDuplicate(c.ctx, id)
	c.requireState("CancelDuplicate", c.answer("CancelDuplicate", id, intent, err), provider.IntentCanceled)

	answers := map[string]provider.Intent{"CancelDuplicate": intent, "Confirm": c.confirm(id, order), "Retrieve": c.retrieve(id)}
	if !c.NoIdempotencyKeys {
		answers["a repeated Create"] = c.create(order)
	}
	for call, intent := range answers {
		c.requireState(call, intent, provider.IntentCanceled)
		c.require(intent.Duplicate, "%s returned the intent without Duplicate", call)
	}
	c.requireCharges("CancelDuplicate and Confirm", order, 0)

	failed := c.cancel(c.create(c.newOrder(c.GoodMethod)).ID)
	c.require(!failed.Duplicate, "a plain Cancel set Duplicate")
}

// If a spare intent turns out to be charged, the pipeline must adopt it and confirm no other.
func lateCancelDuplicate(c *checker) {
	finder := optional[provider.Finder](c)
	order := c.newOrder(c.GoodMethod)
	id := c.create(order).ID
	c.confirm(id, order)
	intent, err := finder.CancelDuplicate(c.ctx, id)
	c.requireState("Confirm and CancelDuplicate", c.answer("CancelDuplicate", id, intent, err), provider.IntentSucceeded)
	c.require(!intent.Duplicate && !c.retrieve(id).Duplicate, "a charged intent has Duplicate set")
}

func listBetweenMissesNone(c *checker) {
	lister := optional[provider.Lister](c)
	s := c.createSample()
	listed := c.readPages(func(cursor string) (provider.Page, error) {
		from := s.from
		if cursor == "" {
			from = from.Add(-time.Second) // the later pages are asked for with a later start
		}
		return lister.ListBetween(c.ctx, from, s.to, cursor)
	})
	c.requireAllListed(s, listed)
	newestFirst := func(a, b provider.Intent) int { return b.CreatedAt.Compare(a.CreatedAt) }
	c.require(slices.IsSortedFunc(listed, newestFirst), "the intents are not listed newest first")
}

// The audit reads one period after another, and an intent must not fall between two.
func periodIsHalfOpen(c *checker) {
	lister := optional[provider.Lister](c)
	intent := c.retrieve(c.start(c.newOrder(c.GoodMethod)).ID)
	isListedFrom := func(from time.Time) bool {
		listed := c.readPages(func(cursor string) (provider.Page, error) {
			return lister.ListBetween(c.ctx, from, from.Add(time.Second), cursor)
		})
		return slices.ContainsFunc(listed, func(other provider.Intent) bool { return other.ID == intent.ID })
	}
	second := intent.CreatedAt.Truncate(time.Second)
	c.require(isListedFrom(second), "an intent is missing from the second of its CreatedAt")
	c.require(!isListedFrom(second.Add(-time.Second)), "an intent is listed in the second before its CreatedAt")
	c.require(!isListedFrom(second.Add(time.Second)), "an intent is listed in the second after its CreatedAt")
}

// A ledger stores the name, and compares it at every start.
func accountHasAName(c *checker) {
	identifier := optional[provider.Identifier](c)
	name, err := identifier.Account(c.ctx)
	c.require(err == nil && name != "", "Account returned %q and the error %v", name, err)
	again, err := identifier.Account(c.ctx)
	c.require(err == nil && again == name, "Account returned %q, and then %q and the error %v", name, again, err)
}

func clocksAgree(c *checker) {
	now, err := optional[provider.Timekeeper](c).Now(c.ctx)
	c.require(err == nil && time.Since(now).Abs() < clockSkew, "Now returned %s and the error %v", now, err)
}

// The currencies are those in which providers' units tend to differ from ISO 4217's.
func passedAmountsAreSent(c *checker) {
	amounts := optional[provider.AmountChecker](c)
	order := c.newOrder(c.GoodMethod)
	err := amounts.CheckAmount(order.Amount, order.Currency)
	c.require(err == nil, "CheckAmount refused the suite's own orders: %v", err)

	for _, currency := range []string{c.Currency, "JPY", "ISK", "MGA", "KWD"} {
		for _, amount := range []int64{5000, 5001, math.MaxInt64} {
			if amounts.CheckAmount(amount, currency) != nil {
				continue
			}
			order := c.newOrder(c.GoodMethod)
			order.Amount, order.Currency = amount, currency
			name, call := c.firstCall()
			intent, err := call(c.ctx, order)
			if _, declined := errors.AsType[*provider.Decline](err); declined {
				continue // the account may not take this currency
			}
			c.require(err == nil, "CheckAmount passed %d %s, but %s failed: %v", amount, currency, name, err)
			c.require(intent.Currency == "" || intent.Amount == amount && intent.Currency == currency,
				"an order for %d %s got an intent for %d %s", amount, currency, intent.Amount, intent.Currency)
		}
	}
}
