package bank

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
		KeepsShopFields:  true,
		ProviderCustomer: "account_holder",
		// With a real provider, ask its sandbox here, by some other way than the adapter.
		Charges: func(_ testing.TB, orderID string) []int64 {
			adapter.mu.Lock()
			defer adapter.mu.Unlock()
			return adapter.debits[orderID]
		},
	})
}
