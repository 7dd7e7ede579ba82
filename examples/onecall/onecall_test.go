package onecall

import (
	"testing"

	"example.com/payonce/provider/providertest"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	adapter := New()
	providertest.Run(t, providertest.Fixture{
		Adapter:          adapter,
		GoodMethod:       "full_account",
		DeclinedMethod:   emptyAccount,
		UnansweredMethod: silentAccount,
		// With a real provider, ask its sandbox here, by some other way than the adapter.
		Charges: func(_ testing.TB, orderID string) (amounts []int64) {
			adapter.mu.Lock()
			defer adapter.mu.Unlock()
			for _, charge := range adapter.byID {
				if charge.OrderID == orderID {
					amounts = append(amounts, charge.Amount)
				}
			}
			return amounts
		},
	})
}
