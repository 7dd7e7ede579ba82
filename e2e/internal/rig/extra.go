package rig

import (
	"fmt"
	"net/http"

	"github.com/stretchr/testify/require"
)

// ChargeAgain makes an intent with the order's id and amount, charges it, and returns its id. more is the rest of its form,
// which names the payment method. The call goes through the proxy, so that traps for the order hold this charge's refunds too.
func (p *Pipeline) ChargeAgain(o *Order, more string) string {
	p.t.Helper()
	answer := Call(p.t, http.MethodPost, p.Provider.URL+"/v1/payment_intents",
		fmt.Sprintf("amount=%d&currency=%s&confirm=true&metadata[order_id]=%s&%s", o.Amount, o.Currency, o.ID, more),
		"Authorization: Bearer sk_test_e2e", "Content-Type: application/x-www-form-urlencoded")
	require.Equal(p.t, http.StatusOK, answer.Status, answer.Body)
	return Decode[struct{ ID string }](p.t, answer).ID
}

// RefundCharge asks a payment or retry process to give back one of the order's charges.
func (p *Process) RefundCharge(o *Order, ref string) (Answer, error) {
	return Try(http.MethodPost, p.URL()+"/v1/charges/"+ref+"/refund", fmt.Sprintf(`{"order_id":%q,"by":"support","reason":"charged twice"}`, o.ID))
}
