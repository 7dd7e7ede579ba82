package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/schemas"
)

const (
	// clockMargin is how far the clocks of the services, the databases and the provider may differ.
	clockMargin = time.Minute
	// relayPatience is longer than a relay takes to see an alarm and stop.
	relayPatience = 15 * time.Second
)

// Config sets up a recovery.
type Config struct {
	Orders   OrderTable
	Ledger   Ledger
	Letters  Letters
	Events   *schemas.Codec[schemas.OrderCreated]
	Results  *schemas.Codec[schemas.PaymentCompleted]
	Commands *schemas.Codec[schemas.PaymentCommand]
	Updates  *schemas.Codec[schemas.PaymentEvent]
	Report   Reporter

	DryRun bool
	// Since makes the lost period begin no later than this.
	Since time.Time
	// OrderDatabaseNamed says that the user has said where the order service's tables are.
	OrderDatabaseNamed bool
	// ReplaceDatabase says that the user means to fill a database that is new to these topics.
	ReplaceDatabase bool
}

// side is one service's store, as a recovery found it.
type side struct {
	Store
	table Table
	state state
	seen  kafkaState
	found *Alarm    // by this recovery, and so perhaps not stored
	since time.Time // where its lost period begins
}

func (s *side) has(cause Cause) bool {
	return s.found != nil && s.found.Cause == cause || slices.ContainsFunc(s.state.alarms, func(a Alarm) bool { return a.Cause == cause })
}

// lostState reports whether anything but a recovery has raised an alarm.
func (s *side) lostState() bool {
	return s.found != nil || slices.ContainsFunc(s.state.alarms, func(a Alarm) bool { return a.Cause != Recovering })
}

// ownedByOther reports whether the topics name another database now, whatever alarm is stored.
func (s *side) ownedByOther() bool { return s.found != nil && s.found.Cause == OtherDatabase }

// recovery is one run of Recover.
type recovery struct {
	Config
	kafka           kafka.Config
	client          *kgo.Client
	order, payments *side
}

// Recover compares the databases, the topics and the provider, and mends what differs. The services may be running.
//
// If nothing has raised an alarm, it first compares without disturbing them. To mend, it raises an alarm of its
// own, takes the relays' place, compares, writes, and ends the alarm. If it is cut short, the alarm stays.
func Recover(ctx context.Context, cfg Config) (summary Summary, err error) {
	r := &recovery{
		Config: cfg, kafka: cfg.Ledger.Store().Relay.Kafka,
		order: &side{Store: cfg.Orders.Store(), table: cfg.Orders}, payments: &side{Store: cfg.Ledger.Store(), table: cfg.Ledger},
	}
	if r.client, err = r.kafka.NewClient(); err != nil {
		return summary, err
	}
	defer r.client.Close()

	err = WithLedgerLock(ctx, r.payments.DB, func(ctx context.Context) (err error) {
		summary, err = r.run(ctx)
		return err
	})
	return summary, err
}

// WithLedgerLock runs work while no other recovery or prune is at work on the ledger.
func WithLedgerLock(ctx context.Context, ledger *database.DB, work func(context.Context) error) error {
	const lastRunDies = 8 * time.Second // PostgreSQL frees the lock of a process that was cut off within this
	err := ledger.TryWithLock(ctx, "recover", lastRunDies, func(ctx context.Context, _ *database.Session) error { return work(ctx) })
	if errors.Is(err, database.ErrLockHeld) {
		return errors.New("another `payonce recover` is at work on this database, or a `payonce prune` is")
	}
	return err
}

func (r *recovery) run(ctx context.Context) (summary Summary, err error) {
	if err := r.diagnose(ctx); err != nil {
		return summary, err
	}
	alarmed := r.alarmed()
	if r.DryRun {
		summary, err = r.newPass(alarmed, false).run(ctx)
		summary.Alarmed = alarmed
		return summary, err
	}
	if !alarmed {
		look := r.newPass(false, false)
		look.quiet = true
		switch summary, err = look.run(ctx); {
		case err != nil || len(summary.Changes) == 0:
			return summary, err
		case !summary.Differs(): // there is only something for a person, which has yet to be printed
			return r.newPass(false, false).run(ctx)
		}
		r.Report.Say("The stores differ, though nothing had raised an alarm. The services stand still while that is mended.")
	}

	if err := r.raise(ctx); err != nil {
		return summary, err
	}
	slow := time.AfterFunc(relayPatience, func() {
		r.payments.Relay.Logger.Warn("a relay has yet to stop: if its process is of an older release, stop that")
	})
	defer slow.Stop()
	err = r.order.Outbox.Suspend(ctx, r.order.Relay, func(ctx context.Context) error {
		return r.payments.Outbox.Suspend(ctx, r.payments.Relay, func(ctx context.Context) error {
			slow.Stop()
			if err := r.Orders.AwaitWriters(ctx); err != nil {
				return err
			}
			// A commit that was under way at the first look has ended by now, and may have moved a count.
			if err := r.readSides(ctx); err != nil {
				return err
			}
			if summary, err = r.newPass(true, true).run(ctx); err != nil {
				return err
			}
			return errors.Join(r.order.accept(ctx, r.order.seen), r.payments.accept(ctx, r.payments.seen))
		})
	})
	summary.Alarmed = true
	return summary, err
}

