// Package prune deletes the rows of orders that finished long ago, so that the tables stop growing.
//
// The ledger's row is what makes a repeated record harmless, and Kafka or another producer can bring a record back at any
// age. So a prune first stores a horizon (see package recovery), and the ledger opens no payment for an order from before that.
// The steps are in this order so that a run can be killed at any point and run again, beside running services:
//
//  1. Check that everything from before the horizon has reached the ledger.
//  2. Store the horizon, and wait for the writes that have not seen it.
//  3. Delete each finished order from the order service, so that no refund can be asked for, and then from the ledger.
//  4. Delete the closed dead letters, the jobs and the activity of the same age.
package prune

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"example.com/payonce/internal/activity"
	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/recovery"
)

// Config sets up a run.
type Config struct {
	Orders  Orders
	Ledger  Table
	Letters Letters

	// Cutoff is the time, by this machine's clock, before which an order must have finished.
	Cutoff time.Time
	DryRun bool
}

// Orders is the order service's part.
type Orders struct {
	Table
	// Waiting is the condition for a pending order that was due before a time.
	Waiting func(before time.Time) (condition string, args []any)
}

// Letters is the dead letters' part. They are in the ledger's database.
type Letters struct {
	Activity activity.Log
	// Prune deletes the letters and jobs that ended before the cutoff, apart from the letters of orders that kept names.
	Prune func(ctx context.Context, cutoff time.Time, dryRun bool, kept func(orderIDs []string) (map[string]bool, error)) (letters, jobs int64, err error)
}

// Summary counts what was deleted, or what a dry run would delete.
type Summary struct {
	Cutoff                                    time.Time
	Orders, Payments, Letters, Jobs, Activity int64
	// Kept is the number of payments that ended before the cutoff, and stay because of something later or still open.
	Kept int64
}

type run struct {
	Config
	summary Summary
}

// Run prunes. After an error, the summary says how far it came.
func Run(ctx context.Context, cfg Config) (Summary, error) {
	r := &run{Config: cfg}
	err := recovery.WithLedgerLock(ctx, cfg.Ledger.Store.DB, r.prune)
	return r.summary, err
}

func (r *run) prune(ctx context.Context) error {
	lead, err := r.clockLead(ctx)
	if err != nil {
		return err
	}
	r.summary.Cutoff = r.Cutoff.Add(-lead).UTC()
	// The horizon lies a little after the cutoff, since the clocks that dated an order and its intent may have been ahead of ours.
	horizon := r.summary.Cutoff.Add(min(time.Hour, time.Since(r.Cutoff)/4))

	if err := recovery.CheckPrunable(ctx, r.Orders.Store, r.Ledger.Store, horizon); err != nil {
		return err
	}
	if err := r.checkAllReachedLedger(ctx, horizon); err != nil {
		return err
	}
	if !r.DryRun {
		for _, store := range []recovery.Store{r.Ledger.Store, r.Orders.Store} {
			if err := store.RaiseHorizon(ctx, horizon); err != nil {
				return err
			}
		}
		if err := r.Ledger.Store.DB.AwaitWriters(ctx, r.Ledger.Name); err != nil {
			return err
		}
	}

	// The second pass finds orders whose payment is gone already, as after a restore of the order service's database.
	err = r.Ledger.each(ctx, func(ids []string) error { return r.prunePage(ctx, ids, true) }, r.Ledger.EndedAt+` < ?`, r.summary.Cutoff)
	if err == nil {
		err = r.Orders.each(ctx, func(ids []string) error { return r.prunePage(ctx, ids, false) }, r.Orders.EndedAt+` < ?`, r.summary.Cutoff)
	}
	if err == nil {
		err = r.pruneLetters(ctx)
	}
	if err != nil {
		return err
	}
	return errors.Join(
		r.pruneActivity(ctx, r.Orders.Activity, r.Orders.Store.DB),
		r.pruneActivity(ctx, r.Ledger.Activity, r.Ledger.Store.DB),
		r.pruneActivity(ctx, r.Letters.Activity, r.Ledger.Store.DB),
	)
}

