package payment

import (
	"context"
	"fmt"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/text"
	"example.com/payonce/provider"
	"example.com/payonce/services/payment/internal/resilience"
)

// Nothing watches a payment once it is paid, so only a webhook tells of a dispute or of a refund that was made by hand.
// The scan makes up for lost webhooks. It lists the account's new refunds and disputes, and takes each as a hint.

const (
	busyScanPause = 10 * time.Second
	// scanOverlap is how far the provider's clock may be behind ours.
	scanOverlap = time.Minute
)

// A provider allows reads by the payment, and Stripe 10,000 a month at least. These keep an idle shop's scans to 4,680, beside the audit's reads.
var idleScanPauses = map[provider.Subject]time.Duration{provider.AboutRefund: 10 * time.Minute, provider.AboutDispute: 2 * time.Hour}

// A sighting is a refund or a dispute in one of the account's lists.
type sighting struct {
	id, intentID string
	requestID    string // of a refund that we have made
	at           time.Time
}

type scanner struct {
	subject provider.Subject
	list    func(ctx context.Context, query provider.Query, cursor string) ([]sighting, string, error)
	hinted  map[string]bool // by the last scan, within the overlap

	failures int64 // in a row
	retryAt  time.Time
}

func (s *Service) scanners() (all []*scanner) {
	calls := s.guardedProvider(resilience.Request{Operator: true})
	if calls.canRefund() {
		all = append(all, &scanner{subject: provider.AboutRefund, list: func(ctx context.Context, q provider.Query, cursor string) (page []sighting, _ string, _ error) {
			refunds, next, err := calls.ListRefunds(ctx, q, cursor)
			for _, r := range refunds {
				if r.Deployment == "" || r.Deployment == s.binding.deployment {
					page = append(page, sighting{r.ID, r.IntentID, r.RequestID, r.CreatedAt})
				}
			}
			return page, next, err
		}})
	}
	if calls.canListDisputes() {
		all = append(all, &scanner{subject: provider.AboutDispute, list: func(ctx context.Context, q provider.Query, cursor string) (page []sighting, _ string, _ error) {
			disputes, next, err := calls.ListDisputes(ctx, q, cursor)
			for _, d := range disputes {
				page = append(page, sighting{d.ID, d.IntentID, "", d.CreatedAt})
			}
			return page, next, err
		}})
	}
	return all
}

// scanAccount works until ctx ends.
func (s *Service) scanAccount(ctx context.Context) {
	scanners, started := s.scanners(), time.Now()
	for backoff.Tick(ctx, busyScanPause/4) == nil {
		idle := min(time.Since(s.guard.Status().LastResponse.Confirm), time.Since(started))
		if s.Monitor().Err() != nil {
			continue
		}
		for _, one := range scanners {
			if time.Now().Before(one.retryAt) {
				continue
			}
			if err := s.scan(ctx, one, min(max(idle/2, busyScanPause), idleScanPauses[one.subject])); err == nil {
				one.failures = 0
			} else if ctx.Err() == nil {
				one.failures++
				one.retryAt = time.Now().Add(min(time.Duration(one.failures)*busyScanPause, idleScanPauses[one.subject]))
				s.log.WarnContext(ctx, "cannot look through the account's "+string(one.subject)+"s", "error", err)
			}
		}
	}
}

// scan goes through one list, unless any process has done so within the pause.
func (s *Service) scan(ctx context.Context, one *scanner, pause time.Duration) error {
	var scanned millis.Time
	// An empty ledger has nothing to look for, and is bound to no account yet.
	err := s.deps.DB.WithContext(ctx).Raw(`SELECT scanned_ms FROM payment_scans WHERE subject = ? AND EXISTS (SELECT 1 FROM payments)`, one.subject).
		Scan(&scanned).Error
	began := s.ledger.now()
	if err != nil || scanned == 0 || began < scanned.Add(pause) {
		return err
	}
	if err := s.binding.verify(ctx, s.guardedProvider(resilience.Request{Operator: true})); err != nil {
		return err
	}

	hinted, query := map[string]bool{}, provider.Query{Since: scanned.Add(-scanOverlap).Time()}
	err = eachPage(func(cursor string) ([]sighting, string, error) { return one.list(ctx, query, cursor) }, func(found sighting) error {
		if found.at.After(began.Add(-scanOverlap - time.Second).Time()) {
			hinted[found.id] = true
		}
		if one.hinted[found.id] {
			return nil
		}
		// A refund of ours is watched already, unless a restore has lost it.
		if found.requestID != "" && text.Check(found.requestID, maxFieldBytes) == nil {
			if orderID, err := s.ledger.orderOfRefund(ctx, found.requestID); err != nil || orderID != "" {
				return err
			}
		}
		return s.takeHint(ctx, provider.Hint{About: one.subject, IntentID: found.intentID})
	})
	if err != nil {
		return err
	}
	one.hinted = hinted
	err = s.deps.DB.Write(ctx, func(tx *gorm.DB) error {
		return tx.Exec(`UPDATE payment_scans SET scanned_ms = ? WHERE subject = ? AND scanned_ms = ?`, began, one.subject, scanned).Error
	})
	if err != nil {
		return fmt.Errorf("%w: %w", errLedger, err)
	}
	return nil
}
