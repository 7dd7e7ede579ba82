package billing

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWhichRowsAreBilledAgain(t *testing.T) {
	row := charge{Reference: "r", CustomerID: "c", Amount: 5, Currency: "USD", PaymentMethod: "pm"}
	otherCard, otherHolder := row, row
	otherCard.PaymentMethod, otherHolder.ProviderCustomer = "pm_old", "cus_old"
	otherAmount := row
	otherAmount.Amount = 1
	failure := func(c charge, code, advice string) order {
		return order{charge: c, Status: failed, FailureCode: code, AdviceCode: advice}
	}
	noFunds := failure(row, "insufficient_funds", "")
	for name, c := range map[string]struct {
		history []order
		again   bool
	}{
		"never sent":                         {nil, true},
		"a temporary code":                   {[]order{noFunds}, true},
		"an unlisted code":                   {[]order{failure(row, "generic_decline", "")}, false},
		"advice to try again":                {[]order{failure(row, "do_not_honor", "try_again_later")}, true},
		"advice not to":                      {[]order{failure(row, "insufficient_funds", "do_not_try_again")}, false},
		"advice to check the card":           {[]order{failure(row, "processing_error", "confirm_card_data")}, false},
		"stolen, whatever the advice":        {[]order{failure(row, "stolen_card", "try_again_later")}, false},
		"another card":                       {[]order{failure(otherCard, "stolen_card", "do_not_try_again")}, true},
		"another provider_customer":          {[]order{failure(otherHolder, "resource_missing", "")}, true},
		"back to the stolen card":            {[]order{failure(row, "stolen_card", ""), failure(otherCard, "insufficient_funds", "")}, false},
		"another card after a discard":       {[]order{failure(otherCard, "discarded", "")}, false},
		"a corrected amount":                 {[]order{failure(otherAmount, "amount_too_small", "")}, true},
		"the same amount":                    {[]order{failure(row, "amount_too_small", "")}, false},
		"another amount on a stolen card":    {[]order{failure(otherAmount, "stolen_card", "")}, false},
		"under the cap":                      {slices.Repeat([]order{noFunds}, 2), true},
		"at the cap":                         {slices.Repeat([]order{noFunds}, 3), false},
		"paid, before a duplicate's failure": {[]order{{charge: otherCard, Status: paid}, noFunds}, false},
		"pending":                            {[]order{noFunds, {charge: row, Status: pending}}, false},
	} {
		assert.Equal(t, c.again, decide(row, c.history, 3).tryAgain, name)
	}
}

func TestAnOrderForSomethingElseDoesNotPayARow(t *testing.T) {
	row := charge{CustomerID: "c", Amount: 5, Currency: "USD"}
	for _, other := range []charge{{CustomerID: "d", Amount: 5, Currency: "USD"}, {CustomerID: "c", Amount: 6, Currency: "USD"}, {CustomerID: "c", Amount: 5, Currency: "EUR"}} {
		assert.Equal(t, mismatch, decide(row, []order{{charge: other, Status: paid}}, 3).status, other)
	}
}

func TestARefundedRowIsNotBilledAgain(t *testing.T) {
	row := charge{CustomerID: "c", Amount: 5, Currency: "USD"}
	refunded := order{ID: "refunded", charge: row, Status: paid, AmountCaptured: 5, AmountRefunded: 5}
	noFunds := order{charge: row, Status: failed, FailureCode: "insufficient_funds"}
	assert.Equal(t, result{status: paid, orderID: "refunded", note: "it was refunded in full, and is not billed again"}, decide(row, []order{refunded, noFunds}, 3))
	assert.Equal(t, result{status: pending, orderID: "later"}, decide(row, []order{refunded, {ID: "later", charge: row, Status: pending}}, 3))
}

// Runs of two releases must agree on a row's key.
func TestTheKeyIsStableAndFitsAHeader(t *testing.T) {
	assert.Equal(t, "billing-ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad-2", idempotencyKey("abc", 2))
	assert.Regexp(t, `^[a-z0-9-]{74}$`, idempotencyKey(strings.Repeat("é\n", 85), 0))
}
