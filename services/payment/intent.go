package payment

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"example.com/payonce/provider"
	"example.com/payonce/services/payment/internal/resilience"
)

// An order has one intent, and two things can say which it is: the ledger and the
// provider. The provider matters when the ledger has gone back in time, as
// after a restore. A young order reaches its intent again by repeating Create under
// the same idempotency key, which costs no extra call. Providers forget keys, so an
// old order looks for its intents by its id.

// errCreateRunning means that another attempt's Create holds the order's key.
var errCreateRunning = errors.New("create: another call is making the order's intent")

type intentOptions struct {
	look   bool // ask the provider for the order's intents, even if the ledger or the key names one
	create bool // make an intent if the order has none
}

// optionsToFail are for an attempt that will not charge. It creates an intent only to cancel it, as the provider's record
// that the order has failed. Where that would hold the customer's funds, it does so only if
// an earlier Create may have held them already, and only that one's key can lead to it.
func (a attempt) optionsToFail(p payment, look bool) intentOptions {
	if a.provider.createAuthorizes() {
		return intentOptions{look: true, create: !a.provider.canFind() && p.FailedAttempts != ""}
	}
	return intentOptions{look: look, create: true}
}

// ensureIntent returns the payment with its one intent stored, and that intent in
// its present state. Without options.create there may be none.
func (a attempt) ensureIntent(ctx context.Context, p payment, options intentOptions) (payment, provider.Intent, error) {
	err := a.binding.verify(ctx, a.provider)
	if err == nil {
		err = a.providerCheck.ensure(ctx, a.provider)
	}
	if err != nil {
		return p, provider.Intent{}, err
	}
	if a.provider.chargesInOneCall() {
		return a.findCharge(ctx, p)
	}
	// A Create whose reply was lost may have left an authorization behind.
	if options.look || a.provider.createAuthorizes() && p.IntentID == "" && p.FailedAttempts != "" {
		return a.lookForIntent(ctx, p, options)
	}

	var intent provider.Intent
	if p.IntentID == "" {
		if !a.createKeyIsValid(p) {
			return a.lookForIntent(ctx, p, options)
		}
		p, intent, err = a.create(ctx, p, beforeLooking)
		// The call may have waited through a long pause, so the age is checked again.
		if errors.Is(err, provider.ErrKeyReused) || intent.State == provider.IntentCanceled || !a.createKeyIsValid(p) {
			return a.lookForIntent(ctx, p, options)
		}
		if err != nil {
			return p, intent, err
		}
		// The first intent stored wins, whether this attempt or another made it.
		if p, err = a.store(ctx, p, intent.ID); err != nil || p.IntentID == intent.ID { // the usual case
			return p, intent, err
		}
		if err := a.voidSpare(ctx, intent); err != nil || p.settled() {
			return p, intent, err
		}
	}

	// Another try stored this intent, and may have confirmed it.
	intent, err = a.provider.Retrieve(ctx, p.IntentID)
	if intent.Duplicate || intent.State == provider.IntentCanceled && p.FailureCode == "" {
		return a.lookForIntent(ctx, p, options) // whoever cancelled it may have charged another
	}
	return p, intent, err
}

// lookForIntent asks the provider for all of the order's intents, and leaves one in force.
func (a attempt) lookForIntent(ctx context.Context, p payment, options intentOptions) (_ payment, intent provider.Intent, err error) {
	ours, err := a.find(ctx, p)
	// Even if the search found an open intent, an order whose key is still valid gets that key's intent too.
	// The found one may come from a Create that answered 500, so that no key leads to it. If we charged
	// it, a later attempt that does not search would create another under the key, and charge again.
	// This way, that attempt reaches the winner, or else a cancelled intent, which makes it search.
	onlyOpen := p.IntentID == "" && !slices.ContainsFunc(ours, func(i provider.Intent) bool { return i.State != provider.IntentOpen })
	// An Authorizer's open intent holds the customer's funds, so it is never passed over.
	holdsFunds := len(ours) > 0 && a.provider.createAuthorizes()
	if err == nil && (len(ours) == 0 || onlyOpen && a.createKeyIsValid(p) && (options.create || !holdsFunds)) {
		if !options.create {
			return p, intent, nil
		}
		switch p, intent, err = a.create(ctx, p, afterLooking); {
		case err == nil:
			// Another attempt may have found nothing too, and made a second intent because the provider
			// forgot the key. Both attempts look again after creating, so at least one sees both intents.
			ours, err = a.find(ctx, p, intent)
		case holdsFunds && createRefused(err): // perhaps for want of those very funds
			err = nil
		default:
			return a.clearIfRefused(ctx, p, err)
		}
	}
	if err != nil {
		return p, intent, err
	}

	// The others are cancelled before the winner is stored, since the next attempt
	// confirms a stored intent without looking.
	if intent, err = a.keepOne(ctx, ours); err == nil && intent.ID != p.IntentID {
		if p, err = a.store(ctx, p, intent.ID); err == nil && p.IntentID != intent.ID {
			if err = errSuperseded; p.settled() {
				err = a.voidSpare(ctx, intent)
			}
		}
	}
	return p, intent, err
}

