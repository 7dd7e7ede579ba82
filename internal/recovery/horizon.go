package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"gorm.io/gorm"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/millis"
)

// `payonce prune` deletes rows on purpose, which would look like lost state. So it first stores a time, the horizon.
// Every order that it deletes is from before the horizon. An order from before it that has no row is taken for
// pruned: it is never charged, never put back, and raises no alarm.

// LeastPruneAge is how long a bank can return a refund. It also lies well beyond the 14 days
// for which Kafka keeps orders and results, and over which a recovery compares them with the ledger.
const LeastPruneAge = 30 * 24 * time.Hour

// HorizonSQL is a service's horizon in Unix milliseconds, or 0 if nothing was ever pruned.
func HorizonSQL(service string) string {
	return `(SELECT pruned_before_ms FROM recovery_stores WHERE service = '` + service + `')`
}

// Horizon reads it. Read it after the rows, since a prune stores it before it deletes them.
func Horizon(conn *gorm.DB, service string) (horizon millis.Time, err error) {
	if err := conn.Raw(`SELECT ` + HorizonSQL(service)).Row().Scan(&horizon); err != nil {
		return 0, fmt.Errorf("read how far the %s database is pruned: %w", service, err)
	}
	return horizon, nil
}

// RaiseHorizon never moves it back.
func (s Store) RaiseHorizon(ctx context.Context, horizon time.Time) error {
	return s.DB.Write(ctx, func(tx *gorm.DB) error {
		at := millis.Of(horizon)
		return tx.Exec(`UPDATE recovery_stores SET pruned_before_ms = CASE WHEN pruned_before_ms < ? THEN ? ELSE pruned_before_ms END
			WHERE service = ?`, at, at, s.Service).Error
	})
}

// ErrAlarmed follows the name of a command that would go wrong on stores that lack something.
var ErrAlarmed = errors.New("the stores have lost state: run `payonce recover` first")

// CheckNoAlarm returns ErrAlarmed while the database holds an alarm.
func CheckNoAlarm(conn *gorm.DB) error {
	var none bool
	if err := conn.Raw(`SELECT ` + NoAlarmSQL).Row().Scan(&none); err != nil || none {
		return err
	}
	return ErrAlarmed
}

// CheckPrunable refuses databases that are not the topics' own, or that have lost state. It also refuses a
// horizon while a record from before it is unread, since that record would then be taken for a repeat.
func CheckPrunable(ctx context.Context, orders, ledger Store, horizon time.Time) (err error) {
	r := &recovery{kafka: ledger.Relay.Kafka, order: &side{Store: orders}, payments: &side{Store: ledger}}
	if r.client, err = r.kafka.NewClient(); err != nil {
		return err
	}
	defer r.client.Close()
	if err := r.readSides(ctx); err != nil {
		return err
	}
	for _, s := range r.sides() {
		if s.ownedByOther() || len(s.state.topics) > 0 && s.state.topics[s.ownersTopic()] == "" {
			return fmt.Errorf("this is not the database that the %s service uses with these topics: check --database and --topic-prefix, "+
				"and give --order-database if the order service has its own", s.Service)
		}
	}
	if r.alarmed() {
		return ErrAlarmed
	}

	p := r.newPass(false, false)
	if err := p.readPositions(ctx); err != nil {
		return err
	}
	for _, topic := range append(ledger.Chain.Topics(), kafka.CommandsTopic) {
		err := p.readTopic(ctx, topic, time.Now(), func(record *kgo.Record, unread bool) error {
			if !unread || !record.Timestamp.Before(horizon) {
				return nil
			}
			return fmt.Errorf("%s has a record from %s that is not handled yet (partition %d, offset %d): let its consumer catch up, or give a longer --older-than",
				record.Topic, record.Timestamp.UTC().Format(time.RFC3339), record.Partition, record.Offset)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// prunedBy reports whether the ledger lacks the order because it was pruned. The topics and the provider still remember it.
func (e *evidence) prunedBy(horizon millis.Time) bool {
	order, known := e.content()
	return e.payment == nil && known && cmp.Or(millis.Of(order.DueAt()), horizon) < horizon
}

// planPruned reports whether a pruned order is to be mended all the same. That takes an order service whose
// database has gone back to before the prune, and which waits for an answer that the ledger can no longer give.
func (e *evidence) planPruned(p *plan, order Order, outcome Outcome) bool {
	if e.order == nil || e.order.ended() && !slices.ContainsFunc(e.order.Refunds, Refund.open) {
		return false
	}
	if !e.order.ended() && outcome.ended() {
		return true
	}
	if e.order.ended() {
		p.note(NeedsPerson, e.id, "its payment was pruned, so its open refund cannot be made: look at the provider, and refund it there if it is still due")
	} else {
		p.note(NeedsPerson, e.id, "it is pending, but its payment was pruned: run this again with --since %s, so that the provider is asked",
			order.CreatedAt.UTC().AddDate(0, 0, -1).Format(time.DateOnly))
	}
	return false
}
