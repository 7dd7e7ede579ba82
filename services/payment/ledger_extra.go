package payment

import (
	"context"
	"fmt"

	"gorm.io/gorm"

	"example.com/payonce/internal/activity"
	"example.com/payonce/internal/database"
	"example.com/payonce/schemas"
)

const actionRefundCharge = "refund_charge"

// lastExtraRefund is zero if nobody has asked to refund the charge.
func (l *ledger) lastExtraRefund(ctx context.Context, intentID string) (last extraRefund, err error) {
	err = l.db.WithContext(ctx).Raw(`SELECT ? FROM payment_extra_refunds WHERE intent_id = ? ORDER BY number DESC LIMIT 1`,
		database.ColumnsOf(extraRefund{}), intentID).Scan(&last).Error
	if err != nil {
		return last, fmt.Errorf("%w: %w", errLedger, err)
	}
	return last, nil
}

// noteExtraRefund adds a refund with its entry in the activity log, or else gives both its status. So a request that
// finds a refund whose entry a restore has lost puts one back.
func (l *ledger) noteExtraRefund(ctx context.Context, r extraRefund, act activity.Entry) error {
	act.At, act.Action, act.Target, act.Amount, act.Outcome = l.now(), actionRefundCharge, r.IntentID, r.Amount, string(r.Status)
	err := l.db.Write(ctx, func(tx *gorm.DB) error {
		added := tx.Exec(`INSERT INTO payment_extra_refunds (intent_id, number, amount, status) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING`,
			r.IntentID, r.Number, r.Amount, r.Status)
		switch {
		case added.Error != nil:
			return added.Error
		case added.RowsAffected > 0:
			return activityLog.Add(tx, act)
		case r.Status == schemas.RefundPending: // a rival may know better by now
			return nil
		}
		changed := tx.Exec(`UPDATE payment_extra_refunds SET status = ? WHERE intent_id = ? AND number = ? AND amount = ? AND status <> ?`,
			r.Status, r.IntentID, r.Number, r.Amount, r.Status)
		if changed.Error != nil || changed.RowsAffected == 0 {
			return changed.Error
		}
		// Each row has one entry, so the later rows of the charge say how many later entries to pass over.
		return tx.Exec(`UPDATE payment_activity SET outcome = ? WHERE id = (
			SELECT id FROM payment_activity WHERE action = ? AND target = ? ORDER BY id DESC LIMIT 1
			OFFSET (SELECT count(*) FROM payment_extra_refunds WHERE intent_id = ? AND number > ?))`,
			r.Status, actionRefundCharge, r.IntentID, r.IntentID, r.Number).Error
	})
	if err != nil {
		return fmt.Errorf("%w: %w", errLedger, err)
	}
	l.monitor.Wrote()
	return nil
}
