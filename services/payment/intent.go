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

	"example.com/payonce/internal/deadletter"
	"example.com/payonce/provider"
)

// An order has one intent, and two things can say which it is: the ledger and the
// provider. The provider's word matters when the ledger has gone back in time, as
// after a restore. A young order reaches its intent again by repeating Create under
// the same idempotency key, which costs no extra call. Providers forget keys, so an
// old order looks for its intents by its id.

// keyLifetime is how long we rely on an idempotency key. Stripe keeps one for
// twice as long, which leaves room for a wrong clock.
const keyLifetime = 12 * time.Hour

// errCreateRunning means that another attempt's Create holds the order's key.
var errCreateRunning = errors.New("create: another call is making the order's intent")

// elsewhereError means that the order may have been charged by somebody else.
type elsewhereError struct{ intentIDs []string }

func (e *elsewhereError) Error() string {
	return "the provider shows that this order may have been charged outside this pipeline: see " + strings.Join(e.intentIDs, ", ")
}

type resolveOptions struct {
	look   bool // ask the provider for the order's intents, even if the ledger or the key names one
	create bool // make an intent if the order has none
}

// resolveIntent returns the payment with its one intent stored, and that intent in
// its present state. Without options.create there may be none.
func (a attempt) resolveIntent(ctx context.Context, p payment, options resolveOptions) (payment, provider.Intent, error) {
	err := a.binding.verify(ctx, a.provider)
	if err != nil {
		return p, provider.Intent{}, err
	}
	if options.look {
		return a.lookForIntent(ctx, p, options)
	}

	var intent provider.Intent
	if p.IntentID == "" {
		if !a.keyIsAlive(p) {
			return a.lookForIntent(ctx, p, options)
		}
		p, intent, err = a.create(ctx, p, false)
		// The call may have waited through a long pause, so the age is checked again.
		if errors.Is(err, provider.ErrKeyReused) || intent.State == provider.IntentCanceled || !a.keyIsAlive(p) {
			return a.lookForIntent(ctx, p, options)
		}
		if err != nil {
			return p, intent, err
		}
		// The first intent stored wins. From here on p.IntentID is that one, ours or not.
		if p, err = a.store(ctx, p, intent.ID); err != nil || p.settled() || p.IntentID == intent.ID {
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
func (a attempt) lookForIntent(ctx context.Context, p payment, options resolveOptions) (_ payment, intent provider.Intent, err error) {
	ours, err := a.find(ctx, p)
	// A Create that answered 500 may have made an intent to which no key leads. So a
	// young order always gets the intent of its key too. If that one is not chosen it is
	// cancelled, which tells an attempt that knows only the key to look.
	onlySpares := p.IntentID == "" && !slices.ContainsFunc(ours, func(i provider.Intent) bool { return i.State != provider.IntentOpen })
	if err == nil && (len(ours) == 0 || onlySpares && a.keyIsAlive(p)) {
		if !options.create {
			return p, intent, nil
		}
		if p, intent, err = a.create(ctx, p, true); err != nil {
			return a.clearIfRefused(ctx, p, err)
		}
		// A rival may have found nothing either, and made another under a key that was
		// forgotten at once. Each looks again, so at least one of them sees both.
		ours, err = a.find(ctx, p, intent)
	}
	if err != nil {
		return p, intent, err
	}

	// The spares are cancelled before the winner is stored, since the next attempt
	// confirms a stored intent without looking.
	for {
		slices.SortFunc(ours, byPrecedence)
		spare := 1 + slices.IndexFunc(ours[1:], func(i provider.Intent) bool { return i.State == provider.IntentOpen })
		if spare == 0 {
			break
		}
		if intent, err = a.provider.CancelDuplicate(ctx, ours[spare].ID); err != nil {
			return p, intent, err
		}
		if intent.State == provider.IntentOpen {
			return p, intent, fmt.Errorf("%w: it left the spare intent %s open", provider.ErrBusy, intent.ID)
		}
		ours[spare] = intent // if it was charged meanwhile, it now wins
	}
	if intent = ours[0]; intent.ID != p.IntentID {
		if p, err = a.store(ctx, p, intent.ID); err == nil && !p.settled() && p.IntentID != intent.ID {
			err = errSuperseded
		}
	}
	return p, intent, err
}

// createRefused reports whether the provider has answered that it will not make the
// order an intent. Such an order can fail without one.
func createRefused(err error) bool {
	call, ok := errors.AsType[*unansweredError](err)
	return finalCode(err) != "" || ok && call.op == opCreate && errors.Is(err, provider.ErrRejected)
}

// clearIfRefused forgets the stored intent of an order that can get no other. That
// intent was cancelled as a duplicate, so it cannot be the record of a failure.
func (a attempt) clearIfRefused(ctx context.Context, p payment, refusal error) (_ payment, none provider.Intent, err error) {
	if createRefused(refusal) && p.IntentID != "" {
		p, err = a.ledger.storeIntent(ctx, p, "")
	}
	return p, none, cmp.Or(err, refusal)
}

// find returns the order's own intents, apart from duplicates. It fails with an
// *elsewhereError unless it is safe to charge or fail the order.
func (a attempt) find(ctx context.Context, p payment, created ...provider.Intent) ([]provider.Intent, error) {
	ours := created
	if p.IntentID != "" {
		stored, err := a.provider.Retrieve(ctx, p.IntentID)
		if a.word != nil && errors.Is(err, provider.ErrNotFound) {
			stored, err = provider.Intent{ID: p.IntentID, State: provider.IntentCanceled}, nil
		}
		if err != nil {
			return nil, err
		}
		if movesMoney(stored) {
			return []provider.Intent{stored}, nil // no other intent can change what to do
		}
		ours = append(ours, stored)
	}
	found, err := a.provider.findIntents(ctx, p.OrderID, a.oldestClock(p), ours)
	if err != nil {
		return nil, err
	}

	var doubtful []string
	for _, intent := range found {
		sameMoney := intent.Amount == p.Amount && intent.Currency == p.Currency
		named := intent.Deployment == a.binding.deployment
		switch {
		case sameMoney && (named || a.madeBeforeNames(p, intent)):
			ours = append(ours, intent)
		case movesMoney(intent) && (named || sameMoney && intent.Deployment == ""):
			doubtful = append(doubtful, intent.ID)
		}
	}

	// If all of ours were cancelled as duplicates, the order may have been charged
	// through an intent that does not bear its id.
	if !slices.ContainsFunc(ours, func(i provider.Intent) bool { return !i.Duplicate }) {
		for _, intent := range ours {
			doubtful = append(doubtful, intent.ID)
		}
	}
	ours = slices.DeleteFunc(ours, func(i provider.Intent) bool { return i.Duplicate })
	doubtful = slices.DeleteFunc(doubtful, func(id string) bool { return a.cleared(p, id) })
	if len(doubtful) > 0 && !slices.ContainsFunc(ours, movesMoney) {
		return nil, &elsewhereError{doubtful}
	}
	return ours, nil
}

// cleared reports whether a person has said that an intent or a key need not hold the order up.
func (a attempt) cleared(p payment, id string) bool {
	// An order that is said to be paid takes no charge of ours, whatever else is found.
	return a.word != nil && (a.word.Outcome == deadletter.Succeeded || covers(*a.word, id)) ||
		slices.Contains(strings.Split(p.Unrelated, "\n"), id)
}

// madeBeforeNames recognises an intent that this pipeline made before it named them.
func (a attempt) madeBeforeNames(p payment, intent provider.Intent) bool {
	b := a.binding
	return intent.Bare && intent.Deployment == "" && (intent.PaymentMethod == "" || intent.PaymentMethod == p.PaymentMethod) &&
		a.oldestClock(p).Before(b.keyedSince) && intent.CreatedAt.Before(b.keyedSince) && intent.CreatedAt.After(b.ledgerSince)
}

func movesMoney(intent provider.Intent) bool {
	return intent.State == provider.IntentSucceeded || intent.State == provider.IntentProcessing
}

// byPrecedence puts first the intent that decides the order's fate. Of open ones
// that is the oldest, so that two attempts never cancel each other's choice.
func byPrecedence(a, b provider.Intent) int {
	states := []provider.IntentState{provider.IntentSucceeded, provider.IntentProcessing, provider.IntentCanceled, provider.IntentOpen}
	rank := func(intent provider.Intent) int {
		if intent.Duplicate {
			return len(states)
		}
		return slices.Index(states, intent.State)
	}
	return cmp.Or(rank(a)-rank(b), a.CreatedAt.Compare(b.CreatedAt), strings.Compare(a.ID, b.ID))
}

// create makes the order's intent, or reaches the one that its keys made before.
// Whoever asks tries the same keys in the same order, and so ends at the same intent.
// Only after a look may it pass over a key that led to an intent which is of no use.
func (a attempt) create(ctx context.Context, p payment, looked bool) (payment, provider.Intent, error) {
	order := a.order
	order.Deployment = a.binding.deployment
	p.failedKeys = p.setbacks().FailedKeys
	for n := p.failedKeys; ; n++ {
		order.Key = createKey(order, n)
		intent, err := a.provider.Create(ctx, order)
		switch {
		case errors.Is(err, provider.ErrReplayedFailure):
			if p.failedKeys == n {
				p.failedKeys++
			}
		case looked && errors.Is(err, provider.ErrKeyReused) && a.provider.service.finder == nil && !a.cleared(p, order.Key):
			return p, intent, &elsewhereError{[]string{order.Key}} // the key made an intent, and we cannot look for it
		case looked && (errors.Is(err, provider.ErrKeyReused) || intent.Duplicate):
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

// keyIsAlive reports whether Create is sure to reach any intent that the order has.
func (a attempt) keyIsAlive(p payment) bool {
	oldest := a.oldestClock(p)
	return time.Since(oldest) < keyLifetime && !oldest.Before(a.binding.keyedSince)
}

func (a attempt) oldestClock(p payment) time.Time { return earliest(a.orderedAt, p.ReceivedAt) }

// store makes an intent the payment's, unless the ledger has moved on since p was read.
func (a attempt) store(ctx context.Context, p payment, intentID string) (payment, error) {
	if err := a.binding.bind(ctx, a.provider, intentID); err != nil {
		return p, err
	}
	return a.ledger.storeIntent(ctx, p, intentID)
}
