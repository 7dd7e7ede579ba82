package providertest

import (
	"slices"
	"time"

	"example.com/payonce/provider"
)

var disputeListerRules = []rule{{"DisputeLister: a dispute is listed for its intent and for the account", disputeIsListed}}

// The pipeline hears of a dispute from the account's list, and follows it in the intent's.
func disputeIsListed(c *checker) {
	lister := optional[provider.DisputeLister](c)
	c.needs(c.DisputedMethod != "", "DisputedMethod")
	since, id := time.Now().Add(-clockSkew), c.pay(c.newOrder(c.DisputedMethod)).ID
	var disputes []provider.Dispute
	c.await(func() bool {
		disputes = query(c, lister.ListDisputes, provider.Query{IntentID: id})
		return len(disputes) > 0
	})
	c.require(len(disputes) > 0, "the intent had no dispute within the fixture's Patience")
	d := disputes[0]
	c.require(d.ID != "" && d.IntentID == id && !d.CreatedAt.IsZero(), "a dispute of intent %q is %+v", id, d)
	c.require(d.Status.BarsRefunds() || d.Status == provider.DisputeWarningNeedsResponse,
		"a new dispute has the Status %q, and should have one such as %q", d.Status, provider.DisputeNeedsResponse)

	ofAccount := query(c, lister.ListDisputes, provider.Query{Since: since})
	c.require(slices.ContainsFunc(ofAccount, func(o provider.Dispute) bool { return o.ID == d.ID && o.IntentID == id }),
		"dispute %q is on no page of the account's disputes", d.ID)
	undisputed := query(c, lister.ListDisputes, provider.Query{IntentID: c.pay(c.newOrder(c.GoodMethod)).ID})
	c.require(len(undisputed) == 0, "one intent's list has another's dispute")
}
