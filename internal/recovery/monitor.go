package recovery

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/twmb/franz-go/pkg/kgo"
	"gorm.io/gorm"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/txkafka"
)

const (
	checkEvery   = time.Second
	checkTimeout = 10 * time.Second
	// startPatience lets a new cluster elect its coordinators.
	startPatience = 30 * time.Second
)

// A Monitor watches one service's store, and stops that service during an alarm. It is safe for concurrent use.
type Monitor struct {
	store Store
	log   *slog.Logger

	phase atomic.Pointer[phase]
	last  atomic.Pointer[agreement]
	wrote chan struct{}
	looks chan look  // whoever takes the one value may look
	mu    sync.Mutex // held for a whole check
}

// An agreement is what a check that passed has seen.
type agreement struct {
	state
	kafkaCount int64
}

// undoneIn makes our own memory a witness too, which serves while Kafka is away or has gone back as well.
func (a *agreement) undoneIn(now state) bool {
	return now.identity == a.identity && now.count.Stamped < a.kafkaCount && now.recoveredMs <= a.recoveredMs
}

// A phase is a stretch of time with one alarm, or with none.
type phase struct {
	alarm *Alarm
	ctx   context.Context // ends with the phase
	end   context.CancelFunc
}

// NewMonitor connects to nothing. It logs and reports where the store's relay does.
func NewMonitor(store Store) *Monitor {
	m := &Monitor{store: store, log: store.Relay.Logger, wrote: make(chan struct{}, 1), looks: make(chan look, 1)}
	m.looks <- look{}
	m.last.Store(&agreement{})
	m.enter(nil)
	for _, cause := range causes {
		promauto.With(store.Relay.Metrics).NewGaugeFunc(prometheus.GaugeOpts{
			Name: "payonce_state_lost", Help: "1 while a service stands still until `payonce recover` has run.",
			ConstLabels: prometheus.Labels{"source": store.Service, "cause": string(cause)},
		}, func() float64 {
			if alarm := m.phase.Load().alarm; alarm != nil && alarm.Cause == cause {
				return 1
			}
			return 0
		})
	}
	return m
}

// Start makes the first check. Call it before the service takes any work. An alarm is no reason not to start, since
// a running service shows it. But topics that belong to another database are, and nothing is stored then.
func (m *Monitor) Start(ctx context.Context) error {
	patience, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	var sign passingSign
	for failures := 1; ; failures++ {
		err := m.checkInFull(patience, func(alarm *Alarm) bool { return alarm.Cause != OtherDatabase && (!alarm.passing || sign.lasted()) })
		alarm, found := errors.AsType[*Alarm](err)
		if found && alarm.passing && sign.since.IsZero() {
			m.log.WarnContext(ctx, "Kafka seems to have lost records: waiting to see whether that passes", "detail", alarm.Detail)
		}
		sign.note(err)
		switch {
		case m.Err() != nil || err == nil:
			return nil
		case found && !alarm.passing:
			return fmt.Errorf("the topics belong to another %s database (%s): check --database, or give this deployment its own --topic-prefix; "+
				"if that database is lost and this one is to replace it, run `payonce recover --replace-database`", alarm.Service, alarm.Detail)
		case backoff.Sleep(patience, backoff.Delay(failures)) != nil:
			return fmt.Errorf("compare the %s database with Kafka: %w", m.store.Service, err)
		}
	}
}

// Err is the present *Alarm, or nil. It costs no query.
func (m *Monitor) Err() error {
	if alarm := m.phase.Load().alarm; alarm != nil {
		return alarm
	}
	return nil
}

// ErrNow is Err after a look at the database, for an action that must not slip in between a restore and the next check.
// As a ready check, it also fails while a restore has yet to bring the tables back.
//
// Callers that wait together share the next look, so a thousand of them take one connection.
func (m *Monitor) ErrNow(ctx context.Context) error {
	if err := m.Err(); err != nil {
		return err
	}
	asked := time.Now()
	var last look
	select {
	case last = <-m.looks:
		defer func() { m.looks <- last }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if !last.began.After(asked) {
		began := time.Now()
		err := m.readAlarm(ctx)
		if ctx.Err() != nil { // that says nothing to the others
			return err
		}
		last = look{began, err}
	}
	return last.err
}

// A look is what ErrNow last found.
type look struct {
	began time.Time
	err   error
}

func (m *Monitor) readAlarm(ctx context.Context) error {
	last := m.last.Load()
	st, err := m.store.read(ctx)
	switch {
	case err != nil:
		return err
	case st.alarm() != nil:
		return st.alarm()
	case last.undoneIn(st):
		return m.store.restored(last.kafkaCount, st.count.Stamped)
	}
	return nil
}

// Wait returns nil once there is no alarm. It returns the alarm if ctx ends first, or the consumer that it comes from stops.
func (m *Monitor) Wait(ctx context.Context) error {
	for {
		now := m.phase.Load()
		if now.alarm == nil {
			return nil
		}
		select {
		case <-now.ctx.Done():
		case <-ctx.Done():
			return now.alarm
		case <-txkafka.Stopping(ctx):
			return now.alarm
		}
	}
}

// While runs work whenever there is no alarm, until ctx ends or work fails. An alarm ends work's context.
func (m *Monitor) While(ctx context.Context, work func(context.Context) error) error {
	for m.Wait(ctx) == nil && ctx.Err() == nil {
		now := m.phase.Load()
		if now.alarm != nil {
			continue
		}
		term, cancel := context.WithCancel(ctx)
		release := context.AfterFunc(now.ctx, cancel)
		err := work(term)
		release()
		cancel()
		if err != nil {
			return err
		}
	}
	return nil
}

// Recovered is when the last recovery finished, as of the last check that passed.
func (m *Monitor) Recovered() time.Time { return time.UnixMilli(m.last.Load().recoveredMs) }

// Raise stores an alarm that the service has found by itself, and returns it. Read recovered before looking:
// if another recovery has finished since, the finding is out of date and is not stored.
func (m *Monitor) Raise(ctx context.Context, alarm *Alarm, recovered time.Time) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.raise(ctx, state{recoveredMs: recovered.UnixMilli()}, alarm)
}

