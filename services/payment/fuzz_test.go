package payment

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
)

func FuzzStoredSetbacks(f *testing.F) {
	f.Add(`{"entries":[{"topic":"orders","at":"2026-01-01T00:00:00Z","cause":"c","answer":"a"}],"spent":{"topics":1}}`, false)
	f.Add(`{"entries":[],"doubt":true}`, false)
	f.Add(`{"entries":`, true)
	f.Fuzz(func(t *testing.T, stored string, doubt bool) {
		p := payment{IntentID: "pi_1", Status: statusPending, FailedAttempts: stored}
		failed := p.failedAttempts()
		if !json.Valid([]byte(stored)) {
			require.True(t, p.inDoubt(), "what cannot be read may have been the mark")
		}
		before, length := failed.Doubt, len(failed.Entries)
		entry := attemptEntry{Topic: "orders", At: time.Unix(1, 0).UTC(), Cause: causeBusy}
		require.True(t, failed.add(entry, doubt, true))
		encoded, err := json.Marshal(failed)
		if err != nil {
			t.Skip("Go reads some times that it will not write")
		}
		p.FailedAttempts = string(encoded)
		require.Equal(t, before || doubt, p.inDoubt())
		require.Equal(t, entry, p.failedAttempts().last())
		require.LessOrEqual(t, len(p.failedAttempts().Entries), max(length, maxFailedAttempts))
	})
}

func FuzzCheckOrder(f *testing.F) {
	f.Add("o1", "c1", int64(1999), " usd", " pm ", []byte("o1"))
	f.Add("o1", "\x00", int64(-1), "XXX", "", []byte("o2"))
	f.Fuzz(func(t *testing.T, id, customer string, amount int64, currency, method string, key []byte) {
		event := schemas.OrderCreated{OrderID: id, CustomerID: customer, Amount: amount, Currency: currency, PaymentMethod: method}
		order, err := checkOrder(event, key)
		if err != nil {
			route, _ := classify(err)
			require.Equal(t, retrytopic.RouteDeadLetter, route)
			return
		}
		for _, field := range []string{order.ID, order.CustomerID, order.PaymentMethod} {
			require.True(t, field != "" && len(field) <= maxFieldBytes && utf8.ValidString(field) && !strings.Contains(field, "\x00"), "%q", field)
		}
		require.True(t, order.Amount == amount && amount > 0 && order.ID == id && (len(key) == 0 || string(key) == id))
		require.Regexp(t, `^[A-Z]{3}$`, order.Currency)

		// A copy that is made from the ledger must not conflict with its order.
		event.Currency, event.PaymentMethod = order.Currency, order.PaymentMethod
		again, err := checkOrder(event, key)
		require.NoError(t, err)
		require.True(t, newPayment(order).isFor(again))
	})
}
