package payment

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/schemas"
)

// This file puts the operations on a payment back after a loss, and tells of them again.

func (g aggregate) row() recovery.Row {
	row := g.payment.row()
	row.AmountRefunded, row.ReferenceFreed, row.DisputeStatus = g.refunded(), g.fullyRefunded(), string(g.disputeStatus())
	for _, r := range g.refunds {
		row.Refunds = append(row.Refunds, recovery.Refund{
			ID: r.ID, Amount: r.Amount, Status: r.Status, FailureCode: r.FailureCode, ProviderRef: r.ProviderRef,
			RequestedAt: r.RequestedMs.Time(), ChangedAt: r.ChangedMs.Time(),
		})
	}
	for _, d := range g.disputes {
		row.Disputes = append(row.Disputes, recovery.Dispute{ID: d.ID, Status: d.Status})
	}
	return row
}

// restoreOperations carries out a repair's amendment, and then gives the payment its reference, unless a refund has freed that.
func (r ledgerRecovery) restoreOperations(tx *gorm.DB, p payment, repair recovery.Repair) error {
	if repair.Amendment != nil {
		a := *repair.Amendment
		// The consumer has refused a command that bore the id of another order's refund.
		var taken []string
		if len(a.Requested) > 0 {
			err := tx.Raw(`SELECT id FROM payment_refunds WHERE order_id <> ? AND id IN (SELECT id FROM ? AS requested)`,
				p.OrderID, database.Rows(a.Requested, database.Text("id", func(r recovery.Refund) string { return r.ID }))).Scan(&taken).Error
			if err != nil {
				return err
			}
		}
		a.Requested = slices.DeleteFunc(slices.Clone(a.Requested), func(r recovery.Refund) bool { return slices.Contains(taken, r.ID) })
		g, err := r.ledger.amendIn(tx, p.OrderID, func(g *aggregate) error {
			g.restore(a, r.Deployment(), r.calls().canRefund())
			return nil
		})
		if err != nil {
			return err
		}
		repair.Freed = repair.Freed || g.fullyRefunded()
	}
	if repair.Freed {
		return freeReference(tx, p)
	}
	return restoreClaim(tx, p, repair.Processing)
}

// restore makes the transitions that the ledger has lost.
func (g *aggregate) restore(a recovery.Amendment, deployment string, canRefund bool) {
	behind := a.Sequence > g.Sequence
	g.Sequence = max(g.Sequence, a.Sequence)
	if a.Cancel {
		g.requestCancel(true)
	}
	g.CancelRequested, g.CaptureAmount = g.CancelRequested || a.Cancel, cmp.Or(g.CaptureAmount, a.Capture) // a settled payment shows them too
	if a.Phase != "" {
		g.enterPhase(a.Phase, g.payment)
		g.WaitingSinceMs = cmp.Or(millis.Of(a.WaitingSince), g.WaitingSinceMs)
	}
	if !a.ChargeSent.IsZero() && !g.settled() {
		g.Sent.assumeUnanswered(millis.Of(a.ChargeSent))
	}
	g.restoreRefunds(a, deployment, canRefund)
	for _, d := range a.Disputes { // after the refunds, one of which may be from before the dispute
		if g.Status == statusPaid {
			g.adoptDispute(dispute{d.ID, d.Status})
		}
	}

	// Kafka has had most of these events. Announce adds those that it lacks.
	for i := range g.events {
		g.events[i].Type = schemas.EventRestated
	}
	if behind && len(g.events) == 0 {
		g.announce(schemas.EventRestated)
	}
	if g.nextLook(0) != 0 {
		g.lookAt = cmp.Or(g.lookAt, g.now)
	}
}

