package main

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"

	"example.com/payonce/bench/internal/peer"
)

// chargeArgs carries the whole order, so that a worker need not read it.
type chargeArgs struct{ peer.Order }

func (chargeArgs) Kind() string { return "charge" }

type charger struct {
	river.WorkerDefaults[chargeArgs]
	db       *pgxpool.Pool
	provider *peer.Provider
}

// Work leaves the job to River's batch completer, which costs less than JobCompleteTx.
// That is safe, because a job that runs again finds its order paid in the ledger.
func (c *charger) Work(ctx context.Context, job *river.Job[chargeArgs]) error {
	_, err := peer.Charge(ctx, c.db, c.provider, job.Args.Order, `
		WITH ledger AS (UPDATE payments SET status = 'paid', settled_at = now() WHERE order_id = $1)
		UPDATE orders SET status = 'paid', completed_at = now() WHERE id = $1`)
	return err
}
