package payment

import (
	"cmp"
	"context"
	"fmt"

	"example.com/payonce/provider"
)

// requestCapture stores the amount before any capture is sent. The first request stands, so every try asks for the same.
func (g *aggregate) requestCapture(amount int64) error {
	switch {
	case amount > g.Amount:
		return fmt.Errorf("%w: the capture's amount, %d, is above the order's, %d", errInvalidCommand, amount, g.Amount)
	case !g.settled():
		g.CaptureAmount = cmp.Or(g.CaptureAmount, amount)
		g.lookSoon()
	}
	return nil
}

// capture takes the stored amount of an authorized intent. It may race another capture, a cancel or the
// hold's expiry. The provider lets only one of them through, and the intent then says which.
func (a attempt) capture(ctx context.Context, p payment) (payment, error) {
	if err := a.lostStateNow(ctx); err != nil { // a restore may have lost a cancel
		return p, err
	}
	intent, err := a.provider.Capture(ctx, p.IntentID, p.CaptureAmount, p.Currency)
	if err != nil {
		return a.failIfFinal(ctx, p, err)
	}
	if intent.State == provider.IntentAuthorized {
		return p, fmt.Errorf("%w: it left intent %s uncaptured", provider.ErrBusy, p.IntentID)
	}
	return a.conclude(ctx, p, intent)
}
