package check

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestALossExcusesOnlyTheStatedLimits(t *testing.T) {
	// forget adds an order that the client of the paid one was given before the loss.
	forget := func(e *Evidence) { e.Accepted = append(e.Accepted, Accepted{"forgotten", e.Orders[0].Content, start}) }
	second := func(status, duplicateOf string) func(*Evidence) {
		return func(e *Evidence) {
			content := e.Orders[0].Content
			e.Orders = append(e.Orders, Order{ID: "second", Content: content, Status: status, FailureCode: "duplicate_request", DuplicateOf: duplicateOf})
			e.Records.Orders = append(e.Records.Orders, Event{"second", content})
			e.Records.Results = append(e.Records.Results, Result{"second", status, content.Amount, content.Currency, start, 0})
			if status == "paid" {
				e.Charges = append(e.Charges, Charge{"second", content.Amount, "usd"})
			}
		}
	}
	wipe := func(results ...Result) func(*Evidence) {
		return func(e *Evidence) {
			e.Wiped, e.Records.Orders = []Records{{Orders: e.Records.Orders, Results: results}}, nil
		}
	}
	paid := sound().Records.Results[0]

	for name, c := range map[string]struct {
		change func(*Evidence)
		want   Kind
	}{
		"an order that no witness saw, sent again": {forget, ""},
		"the same with no loss":                    {func(e *Evidence) { forget(e); e.StateLost = false }, Lost},
		"the same, not sent again":                 {func(e *Evidence) { forget(e); e.Accepted[4].CustomerID = "other" }, Lost},
		"an order that the provider saw":           {func(e *Evidence) { forget(e); e.Charges = append(e.Charges, Charge{OrderID: "forgotten"}) }, Lost},
		"an order that Kafka saw":                  {func(e *Evidence) { forget(e); e.Wiped = []Records{{Orders: []Event{{OrderID: "forgotten"}}}} }, Lost},
		"a second order that names the first":      {second("failed", "paid"), ""},
		"a second order that names another":        {second("failed", "declined"), DuplicateOrder},
		"a second order that is charged":           {second("paid", "paid"), DuplicateOrder},
		"a result that comes again after a wipe":   {wipe(paid), ""},
		"a result that came twice before it":       {wipe(paid, paid), DuplicateResult},
		"a result that changes with it":            {wipe(Result{"paid", "failed", paid.Amount, paid.Currency, start, 0}), WrongStatus},
		"a result that does not come again":        {func(e *Evidence) { wipe(paid)(e); remove(&e.Records.Results, 0) }, MissingResult},
	} {
		t.Run(name, func(t *testing.T) {
			e := sound()
			e.StateLost = true
			c.change(&e)
			if verdict := Judge(e); c.want == "" {
				require.Empty(t, verdict.Violations)
			} else {
				require.NotEmpty(t, verdict.Of(c.want), verdict.Violations)
			}
		})
	}
}