func (r *recovery) sides() []*side { return []*side{r.order, r.payments} }

func (r *recovery) has(cause Cause) bool { return r.order.has(cause) || r.payments.has(cause) }

func (r *recovery) alarmed() bool {
	return slices.ContainsFunc(r.sides(), func(s *side) bool { return s.found != nil || len(s.state.alarms) > 0 })
}

func (r *recovery) readSides(ctx context.Context) error {
	for _, s := range r.sides() {
		err := tryFor(ctx, startPatience, func() (err error) {
			var found *Alarm
			s.state, s.seen, found, err = s.diagnose(ctx, r.client)
			s.found = cmp.Or(found, s.found)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// diagnose finds out what was lost, and since when. It changes nothing.
func (r *recovery) diagnose(ctx context.Context) (err error) {
	if err := r.readSides(ctx); err != nil {
		return err
	}
	if err := r.checkOwners(ctx); err != nil {
		return err
	}
	if r.payments.found == nil {
		if r.payments.found, err = r.Ledger.CompareWithProvider(ctx, time.UnixMilli(r.payments.state.recoveredMs)); err != nil {
			return err
		}
	}
	for _, s := range r.sides() {
		alarms := slices.DeleteFunc(slices.Clone(s.state.alarms), func(a Alarm) bool { return a.Service != s.Service })
		if s.found != nil && !slices.ContainsFunc(alarms, func(a Alarm) bool { return a.Cause == s.found.Cause }) {
			alarms = append(alarms, *s.found)
		}
		for _, alarm := range alarms {
			r.Report.Say(fmt.Sprintf("Alarm %s, for the %s service: %s.", alarm.Cause, s.Service, alarm.Detail))
		}
		if s.since, err = r.lostSince(ctx, s); err != nil {
			return err
		}
	}
	// An order service that is idle, or not in use, has an old count. That is no reason to read the topics from so long ago.
	order := r.order
	whole := order.seen.count != 0 || order.state.claimedMs == 0 && order.since.UnixMilli() == 0
	if whole && order.found == nil && !slices.ContainsFunc(order.state.alarms, func(a Alarm) bool { return a.Service == order.Service && a.Cause != Recovering }) {
		order.since = r.payments.since
	}
	return nil
}

// lostSince is the time up to which a database is known to be whole. That is when its count last moved, because
// a relay compares before it goes on.
func (r *recovery) lostSince(ctx context.Context, s *side) (time.Time, error) {
	since := time.UnixMilli(s.state.count.StampedMs)
	if s.state.count.StampedMs == 0 || s.has(LedgerBehindProvider) {
		// There is no count, or Kafka went back too and so let it move on.
		newest, err := s.table.Newest(ctx)
		if err != nil {
			return since, err
		}
		if s.state.count.StampedMs == 0 || newest.Before(since) {
			since = newest
		}
	}
	starts := []int64{since.Add(-clockMargin).UnixMilli(), r.Since.UnixMilli()}
	for _, alarm := range s.state.alarms {
		if alarm.Cause == Recovering && alarm.Service == s.Service { // the rows that an earlier run put back are newer than the loss
			starts = append(starts, alarm.SinceMs)
		}
	}
	return time.UnixMilli(max(0, slices.Min(starts))), nil
}

// raise stores what diagnose found, so that the services stop and a later run goes over the same period.
func (r *recovery) raise(ctx context.Context) error {
	for _, s := range r.sides() {
		mending := &Alarm{Cause: Recovering, Detail: "a recovery has begun and not finished", SinceMs: s.since.UnixMilli()}
		for _, alarm := range []*Alarm{s.found, mending} {
			if alarm == nil {
				continue
			}
			if err := s.raise(ctx, s.state, alarm); err != nil {
				return err
			}
		}
		if s.ownedByOther() {
			if err := s.succeed(ctx, r.client, s.seen.owner); err != nil {
				return err
			}
		}
	}
	return nil
}

// tryFor calls fn until it succeeds. Once patience has run out, it returns fn's last error.
func tryFor(ctx context.Context, patience time.Duration, fn func() error) error {
	for began, failures := time.Now(), 1; ; failures++ {
		err := fn()
		if err == nil || time.Since(began) >= patience || backoff.Sleep(ctx, backoff.Delay(failures)) != nil {
			return err
		}
	}
}