func (g *aggregate) restoreRefunds(a recovery.Amendment, deployment string, canRefund bool) {
	kept := len(g.refunds)
	for _, reported := range a.Reported {
		r := g.findRefund(reported.ID)
		if r == nil {
			r = g.addRefund(refund{ID: reported.ID, RequestedMs: millis.Of(reported.RequestedAt)})
		}
		r.Amount, r.ProviderRef = reported.Amount, cmp.Or(reported.ProviderRef, r.ProviderRef)
		r.Status, r.FailureCode, r.ChangedMs = reported.Status, reported.FailureCode, millis.Of(reported.ChangedAt)
		g.announceRefund(schemas.EventRestated, *r)
	}
	known := len(g.refunds)
	if g.Status != statusFailed { // any charge of a failed order is an extra one, even that of its own intent
		g.adoptRefunds(a.Listed, deployment)
	}
	for i := known; i < len(g.refunds); i++ {
		g.refunds[i].ChangedMs = g.refunds[i].RequestedMs // or a refund of years ago would be followed as a new one
	}
	for _, requested := range a.Requested {
		if g.findRefund(requested.ID) == nil {
			g.requestRefund(requested.ID, requested.Amount, canRefund)
			g.findRefund(requested.ID).RequestedMs = millis.Of(requested.RequestedAt)
		}
	}

	for i := range g.refunds {
		switch r := &g.refunds[i]; {
		case r.ProviderRef != "" || !r.open() && r.FailureCode != codeResolvedAsFailed:
		case i >= kept:
			r.Sent.assumeUnanswered(r.RequestedMs)
		case !a.RefundsSent.IsZero():
			r.Sent.assumeUnanswered(max(r.RequestedMs, millis.Of(a.RefundsSent)))
		}
	}
}

// assumeUnanswered counts a send that the lost period may have had. No refusal ever answers it.
func (s *sends) assumeUnanswered(at millis.Time) {
	if !s.unanswered() {
		s.count(at)
	}
}

func (t ledgerTable) Announce(ctx context.Context, news []recovery.News) error {
	err := t.ledger.db.Write(ctx, func(tx *gorm.DB) error {
		for _, n := range news {
			_, err := t.ledger.amendIn(tx, n.OrderID, func(g *aggregate) error {
				if r := g.findRefund(n.ID); r != nil && n.Type == schemas.EventRefundChanged {
					g.announceRefund(n.Type, *r)
					return nil
				}
				event := g.announce(n.Type)
				event.DisputeID = n.ID
				if i := slices.IndexFunc(g.disputes, func(d dispute) bool { return d.ID == n.ID }); i >= 0 && n.Type == schemas.EventDisputeClosed {
					event.DisputeOutcome = string(g.disputes[i].Status)
				}
				return nil
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("publish events again: %w", err)
	}
	return nil
}

// answerAgain is the ledger's answer to a gap in a topic that the order service reads. After one in the events, it restates every
// payment that an event may have been about. After one in the results, it sends those of cancelled orders, since the
// order service cannot ask for a scheduled one's by sending the order.
func (s *Service) answerAgain(ctx context.Context, topic string) error {
	concerned, found := map[string]string{
		kafka.EventsTopic: `sequence > 0 AND (status = 'pending' OR EXISTS (SELECT 1 FROM payment_refunds r WHERE r.order_id = payments.order_id)
			OR EXISTS (SELECT 1 FROM payment_disputes d WHERE d.order_id = payments.order_id))`,
		kafka.PaymentsTopic: `cancel_requested AND status = 'failed'`,
	}[topic]
	if !found {
		return nil
	}
	return ledgerTable{ledger: s.ledger}.eachRange(ctx, func(conn *gorm.DB, after, through string) (string, error) {
		const limit = 50 // each is locked until all have been restated
		var payments []payment
		err := conn.Raw(`SELECT ? FROM payments WHERE order_id > ? AND order_id <= ? AND `+concerned+` ORDER BY order_id LIMIT ?`,
			database.ColumnsOf(payment{}), after, through, limit).Scan(&payments).Error
		if err = cmp.Or(err, s.Monitor().Wait(ctx)); err != nil || len(payments) == 0 {
			return through, err
		}
		if len(payments) == limit {
			through = payments[limit-1].OrderID
		}
		defer s.ledger.outbox.Wake()
		return through, s.deps.DB.Write(ctx, func(tx *gorm.DB) error {
			if topic == kafka.PaymentsTopic {
				return s.ledger.enqueueResults(tx, kafka.RecoveryTopic, payments)
			}
			for _, p := range payments {
				if _, err := s.ledger.amendIn(tx, p.OrderID, (*aggregate).restate); err != nil {
					return err
				}
			}
			return nil
		})
	})
}

func (g *aggregate) restate() error {
	for _, r := range g.refunds {
		g.announceRefund(schemas.EventRestated, r)
	}
	if len(g.refunds) == 0 {
		g.announce(schemas.EventRestated)
	}
	return nil
}
