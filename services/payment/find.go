package payment

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"example.com/payonce/internal/deadletter"
	"example.com/payonce/provider"
)

// keyLifetime is how long we rely on an idempotency key. Providers usually keep
// one for twice as long, which leaves room for a wrong clock.
const keyLifetime = 12 * time.Hour

// elsewhereError means that the order may have been charged by somebody else.
type elsewhereError struct{ intentIDs []string }

func (e *elsewhereError) Error() string {
	return "the provider shows that this order may have been charged outside this pipeline: see " + strings.Join(e.intentIDs, ", ")
}

// find returns the order's own intents, apart from duplicates. It fails with an
// *elsewhereError unless it is safe to charge or fail the order.
func (a attempt) find(ctx context.Context, p payment, created ...provider.Intent) ([]provider.Intent, error) {
	ours := created
	if p.IntentID != "" {
		stored, err := a.provider.Retrieve(ctx, p.IntentID)
		if a.decision != nil && errors.Is(err, provider.ErrNotFound) {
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
	found, err := a.searchIntents(ctx, p.OrderID, a.orderTime(p), ours)
	if err != nil {
		return nil, err
	}

	var doubtful []string
	for _, intent := range found {
		if mine, strange := a.whose(p, intent); mine {
			ours = append(ours, intent)
		} else if strange {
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

// whose tells of an intent that bears the order's id whether it is ours, or else whether it may have charged the order anyway.
func (a attempt) whose(p payment, intent provider.Intent) (ours, strange bool) {
	sameMoney := intent.Amount == p.Amount && intent.Currency == p.Currency
	named := intent.Deployment == a.binding.deployment
	mayCharge := movesMoney(intent) || intent.State == provider.IntentAuthorized
	return sameMoney && (named || a.madeBeforeNames(p, intent)), mayCharge && (named || sameMoney && intent.Deployment == "")
}

// cleared reports whether an operator has said that an intent or a key need not hold the order up.
func (a attempt) cleared(p payment, id string) bool {
	// An order that is said to be paid takes no charge of ours, whatever else is found.
	return a.decision != nil && (a.decision.Outcome == deadletter.Succeeded || covers(*a.decision, id)) ||
		slices.Contains(strings.Split(p.Unrelated, "\n"), id)
}

// covers reports whether the operator knew of an intent when they decided.
func covers(decision deadletter.Resolution, intentID string) bool {
	return intentID == decision.Ref || slices.Contains(strings.Fields(strings.ReplaceAll(decision.Shown, ",", " ")), intentID)
}

// madeBeforeNames recognises an intent that this pipeline made before it named them.
func (a attempt) madeBeforeNames(p payment, intent provider.Intent) bool {
	b := a.binding
	return intent.Bare && intent.Deployment == "" && (intent.PaymentMethod == "" || intent.PaymentMethod == p.PaymentMethod) &&
		a.orderTime(p).Before(b.keyedSince) && intent.CreatedAt.Before(b.keyedSince) && intent.CreatedAt.After(b.ledgerSince)
}

// movesMoney reports whether an intent is charged, or may be and that cannot be stopped.
func movesMoney(intent provider.Intent) bool {
	return intent.State == provider.IntentSucceeded || intent.State == provider.IntentProcessing
}

// searchIntents returns the intents that bear the order's id, in their present state,
// apart from the known ones. It finds none if the provider is no Finder.
func (a attempt) searchIntents(ctx context.Context, orderID string, orderedAt time.Time, known []provider.Intent) ([]provider.Intent, error) {
	if !a.provider.canFind() {
		return nil, nil
	}
	ids, err := idsIn(orderID, func(cursor string) (provider.Page, error) { return a.provider.Search(ctx, orderID, cursor) })
	if errors.Is(err, provider.ErrRejected) {
		// A provider may not offer search to every account. Listing takes longer, and finds the same.
		ids, err = idsIn(orderID, func(cursor string) (provider.Page, error) {
			return a.provider.List(ctx, orderedAt.Add(-keyLifetime), cursor)
		})
	}
	if err != nil {
		return nil, err
	}
	recent, err := a.recent.of(ctx, orderID, a.provider.List)
	if err != nil {
		return nil, err
	}
	ids = append(ids, recent...)
	slices.Sort(ids)

	var found []provider.Intent
	for _, id := range slices.Compact(ids) {
		if slices.ContainsFunc(known, func(i provider.Intent) bool { return i.ID == id }) {
			continue
		}
		intent, err := a.provider.Retrieve(ctx, id)
		if err != nil {
			return nil, err
		}
		if intent.OrderID == orderID {
			found = append(found, intent)
		}
	}
	return found, nil
}

// idsIn goes through every page, for the intents that bear exactly this order id.
func idsIn(orderID string, read func(cursor string) (provider.Page, error)) (ids []string, err error) {
	for page := (provider.Page{}); ; {
		if page, err = read(page.Next); err != nil {
			return nil, err
		}
		for _, intent := range page.Intents {
			if intent.OrderID == orderID {
				ids = append(ids, intent.ID)
			}
		}
		if page.Next == "" {
			return ids, nil
		}
	}
}
