package payment

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"example.com/payonce/internal/recovery"
	"example.com/payonce/internal/text"
	"example.com/payonce/provider"
)

// The database and Kafka can go back in time together, as when a machine is restored from a snapshot. They then agree
// with each other, and only the provider knows better. An order has its row in the ledger before it gets an intent. So
// each process looks at the provider's newest intents before its first charge: one without a row proves a loss.

// maxPagesOfOthers is how far to look for our own intents among those of the account's other users.
const maxPagesOfOthers = 10

// providerCheck makes that comparison once.
type providerCheck struct {
	ledger  *ledger
	binding *binding
	due     atomic.Bool // from the start until a comparison has passed
}

// ensure returns a *recovery.Alarm if the ledger is behind. It costs nothing once it has passed.
func (c *providerCheck) ensure(ctx context.Context, calls *guardedProvider) error {
	if !c.due.Load() {
		return nil
	}
	recovered := c.ledger.monitor.Recovered()
	alarm, err := c.compare(ctx, calls, recovered)
	if alarm != nil {
		return c.ledger.monitor.Raise(ctx, alarm, recovered)
	}
	if err == nil {
		c.due.Store(false)
	}
	return err
}

// compare leaves out the intents from before this ledger was made, and those that a recovery has gone through.
func (c *providerCheck) compare(ctx context.Context, calls *guardedProvider, recovered time.Time) (*recovery.Alarm, error) {
	since := slices.MaxFunc([]time.Time{recovered, c.binding.ledgerSince.Add(time.Millisecond)}, time.Time.Compare)
	list := calls.listing(since)
	for pagesOfOthers, cursor := 0, ""; list != nil && pagesOfOthers < maxPagesOfOthers; {
		page, err := list(ctx, cursor)
		if err != nil {
			return nil, err
		}
		ours := slices.DeleteFunc(page.Intents, func(i provider.Intent) bool {
			return i.Deployment != c.binding.deployment || !i.CreatedAt.After(since) || i.OrderID == "" || text.Check(i.OrderID, maxFieldBytes) != nil
		})
		if len(ours) == 0 {
			pagesOfOthers++
		} else if alarm, reached, err := c.findMissing(ctx, ours[:min(len(ours), idsPerStatement)]); alarm != nil || reached || err != nil {
			return alarm, err
		}
		if cursor = page.Next; cursor == "" {
			break
		}
	}
	return nil, nil
}

// findMissing also reports whether the ledger has stored one of the intents, and so is whole up to there.
// A row alone shows less: it may be that of an old dead letter, which was replayed in the lost period.
func (c *providerCheck) findMissing(ctx context.Context, intents []provider.Intent) (_ *recovery.Alarm, reached bool, _ error) {
	ids := make([]string, len(intents))
	for i, intent := range intents {
		ids[i] = intent.OrderID
	}
	rows, err := read(c.ledger.db.WithContext(ctx), ids)
	if err != nil {
		return nil, false, fmt.Errorf("%w: %w", errLedger, err)
	}
	for _, intent := range intents {
		row, found := rows[intent.OrderID]
		if !found {
			// The list has the newest first, so after one that was pruned there is nothing more to compare.
			if pruned, err := c.ledger.prunedBy(ctx, intent.CreatedAt); pruned || err != nil {
				return nil, pruned, err
			}
			return &recovery.Alarm{Service: name, Cause: recovery.LedgerBehindProvider, Detail: fmt.Sprintf(
				"the ledger lacks order %q, whose intent %s bears this deployment's name, %q (if another deployment has that name too, change one --deployment)",
				intent.OrderID, intent.ID, c.binding.deployment)}, false, nil
		}
		reached = reached || row.IntentID == intent.ID
	}
	return nil, reached, nil
}

// lostState returns the alarm if a store has lost state since the attempt began. A replay does not wait for the next
// check, because a restore can itself send one again, for an order that has been discarded since.
func (a attempt) lostState(ctx context.Context) error {
	if !a.replay {
		return a.ledger.monitor.Err()
	}
	return a.lostStateNow(ctx)
}

// lostStateNow asks the database, for a step that must not slip in between a restore and the next check.
func (a attempt) lostStateNow(ctx context.Context) error {
	if err := a.ledger.monitor.ErrNow(ctx); err != nil {
		return fmt.Errorf("%w: %w", errLedger, err)
	}
	return nil
}
