package payment

import (
	"cmp"
	"context"
	"errors"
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
// Each operation has a file: see doc.go. Those on a pending payment return it settled or
// waiting, or else an error and the payment as last seen.
type attempt struct {
	ledger   *ledger
	binding  *binding
	provider *guardedProvider
	recent   *recentIntents

	providerCheck *providerCheck
	actionTimeout time.Duration

	order     provider.Order
	dueAt     time.Time     // the later of its created_at and not_before
	orderedAt time.Time     // the oldest time that the order's record shows
	topic     string        // where the order was read
	kind      attemptKind   // "" if the topic tells
	replay    bool          // the record is a dead letter that was sent again
	position  chainPosition // of its topic; zero if the attempt is made even when a duplicate has made it

	// decision is set when an operator ends the payment. It answers what we cannot
	// learn ourselves: whose a strange charge is, and what became of a lost intent.
	decision *deadletter.Resolution
}

// conclude acts on an intent that is not to be confirmed any more.
func (a attempt) conclude(ctx context.Context, p payment, intent provider.Intent) (payment, error) {
	switch {
	case intent.State == provider.IntentOpen && intent.DeclineCode != "":
		return a.fail(ctx, p, reason{intent.DeclineCode, intent.AdviceCode})
	case intent.State == provider.IntentRequiresAction && p.Terms.ReturnURL == "":
		return a.fail(ctx, p, reason{code: codeNobodyToAuthenticate})
	}
	return a.settleAs(ctx, p, intent)
}

// settleAs copies the intent's final state to the ledger, which publishes the result. If it has none yet, the payment waits.
func (a attempt) settleAs(ctx context.Context, p payment, intent provider.Intent) (payment, error) {
	status := statusFailed
	switch {
	case intent.Duplicate:
		return p, errSuperseded
	case intent.State == provider.IntentSucceeded:
		status = statusPaid
		if taken := intent.Received; taken != nil && !taken.ProviderUnits {
			p.AmountCaptured = taken.Amount
		}
	case intent.State != provider.IntentCanceled:
		return a.wait(ctx, p, intent.State)
	case p.FailureCode == "" && intent.DeclineCode != "":
		// The provider has cancelled the intent itself, after too many declines or as its hold expired.
		var err error
		if p, err = a.ledger.noteFailure(ctx, p, reason{intent.DeclineCode, intent.AdviceCode}); err != nil || p.settled() {
			return p, err
		}
	}
	p, err := a.ledger.settle(ctx, p, status, a.topic, a.kind)
	if err == nil && !p.settled() {
		err = errSuperseded
	}
	return p, err
}

// finalReason reports whether no retry can change an error, and if so why the payment fails.
func finalReason(err error) (_ reason, final bool) {
	if decline, ok := errors.AsType[*provider.Decline](err); ok && !decline.Retryable {
		return reason{cmp.Or(decline.Code, codeDeclined), decline.Advice}, true
	}
	return reason{code: codeUnsendableAmount}, errors.Is(err, provider.ErrUnsendableAmount)
}

// orderTime is the earliest time at which the order can have had an intent.
func (a attempt) orderTime(p payment) time.Time { return earliest(a.orderedAt, p.ReceivedAt) }

// earliest ignores other if it is not set.
func earliest(t, other time.Time) time.Time {
	if !other.IsZero() && other.Before(t) {
		return other
	}
	return t
}
