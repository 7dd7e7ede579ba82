package operations

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/internal/rig"
)

func TestAPartialCaptureBoundsTheRefunds(t *testing.T) {
	t.Parallel()
	p := rig.Shared(t)
	o := authorized(p)
	require.Empty(t, p.Charges()[o.ID])
	require.Empty(t, p.Results()[o.ID])
	requireRefusal(t, p.AskToRefund(o, "key", 0), http.StatusConflict, "only a paid order")
	requireRefusal(t, p.AskToCapture(o, o.Amount+1), http.StatusUnprocessableEntity, "authorized")

	p.Capture(o, 700)
	requireCaptured(t, p, o, 700)
	p.Capture(o, 700) // it is safe to repeat
	requireRefusal(t, p.AskToRefund(o, "key", 701), http.StatusUnprocessableEntity, "the 700 that is left")
	p.Refund(o, "key", 0)
	requireRefunded(t, p, o, 700)
	require.Len(t, p.Provider.Calls(rig.Capture, o), 1)
}

// holdCapture has a capture of 700 accepted, and holds its call.
func holdCapture(p *rig.Pipeline) (*rig.Order, *rig.Request) {
	o := authorized(p)
	trap := p.Trap(rig.Capture, o)
	p.Capture(o, 700)
	return o, trap.Wait()
}

func TestACaptureRacesACancel(t *testing.T) {
	t.Parallel()
	// The service gives up on the capture and sends the cancel, so that both are on their way.
	holdBoth := func(t *testing.T, p *rig.Pipeline) (o *rig.Order, capture, cancel *rig.Request) {
		o, capture = holdCapture(p)
		trap := p.Trap(rig.Cancel, o)
		cancelAndAwaitLedger(t, p, o)
		capture.Reply(rig.GatewayTimeout)
		return o, capture, trap.Wait()
	}

	parallel(t, "the capture arrives first", func(t *testing.T, p *rig.Pipeline) {
		o, capture, cancel := holdBoth(t, p)
		require.Equal(t, http.StatusOK, capture.Deliver())
		cancel.Pass()
		requireCaptured(t, p, o, 700)
	})

	parallel(t, "the cancel arrives first", func(t *testing.T, p *rig.Pipeline) {
		o, capture, cancel := holdBoth(t, p)
		cancel.Pass()
		require.Equal(t, http.StatusBadRequest, capture.Deliver())
		requireFailed(t, p, o, canceled)
	})

	parallel(t, "the cancel was accepted first", func(t *testing.T, p *rig.Pipeline) {
		o := authorized(p)
		trap := p.Trap(rig.Cancel, o)
		p.Cancel(o)
		requireRefusal(t, p.AskToCapture(o, 0), http.StatusConflict, "a cancel was accepted")
		trap.Wait().Pass()
		requireFailed(t, p, o, canceled)
	})
}

func TestACaptureRacesAnother(t *testing.T) {
	t.Parallel()
	parallel(t, "of another amount", func(t *testing.T, p *rig.Pipeline) {
		o, capture := holdCapture(p)
		requireRefusal(t, p.AskToCapture(o, 900), http.StatusConflict, "captured only once")
		capture.Pass()
		requireCaptured(t, p, o, 700)
	})

	parallel(t, "which is our own second try", func(t *testing.T, p *rig.Pipeline) {
		o, first := holdCapture(p)
		trap := p.Trap(rig.Capture, o)
		first.Reply(rig.GatewayTimeout)
		second := trap.Wait()
		require.Equal(t, http.StatusOK, first.Deliver())
		second.Pass()
		requireCaptured(t, p, o, 700)
	})

	parallel(t, "made in the Dashboard", func(t *testing.T, p *rig.Pipeline) {
		o, capture := holdCapture(p)
		p.Dashboard("/v1/payment_intents/"+intentOf(t, p, o)+"/capture", "amount_to_capture=900")
		capture.Pass()
		requireCaptured(t, p, o, 900)
	})
}

func TestACaptureRacesTheHoldsExpiry(t *testing.T) {
	t.Parallel()
	p := rig.Start(t)
	early, inTime := holdCapture(p)
	late, tooLate := holdCapture(p)
	forgotten := authorized(p)

	require.Equal(t, http.StatusOK, inTime.Deliver())
	p.Provider.SetFaults(`{"hold_ms": 1}`)
	inTime.Drop()
	tooLate.Pass()
	requireCaptured(t, p, early, 700)
	requireFailed(t, p, late, "authorization_expired")
	requireFailed(t, p, forgotten, "authorization_expired")
	requireRefusal(t, p.AskToCapture(forgotten, 0), http.StatusConflict, "has failed")
	p.RequireNoDetours()
}
