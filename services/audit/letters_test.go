package audit_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/schemas"
	"example.com/payonce/services/audit"
)

// letterList lets a test plant what the real store never would. The tests in e2e read the real one.
type letterList struct {
	recovering atomic.Bool
	busy       sync.RWMutex
	letters    sync.Map // deadletter.Standing, by order id
}

func (l *letterList) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	l.busy.RLock()
	defer l.busy.RUnlock()
	if l.recovering.Load() {
		w.WriteHeader(http.StatusForbidden) // which, unlike the real 503, is not tried again
		return
	}
	var req deadletter.LookUpRequest
	if p := httpserve.DecodeJSON(w, r, &req); p != nil {
		httpserve.WriteProblem(w, *p)
		return
	}
	letters := map[string]any{}
	for _, id := range req.OrderIDs {
		if standing, found := l.letters.Load(id); found {
			letters[id] = standing
		}
	}
	_ = json.NewEncoder(w).Encode(map[string]any{"letters": letters})
}

func (w *world) readLetters() *letterList {
	l := &letterList{}
	server := httptest.NewServer(l)
	w.t.Cleanup(server.Close)
	w.deps.RetryURL = server.URL
	return l
}

func (l *letterList) put(o apiOrder, state, payment string) apiOrder {
	l.letters.Store(o.ID, deadletter.Standing{ID: 7, State: state, Payment: payment, Attempts: 2})
	return o
}

func TestAnOrderThatWaitsWithNoOpenLetterIsFoundOnlyOnceTheStoreCanTell(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	store := w.readLetters()
	ended := func(o apiOrder) apiOrder {
		w.settle(o, schemas.StatusFailed)
		w.accept(o, "failed")
		return o
	}
	open, invalid, onItsWay := store.put(w.letter(), "open", ""), w.newOrder(), store.put(w.letter(), "replayed", "")
	w.publish(invalid)
	w.hop(dlq, store.put(invalid, "discarded", "untouched"), 1, 0)
	ended(store.put(w.letter(), "discarded", "failed"))
	ended(w.letter()) // closed letters may be deleted
	cameBack := store.put(w.letter(), "replayed", "")
	w.hop(retry0, cameBack, 2, 1)
	w.hop(dlq, cameBack, 3, 1)
	w.consume(kafka.OrdersTopic)
	w.consume(retry0)
	w.hop(retry0, onItsWay, 2, 1)
	details := map[apiOrder]string{
		w.letter():                               "has no open letter",
		cameBack:                                 "has no open letter",
		store.put(w.letter(), "replayed", ""):    "nothing has reached payment-retry-0",
		store.put(w.letter(), "settled", "paid"): "closed as paid, but the order has no result",
		store.put(w.letter(), "discarded", "untouched"): "the order is still pending",
		ended(store.put(w.letter(), "settled", "paid")): "Its result is failed, but dead letter 7 was closed as paid",
	}
	w.consume(kafka.OrdersTopic)

	w.start()
	assert.Empty(t, names(w.judged()), "the store's consumer has not got there")
	store.recovering.Store(true)
	w.await("the store's error", func(r *audit.Report) bool { return sourceOf(r, "dead-letters").Error != "" })
	w.consume(dlq)
	assert.Empty(t, names(w.judged()), "the store cannot be read")

	store.recovering.Store(false)
	r := w.await("the findings", func(r *audit.Report) bool { return len(r.Findings()) == len(details) && r.Waiting[dlq] == 1 })
	assert.Equal(t, map[string]int64{"USD": 6 * 1999}, r.AtRisk)
	for o, detail := range details {
		found := w.list("order_id=" + o.ID)
		require.Len(t, found, 1, detail)
		assert.Contains(t, found[0].Detail, detail)
	}

	store.letters.Delete(open.ID)
	w.await("the deleted letter", func(r *audit.Report) bool { return r.Totals["lost"] == 6 && r.Waiting[dlq] == 0 })
	store.put(open, "open", "")
	w.await("the restored letter", func(r *audit.Report) bool { return r.Totals["lost"] == 5 && r.Waiting[dlq] == 1 })
}

func TestARefreshIsAnsweredOnlyOnceEveryLetterWasAskedAbout(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	store := w.readLetters()
	store.busy.Lock()
	answer := sync.OnceFunc(store.busy.Unlock)
	defer answer()
	w.start()
	post(w.server, "/v1/audit/refresh", "")
	later := time.Now().Add(grace)
	assert.Zero(t, w.await("the other sources", func(r *audit.Report) bool { return r.JudgedThrough.After(later) }).Refreshed)
	answer()
	w.await("the refresh", func(r *audit.Report) bool { return !r.Refreshed.IsZero() })
}

func TestAOneOffCheckAsksAboutEveryPageOfLetters(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	store := w.readLetters()
	var records []*kgo.Record
	o := w.orderAt(time.Now().Add(-time.Hour))
	for i := range deadletter.MaxLookUp + 1 {
		o.ID = fmt.Sprintf("%s%04d", strings.Repeat("x", 120), i) // more than one request can hold
		record := w.orderRecord(dlq, store.put(o, "open", ""))
		record.Timestamp = o.CreatedAt
		records = append(records, record)
	}
	store.letters.Delete(o.ID)
	w.produce(records...)
	w.consume(dlq)

	r, err := audit.Check(t.Context(), w.cfg, w.deps)
	require.NoError(t, err)
	assert.Equal(t, []string{"lost dead-letters " + o.ID}, names(r))
	assert.Empty(t, r.Unread())
}
