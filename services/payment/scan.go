package payment

import (
	"context"
	"fmt"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/millis"
	"example.com/payonce/provider"
	"example.com/payonce/services/payment/internal/resilience"
)

// Nothing watches a payment once it is paid, so only a webhook tells of a dispute or of a refund that was made by hand.
// The scan makes up for lost webhooks. It lists the account's new refunds and disputes, and takes each as a hint.

const (
	// A scan is a read, and a provider allows reads by the payment. So an idle shop scans seldom.
	busyScanPause = 10 * time.Second
	idleScanPause = 10 * time.Minute
	// scanOverlap is how far the provider's clock may be behind ours.
	scanOverlap = time.Minute
)

// A sighting is a refund or a dispute in one of the account's lists.
type sighting struct {
	id, intentID string
	at           time.Time
}

type scanner struct {
	subject provider.Subject
	list    func(ctx context.Context, query provider.Query, cursor string) ([]sighting, string, error)
	hinted  map[string]bool // by the last scan, within the overlap
}

func (s *Service) scanners() (all []*scanner) {
	calls := s.guardedProvider(resilience.Request{Operator: true})
	if calls.canRefund() {
		all = append(all, &scanner{subject: provider.AboutRefund, list: func(ctx context.Context, q provider.Query, cursor string) (page []sighting, _ string, _ error) {
			refunds, next, err := calls.ListRefunds(ctx, q, cursor)
			for _, r := range refunds {
				if r.Deployment == "" { // one that bears a name is watched by the deployment that made it
					page = append(page, sighting{r.ID, r.IntentID, r.CreatedAt})
				}
			}
			return page, next, err
		}})
	}
	if calls.canListDisputes() {
		all = append(all, &scanner{subject: provider.AboutDispute, list: func(ctx context.Context, q provider.Query, cursor string) (page []sighting, _ string, _ error) {
			disputes, next, err := calls.ListDisputes(ctx, q, cursor)
			for _, d := range disputes {
				page = append(page, sighting{d.ID, d.IntentID, d.CreatedAt})
			}
			return page, next, err
		}})
	}
	return all
}

// scanAccount works until ctx ends.
func (s *Service) scanAccount(ctx context.Context) {
	scanners, started := s.scanners(), time.Now()
	for backoff.Sleep(ctx, busyScanPause/4) == nil {
		idle := min(time.Since(s.guard.Status().LastResponse.Confirm), time.Since(started))
		if s.Monitor().Err() != nil {
			continue
		}
		for _, one := range scanners {
			if err := s.scan(ctx, one, min(max(idle/2, busyScanPause), idleScanPause)); err != nil && ctx.Err() == nil {
				s.scanLog.Do(func() {
					s.log.WarnContext(ctx, "cannot look through the account's "+string(one.subject)+"s", "error", err)
				})
				_ = backoff.Sleep(ctx, busyScanPause)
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
