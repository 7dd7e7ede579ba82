package payment

import (
	"context"

	"example.com/payonce/provider"
)

// An intent that is never confirmed is harmless, unless the adapter is a provider.Authorizer. Then it holds the customer's funds.

// voidSpare cancels an authorization that the ledger has not taken.
func (a attempt) voidSpare(ctx context.Context, spare provider.Intent) error {
	if !a.provider.createAuthorizes() || !spare.State.Cancelable() {
		return nil
	}
	cancel := a.provider.Cancel
	if a.provider.canFind() {
		cancel = a.provider.CancelDuplicate
	}
	_, err := cancel(ctx, spare.ID)
	return err
}

// voidLeftovers is for a record that finds its payment settled. Its last try may have made an authorization
// just as a cancel ended the order, and then lost the reply or failed to void it.
func (a attempt) voidLeftovers(ctx context.Context, p payment) error {
	if !a.provider.createAuthorizes() {
		return nil
	}
	found, err := a.searchIntents(ctx, p.OrderID, a.orderTime(p), nil)
	for i := 0; err == nil && i < len(found); i++ {
		if ours, _ := a.whose(p, found[i]); ours {
			err = a.voidSpare(ctx, found[i])
		}
	}
	return err
}
