package audit

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sort"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/provider"
)

// account is a provider in memory that notes the time of every call.
type account struct {
	provider.Provider
	provider.Refunder
	mu       sync.Mutex
	intents  []provider.Intent // oldest first
	refunds  []provider.Refund
	calls    []time.Time
	failures []error // the next calls' answers
}

func (a *account) add(orderID, deployment string, state provider.IntentState) int {
	n := len(a.intents)
	a.intents = append(a.intents, provider.Intent{
		ID: strconv.Itoa(n), OrderID: orderID, Deployment: deployment, State: state,
		Amount: 5, Currency: "USD", CreatedAt: time.Now().Truncate(time.Second),
	})
	return n
}

func (a *account) call() (err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.calls = append(a.calls, time.Now()); len(a.failures) > 0 {
		err, a.failures = a.failures[0], a.failures[1:]
	}
	return err
}

func (a *account) Retrieve(_ context.Context, id string) (provider.Intent, error) {
	n, _ := strconv.Atoi(id)
	return a.intents[n], a.call()
}

func (a *account) ListBetween(_ context.Context, from, to time.Time, cursor string) (page provider.Page, err error) {
	end := sort.Search(len(a.intents), func(i int) bool { return !a.intents[i].CreatedAt.Before(to) })
	if cursor != "" {
		end, _ = strconv.Atoi(cursor)
	}
	for i := end - 1; i >= 0 && !a.intents[i].CreatedAt.Before(from); i-- {
		if len(page.Intents) == intentsPerPage {
			page.Next = strconv.Itoa(i + 1)
			break
		}
		page.Intents = append(page.Intents, a.intents[i])
	}
	return page, a.call()
}

func (a *account) ListRefunds(_ context.Context, query provider.Query, _ string) (found []provider.Refund, _ string, _ error) {
	for _, r := range a.refunds {
		if r.IntentID == query.IntentID || query.IntentID == "" && !r.CreatedAt.Before(query.Since) {
			found = append(found, r)
		}
	}
	return found, "", a.call()
}

// A simulation runs the provider's source, its pace and the writer's judging with the default settings,
// on synctest's clock. Maps stand in for the tables, since SQL would take minutes for a month.
type simulation struct {
	*account
	t       *testing.T
	writer  *writer
	source  *intentList
	batches chan batch
	rows    map[string]row
	queue   map[string]row // those with any work due
	asked   millis.Time
	serial  int
}

func newSimulation(t *testing.T) *simulation {
	service := &Service{cfg: testenv.Defaults[Config](t)}
	s := &simulation{account: &account{}, t: t, batches: make(chan batch, 1000), rows: map[string]row{}, queue: map[string]row{}}
	service.deps.Provider = s.account
	s.writer = &writer{Service: service, state: newCheckpoint(), pace: service.newPace()}
	s.source = &intentList{
		providerClient: providerClient{adapter: s.account}, store: s, pace: s.writer.pace, deployment: "east", sweepLag: service.cfg.sweepLag(),
	}
	return s
}

func (s *simulation) refreshAskedAt(context.Context) (millis.Time, error) { return s.asked, nil }

func (s *simulation) queued(_ context.Context, q queue, by millis.Time, limit int) (due []row, _ error) {
	at := func(r row) millis.Time {
		if q == judgeAt {
			return r.next.judge
		}
		return r.next.askProvider
	}
	for _, r := range s.queue {
		if at(r) != 0 && at(r) <= by {
			due = append(due, r)
		}
	}
	slices.SortFunc(due, func(a, b row) int { return cmp.Compare(at(a), at(b)) })
	return due[:min(len(due), limit)], nil
}

// order puts a new order on the topics, and returns its id.
func (s *simulation) order(stages ...stage) string {
	s.serial++
	id := fmt.Sprint("order-", s.serial)
	s.see(id, append([]stage{ordered}, stages...)...)
	return id
}

func (s *simulation) see(id string, stages ...stage) {
	var b batch
	for i, st := range stages {
		e := event{stage: st, at: millis.Now(), amount: 5, currency: "USD", step: i}
		if st == completed {
			e.status = paid
		}
		b.observations = append(b.observations, observation{orderID: id, event: e})
	}
	s.batches <- b
}

func (s *simulation) provider() progress { return s.writer.state.Sources[providerSource] }

// run makes rounds for a while. Of those in which the provider would rest, it makes one a minute.
func (s *simulation) run(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); {
		quiet := len(s.batches) == 0
		s.round()
		var rest time.Duration
		if quiet {
			rest = min(time.Until(s.provider().RestsUntil.Time()), time.Minute, time.Until(end))
		}
		time.Sleep(max(rest, time.Second))
	}
}

func (s *simulation) round() {
	p, w := s.provider(), s.writer
	watermark := p.Through
	if p.Error = ""; s.source.read(s.t.Context(), &p, &batchSender{providerSource, s.batches}) != nil {
		p.Error = "failing"
	}
	w.state.Sources[providerSource] = p
	w.state.Sources[ordersSource], w.state.Sources[topicsSource] = progress{Through: millis.Now()}, progress{Through: millis.Now()}

	observations := map[string][]*observation{}
	for len(s.batches) > 0 {
		for _, obs := range (<-s.batches).observations {
			observations[obs.orderID] = append(observations[obs.orderID], &obs)
		}
	}
	if p.Through > watermark {
		due, err := s.queued(s.t.Context(), judgeAt, p.Through, maxJudged)
		require.NoError(s.t, err)
		for _, r := range due {
			observations[r.id] = slices.Clip(observations[r.id])
		}
	}
	c, j := &changes{buckets: map[millis.Time]totalsByStage{}}, w.newJudge()
	for id, seen := range observations {
		r, known := s.rows[id]
		if !known {
			r.orderRecord = &orderRecord{id: id}
		}
		w.apply(c, r.orderRecord, seen)
		w.update(c, j, r)
	}
	for _, stages := range c.buckets {
		w.state.Stages.merge(stages)
	}
	for _, r := range c.rows {
		if s.rows[r.id], s.queue[r.id] = r, r; r.next.judge == 0 && r.next.askProvider == 0 {
			delete(s.queue, r.id)
		}
	}
}

func (s *simulation) findings(kind string) int { return int(s.writer.state.Findings[kind]) }