// Run checks the store and runs its relay, until ctx ends. End ctx only after the service's last write.
func (m *Monitor) Run(ctx context.Context) error {
	client, err := m.store.Relay.Kafka.NewClient()
	if err != nil {
		return err
	}
	defer client.Close()

	// The relay outlives the heartbeats, to send the last one.
	relayCtx, stopRelay := context.WithCancel(context.WithoutCancel(ctx))
	ctx, stop := context.WithCancel(ctx)
	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer stop()
	tasks.Go(func() { m.watch(ctx, client) })
	tasks.Go(func() {
		defer stopRelay()
		m.beat(ctx)
	})

	relay := m.store.Relay
	relay.Verify = func(ctx context.Context) error {
		return m.checkInFull(ctx, func(alarm *Alarm) bool { return !alarm.passing })
	}
	return m.While(relayCtx, func(term context.Context) error { return m.store.Outbox.Relay(term, relay) })
}

// watch notices what happens under a running service. While a store is away, the last finding stands.
func (m *Monitor) watch(ctx context.Context, client *kgo.Client) {
	var sign passingSign
	for backoff.Tick(ctx, checkEvery) == nil {
		brief, cancel := context.WithTimeout(ctx, checkTimeout)
		err := m.check(brief, client, false, func(alarm *Alarm) bool { return !alarm.passing })
		if sign.note(err); sign.lasted() {
			err = m.checkInFull(brief, func(*Alarm) bool { return true })
		}
		cancel()
		if err != nil {
			m.log.DebugContext(ctx, "the database and Kafka were not found to agree", "error", err)
		}
	}
}

// checkInFull reads the topics' owner too. Its client is new, and so knows of no broker that has been replaced.
func (m *Monitor) checkInFull(ctx context.Context, raises func(*Alarm) bool) error {
	client, err := m.store.Relay.Kafka.NewClient()
	if err != nil {
		return err
	}
	defer client.Close()
	return m.check(ctx, client, true, raises)
}

// check returns nil if the stores agree, and an *Alarm if they do not. It raises only the alarms that raises accepts.
func (m *Monitor) check(ctx context.Context, client *kgo.Client, inFull bool, raises func(*Alarm) bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	last := m.last.Load()
	st, err := m.store.read(ctx)
	if err != nil {
		return err
	}
	if alarm := st.alarm(); alarm != nil {
		m.enter(alarm)
		return alarm
	}
	if last.undoneIn(st) {
		return m.raise(ctx, st, m.store.restored(last.kafkaCount, st.count.Stamped))
	}

	inFull = inFull || st.identity != last.identity || st.recoveredMs != last.recoveredMs
	seen, alarm, err := m.store.compare(ctx, client, st, inFull)
	switch {
	case err != nil:
		return err
	case alarm != nil && raises(alarm):
		return m.raise(ctx, st, alarm)
	case alarm != nil:
		return alarm
	case inFull:
		if err := m.claim(ctx, client, st, seen); err != nil {
			return err
		}
	}
	m.last.Store(&agreement{st, seen.count})
	m.enter(nil)
	return nil
}

// claim has each store note the other, if it has not yet.
func (m *Monitor) claim(ctx context.Context, client *kgo.Client, st state, seen kafkaState) error {
	if !maps.Equal(st.topics, seen.topics) {
		if err := m.store.DB.Write(ctx, func(tx *gorm.DB) error { return m.store.noteTopics(tx, seen.topics) }); err != nil {
			return fmt.Errorf("store the topics' ids: %w", err)
		}
	}
	if seen.owner.Identity != "" {
		return nil
	}
	m.Wrote() // Kafka's count proves nothing until there has been a batch
	return m.store.claimTopics(ctx, client)
}

// raise stops this process even if the database does not take the alarm. It returns the alarm.
func (m *Monitor) raise(ctx context.Context, on state, alarm *Alarm) error {
	m.enter(alarm)
	return errors.Join(alarm, m.store.raise(context.WithoutCancel(ctx), on, alarm))
}

// enter begins a new phase, unless the alarm has the cause of the present one.
func (m *Monitor) enter(alarm *Alarm) {
	before := m.phase.Load()
	if before != nil && (before.alarm == nil) == (alarm == nil) && (alarm == nil || alarm.Cause == before.alarm.Cause) {
		return
	}
	ctx, end := context.WithCancel(context.Background())
	m.phase.Store(&phase{alarm, ctx, end})
	if before == nil {
		return
	}
	before.end()
	if alarm == nil {
		m.log.Info("the alarm has ended, and work goes on")
		return
	}
	m.log.Error(alarm.Error(), "cause", alarm.Cause, "detail", alarm.Detail)
}
