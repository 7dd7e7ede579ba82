package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"example.com/payonce/internal/recovery"
	"example.com/payonce/services/order"
	"example.com/payonce/services/payment"
)

// matchStores spares the demo an alarm for a loss that is meant to happen. A lasting database on the
// temporary broker meets new topics at each start, and a temporary database meets the topics of the last demo.
func (c *demoCommand) matchStores(ctx context.Context, p pipeline, deps payment.Deps, demosTopics bool) error {
	if !c.ownBrokers || demosTopics {
		orders := order.NewStore(order.Deps{DB: p.db, Kafka: p.kafka, Chain: p.chain, Logger: p.log})
		for _, store := range []recovery.Store{orders, payment.NewStore(deps)} {
			if err := store.TakeOver(ctx); err != nil {
				return err
			}
		}
	}
	if c.ownBrokers || c.Data != "" || !c.ownDatabase {
		return nil
	}
	summary, err := mend(ctx, p.parts, deps, c.Payment.Config, recovery.Config{
		Report: &recoveryReport{changes: io.Discard, notes: io.Discard}, Since: time.Now(), ReplaceDatabase: true,
	})
	if err != nil {
		return fmt.Errorf("fill the new broker from --database: %w", err)
	}
	if resent := summary.Changes[recovery.OrderResent]; resent > 0 {
		fmt.Printf("The last broker was a temporary one, so %d pending orders were sent again.\n", resent)
	}
	return nil
}
