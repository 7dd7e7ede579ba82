package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
)

func orderBody(customer string) string {
	return `{"customer_id":"` + customer + `","amount":1999,"currency":"USD","payment_method":"pm_card_visa"}`
}

func TestTheAPIRefusesBadInputAndNamesTheField(t *testing.T) {
	t.Parallel()
	p := rig.Shared(t)
	url, customer := p.Order.URL()+"/v1/orders", rig.NewOrder("").CustomerID
	requireProblem := func(t *testing.T, answer rig.Answer, names string, statuses ...int) {
		t.Helper()
		require.Contains(t, statuses, answer.Status, answer.Body)
		require.Contains(t, answer.Header.Get("Content-Type"), "application/problem+json")
		require.Contains(t, rig.Decode[struct{ Detail string }](t, answer).Detail, names)
	}

	for _, c := range []struct{ name, good, bad, field string }{
		{"missing amount", `"amount":1999,`, ``, "amount"},
		{"zero amount", `1999,`, `0,`, "amount"},
		{"negative amount", `1999,`, `-1999,`, "amount"},
		{"fractional amount", `1999,`, `19.99,`, "amount"},
		{"quoted amount", `1999,`, `"1999",`, "amount"},
		{"amount too large for the provider", `1999,`, `1000000000000,`, "amount"},
		{"amount too large for 64 bits", `1999,`, `99999999999999999999,`, "amount"},
		{"unknown currency", `USD`, `ABC`, "currency"},
		{"unknown field", `{`, `{"tip":1,`, "tip"},
		{"repeated field", `{`, `{"amount":1,`, "amount"},
		{"NUL", `pm_card`, `pm\u0000card`, "payment_method"},
		{"invalid UTF-8", `pm_card`, "pm\xffcard", "payment_method"},
	} {
		t.Run(c.name, func(t *testing.T) {
			answer := rig.Call(t, http.MethodPost, url, strings.Replace(orderBody(customer), c.good, c.bad, 1), "Idempotency-Key: "+customer+c.name)
			requireProblem(t, answer, c.field, http.StatusBadRequest, http.StatusUnprocessableEntity)
		})
	}
	t.Run("a body over 64 KiB", func(t *testing.T) {
		answer := rig.Call(t, http.MethodPost, url, orderBody(customer)+strings.Repeat(" ", 64<<10), "Idempotency-Key: "+customer)
		requireProblem(t, answer, "body", http.StatusRequestEntityTooLarge)
	})
	t.Run("no Idempotency-Key", func(t *testing.T) {
		requireProblem(t, rig.Call(t, http.MethodPost, url, orderBody(customer)), "Idempotency-Key", http.StatusBadRequest)
	})
	t.Run("a used Idempotency-Key with other content", func(t *testing.T) {
		o := p.For(t).Place(check.Healthy)
		o.Amount++
		answer, err := o.Post(p.Order.URL())
		require.NoError(t, err)
		requireProblem(t, answer, "Idempotency-Key", http.StatusUnprocessableEntity)
	})
	require.Empty(t, rig.List[check.Order](t, url+"?customer_id="+customer), "a refused request makes no order")
}

func TestOrdinaryVariationsOfARequestAreTheSameOrder(t *testing.T) {
	t.Parallel()
	p := rig.Shared(t)
	o := rig.NewOrder(check.Healthy)
	o.Amount = 1999
	url, body, key := p.Order.URL()+"/v1/orders", orderBody(o.CustomerID), "Idempotency-Key: key-of-"+o.CustomerID
	p.Submit(o)

	for name, answer := range map[string]rig.Answer{
		"a BOM":               rig.Call(t, http.MethodPost, url, "\ufeff"+body, key),
		"CRLF":                rig.Call(t, http.MethodPost, url, strings.ReplaceAll(body, ",", ",\r\n")+"\r\n", key),
		"a charset":           rig.Call(t, http.MethodPost, url, body, key, "Content-Type: application/json; charset=UTF-8"),
		"lower-case currency": rig.Call(t, http.MethodPost, url, strings.Replace(body, "USD", "usd", 1), key),
		"a quoted key":        rig.Call(t, http.MethodPost, url, body, `Idempotency-Key: "key-of-`+o.CustomerID+`"`),
	} {
		require.Equal(t, http.StatusAccepted, answer.Status, "%s: %s", name, answer.Body)
		require.Equal(t, "/v1/orders/"+o.ID, answer.Header.Get("Location"), name)
	}
	p.RequirePaidOnce(o)
}
