package audit

import (
	"context"
	"fmt"

	"gorm.io/gorm"
)

// rulesVersion goes up when stored verdicts need judging again, as when findings gained their amounts.
const rulesVersion = 1

// requeuedPerStatement keeps a statement short however many orders are stored.
const requeuedPerStatement = 20_000

// requeueStored queues for judging every order that an earlier release left with a finding or with work to do.
// A migration could not do that: the earlier release may hold the lock after it, and would judge them as before.
// It then drops Rules from the checkpoint, since it does not know that field.
func (w *writer) requeueStored(ctx context.Context) error {
	if w.state.Rules >= rulesVersion {
		return nil
	}
	// That release has changed findings without raising their version, so an instance may still hold older ones.
	if err := w.session.Do(ctx, lockFindings); err != nil {
		return fmt.Errorf("raise the version of the audit's findings: %w", err)
	}
	for after := ""; ; {
		var last string
		err := w.session.Do(ctx, func(conn *gorm.DB) error {
			err := conn.Raw(`SELECT coalesce(max(id), '') FROM (SELECT id FROM audit_orders WHERE id > ? ORDER BY id LIMIT ?) AS next`,
				after, requeuedPerStatement).Scan(&last).Error
			if err != nil {
				return err
			}
			return conn.Exec(`
				UPDATE audit_orders SET judge_at = @at WHERE id > @after AND id <= @last
					AND (closed_at IS NULL OR id IN (SELECT order_id FROM audit_findings WHERE order_id > @after AND order_id <= @last))`,
				map[string]any{"at": int64(atOnce), "after": after, "last": last}).Error
		})
		if err != nil {
			return fmt.Errorf("queue an earlier release's findings: %w", err)
		}
		if after = last; last == "" {
			w.state.Rules = rulesVersion
			return nil
		}
	}
}
