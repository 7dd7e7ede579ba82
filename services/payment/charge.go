package payment

import (
	"context"
	"errors"
	"fmt"

	"example.com/payonce/provider"
)

// errProcessing means that the provider has not decided yet.
var errProcessing = errors.New("the provider is still processing the payment")

// attempt is one try at settling an order. It may die at any line, stall there
// for days, or run beside another try at the same order. That is safe because
// only the intent stored in the ledger is ever confirmed, and the provider
// charges an intent at most once.
//
// Its methods return the settled payment, or an error and the payment as last seen.
type attempt struct {
	ledger   *ledger
	provider provider.Provider
	topic    string // where the order was read, for its story
}

// charge takes the order's money, unless that has been done or ruled out.
func (a attempt) charge(ctx context.Context, order provider.Order) (payment, error) {
	p, err := a.ledger.open(ctx, order)
	if err != nil || p.settled() {
		return p, err
	}

	var intent provider.Intent
	if p.IntentID == "" {
		// An intent moves no money until it is confirmed, so a spare one is harmless.
		if intent, err = a.provider.Create(ctx, order); err != nil {
			return a.failIfFinal(ctx, p, err)
		}
		// The first intent stored wins. From here on p.IntentID is that one, ours or not.
		if p, err = a.ledger.storeIntent(ctx, p, intent.ID); err != nil || p.settled() {
			return p, err
		}
	}

	// Another try stored this intent, and may have confirmed it.
	if p.IntentID != intent.ID {
		if intent, err = a.provider.Retrieve(ctx, p.IntentID); err != nil {
			return p, err
		}
	}

	if intent.State == provider.IntentOpen && intent.DeclineCode == "" {
		if intent, err = a.provider.Confirm(ctx, p.IntentID, order); err != nil {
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
	if decline, ok := errors.AsType[*provider.Decline](err); ok && !decline.Retryable {
		return a.fail(ctx, p, decline.Code)
	}
	if errors.Is(err, provider.ErrUnsendableAmount) {
		return a.fail(ctx, p, codeUnsendableAmount)
	}
	return p, err
}

// fail makes sure that the payment can never be charged, and only then says so.
// If it turns out to be charged already, it is paid.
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
	switch intent.State {
	case provider.IntentSucceeded:
		return a.ledger.settle(ctx, p, statusPaid, a.topic)
	case provider.IntentCanceled:
		return a.ledger.settle(ctx, p, statusFailed, a.topic)
	default:
		return p, fmt.Errorf("%w (intent %s is %s)", errProcessing, p.IntentID, intent.State)
	}
}
