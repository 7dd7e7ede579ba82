package payment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"example.com/payonce/internal/deadletter"
	"example.com/payonce/provider"
)

var (
	errProcessing = errors.New("the provider is still processing the payment")
	errSuperseded = errors.New("another attempt has changed the order's intent")
)

// attempt is one try at settling an order. It may die at any line, stall there
// for days, or run beside another try at the same order. That is safe because
// only the intent stored in the ledger is ever confirmed, the provider charges an
// intent at most once, and a ledger that has lost an order finds its intent again.
//
// Its methods return the settled payment, or an error and the payment as last seen.
type attempt struct {
	ledger   *ledger
	binding  *binding
	provider *pass

	order     provider.Order
	orderedAt time.Time     // by the oldest clock that its record shows
	topic     string        // where the order was read, for its story
	spends    spentAttempts // what the order has used up if this attempt fails

	// word is set when a person ends the payment. It then stands in for what we
	// cannot know: whose a strange charge is, and what became of a lost intent.
	word *deadletter.Resolution
}

// charge takes the order's money, unless that has been done or ruled out.
func (a attempt) charge(ctx context.Context) (payment, error) {
	p, err := a.ledger.open(ctx, a.order)
	if err != nil || p.settled() {
		return p, err
	}
	return a.chargePending(ctx, p)
}

func (a attempt) chargePending(ctx context.Context, p payment) (payment, error) {
	if p.Hold != "" {
		return p, p.heldError()
	}
	if err := a.spent(p); err != nil {
		return p, err
	}

	// While the order was a dead letter, somebody may have charged it by hand.
	p, intent, err := a.resolveIntent(ctx, p, resolveOptions{look: p.Replayed || a.provider.replay, create: true})
	if err != nil || p.settled() {
		return a.failIfFinal(ctx, p, err)
	}

	if intent.State == provider.IntentOpen && intent.DeclineCode == "" {
		if intent, err = a.provider.Confirm(ctx, p.IntentID, a.order); err != nil {
			return a.failIfFinal(ctx, p, err)
		}
	}
	if intent.State == provider.IntentOpen && intent.DeclineCode != "" {
		return a.fail(ctx, p, intent.DeclineCode)
	}
	return a.settleAs(ctx, p, intent)
}

// failIfFinal fails the payment when trying again cannot help.
func (a attempt) failIfFinal(ctx context.Context, p payment, err error) (payment, error) {
	if code := finalCode(err); code != "" {
		return a.fail(ctx, p, code)
	}
	return p, err
}

// finalCode is the failure code for an error that no retry can change, and "" for any other.
func finalCode(err error) string {
	if decline, ok := errors.AsType[*provider.Decline](err); ok && !decline.Retryable {
		return cmp.Or(decline.Code, codeDeclined)
	}
	if errors.Is(err, provider.ErrUnsendableAmount) {
		return codeUnsendableAmount
	}
	return ""
}

// fail makes sure that the payment can never be charged, and only then says so.
// If it turns out to be charged already, it is paid. The cancelled intent is the
// provider's record of the failure, so p lacks one only if the provider refuses to make it.
func (a attempt) fail(ctx context.Context, p payment, code string) (payment, error) {
	// The code is kept first: the provider may forget it when the intent is cancelled.
	p, err := a.ledger.noteFailure(ctx, p, code)
	if err != nil || p.settled() {
		return p, err
	}
	if p.IntentID == "" {
		// This settles nothing if another try has stored an intent meanwhile.
		if p, err = a.ledger.settle(ctx, p, statusFailed, a.topic); err != nil || p.settled() {
			return p, err
		}
	}
	intent, err := a.provider.Cancel(ctx, p.IntentID)
	if err != nil {
		return p, err
	}
	return a.settleAs(ctx, p, intent)
}

// settleAs copies the intent's final state to the ledger, which publishes the result.
func (a attempt) settleAs(ctx context.Context, p payment, intent provider.Intent) (payment, error) {
	status := statusFailed
	switch {
	case intent.Duplicate:
		return p, errSuperseded
	case intent.State == provider.IntentSucceeded:
		status = statusPaid
	case intent.State != provider.IntentCanceled:
		return p, fmt.Errorf("%w (intent %s is %s)", errProcessing, p.IntentID, intent.State)
	}
	p, err := a.ledger.settle(ctx, p, status, a.topic)
	if err == nil && !p.settled() {
		err = errSuperseded
	}
	return p, err
}