// clockLead is how far this machine's clock is ahead of either database's, which would make it delete too much.
func (r *run) clockLead(ctx context.Context) (time.Duration, error) {
	var orders, ledger database.Clock
	err := errors.Join(orders.Sync(ctx, r.Orders.Store.DB), ledger.Sync(ctx, r.Ledger.Store.DB))
	now := time.Now()
	return max(0, now.Sub(orders.Now()), now.Sub(ledger.Now())), err
}

// checkAllReachedLedger refuses a horizon that would shut out an accepted order.
func (r *run) checkAllReachedLedger(ctx context.Context, horizon time.Time) error {
	condition, args := r.Orders.Waiting(horizon)
	return r.Orders.each(ctx, func(ids []string) error {
		payments, err := r.Ledger.finished(ctx, ids, horizon)
		for _, id := range ids {
			if _, reached := payments[id]; err == nil && !reached {
				return fmt.Errorf("order %s is pending and has not reached the payment service, which would refuse it after this prune: "+
					"cancel it, replay its dead letter or run `payonce recover`, or give a longer --older-than", id)
			}
		}
		return err
	}, condition, args...)
}

// prunePage deletes those of the orders that both services have finished with. It takes the
// ones that are in the ledger, or else the ones that are not, so that a dry run counts none twice.
func (r *run) prunePage(ctx context.Context, ids []string, inLedger bool) error {
	began := time.Now()
	orders, payments, err := r.look(ctx, ids)
	if err != nil {
		return err
	}
	candidates := without(ids, func(id string) bool { return has(payments, id) != inLedger })
	finished := without(candidates, func(id string) bool { return unfinished(orders, id) || unfinished(payments, id) })

	deletedOrders, err := r.delete(ctx, r.Orders.Table, without(finished, func(id string) bool { return !has(orders, id) }))
	if err != nil {
		return err
	}
	r.summary.Orders += int64(len(deletedOrders))
	if inLedger {
		orderStays := func(id string) bool { return has(orders, id) && !slices.Contains(deletedOrders, id) }
		deletedPayments, err := r.delete(ctx, r.Ledger, without(finished, orderStays))
		if err != nil {
			return err
		}
		r.summary.Payments += int64(len(deletedPayments))
		r.summary.Kept += int64(len(candidates) - len(deletedPayments))
	}
	return backoff.Sleep(ctx, time.Since(began)) // leaves the databases half of their time for payments
}

func (r *run) delete(ctx context.Context, table Table, ids []string) ([]string, error) {
	if r.DryRun || len(ids) == 0 {
		return ids, nil
	}
	return table.delete(ctx, ids, r.summary.Cutoff)
}

func without(ids []string, drop func(id string) bool) []string {
	return slices.DeleteFunc(slices.Clone(ids), drop)
}

func (r *run) look(ctx context.Context, ids []string) (orders, payments map[string]bool, err error) {
	if orders, err = r.Orders.finished(ctx, ids, r.summary.Cutoff); err == nil {
		payments, err = r.Ledger.finished(ctx, ids, r.summary.Cutoff)
	}
	return orders, payments, err
}

func has(rows map[string]bool, id string) bool {
	_, found := rows[id]
	return found
}

func unfinished(rows map[string]bool, id string) bool { return has(rows, id) && !rows[id] }

func (r *run) pruneLetters(ctx context.Context) (err error) {
	r.summary.Letters, r.summary.Jobs, err = r.Letters.Prune(ctx, r.summary.Cutoff, r.DryRun, func(ids []string) (map[string]bool, error) {
		orders, payments, err := r.look(ctx, ids)
		kept := map[string]bool{}
		for _, id := range ids {
			kept[id] = unfinished(orders, id) || unfinished(payments, id)
		}
		return kept, err
	})
	return err
}

func (r *run) pruneActivity(ctx context.Context, log activity.Log, db *database.DB) error {
	deleted, err := log.Prune(ctx, db, r.summary.Cutoff, r.DryRun)
	r.summary.Activity += deleted
	return err
}