// keepOne picks the intent that decides the order's fate, and cancels every other open one as a duplicate.
func (a attempt) keepOne(ctx context.Context, intents []provider.Intent) (winner provider.Intent, err error) {
	for {
		slices.SortFunc(intents, byPrecedence)
		spares := intents[1:]
		i := slices.IndexFunc(spares, func(i provider.Intent) bool { return i.State.Cancelable() })
		if i < 0 {
			return intents[0], nil
		}
		// If this spare was charged meanwhile, it wins the next round.
		if spares[i], err = a.provider.CancelDuplicate(ctx, spares[i].ID); err != nil {
			return provider.Intent{}, err
		}
		if spares[i].State.Cancelable() {
			return provider.Intent{}, fmt.Errorf("%w: it left the spare intent %s open", provider.ErrBusy, spares[i].ID)
		}
	}
}

// createRefused reports whether the provider has answered that it will not make the
// order an intent. Such an order can fail without one.
func createRefused(err error) bool {
	call, ok := errors.AsType[*resilience.InconclusiveError](err)
	_, final := finalReason(err)
	return final || ok && call.Op == resilience.Create && errors.Is(err, provider.ErrRejected)
}

// clearIfRefused forgets the stored intent of an order that can get no other. That
// intent was cancelled as a duplicate, so it cannot be the record of a failure.
func (a attempt) clearIfRefused(ctx context.Context, p payment, refusal error) (_ payment, none provider.Intent, err error) {
	if createRefused(refusal) && p.IntentID != "" {
		p, err = a.ledger.storeIntent(ctx, p, "")
	}
	return p, none, cmp.Or(err, refusal)
}

// byPrecedence puts first the intent that decides the order's fate. Of open ones
// that is the oldest, so that two attempts never cancel each other's choice.
func byPrecedence(a, b provider.Intent) int {
	states := []provider.IntentState{
		provider.IntentSucceeded, provider.IntentProcessing, provider.IntentAuthorized,
		provider.IntentCanceled, provider.IntentRequiresAction, provider.IntentOpen,
	}
	rank := func(intent provider.Intent) int {
		if intent.Duplicate {
			return len(states)
		}
		return slices.Index(states, intent.State)
	}
	return cmp.Or(rank(a)-rank(b), a.CreatedAt.Compare(b.CreatedAt), strings.Compare(a.ID, b.ID))
}

// These say whether create's caller has looked for the order's intents.
const beforeLooking, afterLooking = false, true

// create makes the order's intent, or reaches the one that its keys made before.
// Whoever asks tries the same keys in the same order, and so ends at the same intent.
// A key whose intent is of no use is skipped only if the caller has looked for the order's intents.
func (a attempt) create(ctx context.Context, p payment, looked bool) (payment, provider.Intent, error) {
	order := p.asStored(a.order)
	order.Deployment = a.binding.deployment
	p.failedKeys = p.failedAttempts().FailedKeys
	for n := p.failedKeys; ; n++ {
		order.Key = createKey(order, n)
		intent, err := a.provider.Create(ctx, order)
		_, declined := errors.AsType[*provider.Decline](err)
		switch {
		case declined && a.provider.createAuthorizes():
			p.failedKeys = n + 1 // the provider would replay the decline, so the next attempt needs another key
			return p, intent, err
		case errors.Is(err, provider.ErrReplayedFailure):
			if p.failedKeys == n {
				p.failedKeys++
			}
		case looked && errors.Is(err, provider.ErrKeyReused) && !a.provider.canFind() && !a.cleared(p, order.Key):
			return p, intent, &elsewhereError{[]string{order.Key}} // the key made an intent, and we cannot look for it
		case looked && (errors.Is(err, provider.ErrKeyReused) || intent.Duplicate):
			// Try the next key.
		case errors.Is(err, provider.ErrBusy):
			return p, intent, errCreateRunning
		default:
			return p, intent, err
		}
	}
}

// createKey is the order's nth idempotency key. It must never change: a release
// that computed another would not reach the intents of the one before.
func createKey(order provider.Order, n int) string {
	return fmt.Sprintf("create-%x-%d", sha256.Sum256([]byte(order.Deployment+"\x00"+order.ID)), n)
}

// createKeyIsValid reports whether Create is sure to reach any intent that the order has.
func (a attempt) createKeyIsValid(p payment) bool {
	oldest := a.orderTime(p)
	return time.Since(oldest) < keyLifetime && !oldest.Before(a.binding.keyedSince)
}

// store makes an intent the payment's, unless the ledger has moved on since p was read.
func (a attempt) store(ctx context.Context, p payment, intentID string) (payment, error) {
	if err := a.binding.bind(ctx, a.provider, intentID); err != nil {
		return p, err
	}
	return a.ledger.storeIntent(ctx, p, intentID)
}
