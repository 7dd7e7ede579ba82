package audit_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/schemas"
	"example.com/payonce/services/audit"
)

// expire empties topics, as retention does.
func (w *world) expire(topics ...string) {
	admin := kadm.NewClient(w.client)
	for _, topic := range topics {
		ends, err := admin.ListEndOffsets(w.t.Context(), w.deps.Kafka.Name(topic))
		require.NoError(w.t, err)
		deleted, err := admin.DeleteRecords(w.t.Context(), ends.Offsets())
		require.NoError(w.t, err)
		require.NoError(w.t, deleted.Error())
	}
}

func (w *world) place() apiOrder {
	o := w.newOrder()
	w.accept(o, "pending")
	w.publish(o)
	return o
}

// resend puts an order on the first retry topic with no failure behind it.
func (w *world) resend(o apiOrder) { w.produce(w.orderRecord(retry0, o)) }

func TestOrdersThatRetentionTookUnreadAreNamed(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.cfg.Grace = time.Hour // a deleted record is not worth waiting for
	w.pay(w.newOrder())
	var want []string
	for range 40 {
		want = append(want, "lost accepted "+w.place().ID)
	}
	w.expire(kafka.OrdersTopic, kafka.PaymentsTopic)

	r, err := audit.Check(t.Context(), w.cfg, w.deps)
	require.NoError(t, err)
	assert.ElementsMatch(t, want, names(r))
	assert.Zero(t, r.Unjudged)
}

func TestAnOrderThatFinishedUnseenOrStillWaitsIsNotLost(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.consume(kafka.OrdersTopic)
	finished, waiting := w.place(), w.place()
	stop := w.start()
	w.judged()
	stop()

	w.charge(finished)
	w.settle(finished, schemas.StatusPaid)
	w.accept(finished, "paid")
	w.expire(kafka.PaymentsTopic)
	w.start()
	r := w.await("the finished order", func(r *audit.Report) bool { return r.Waiting["orders"] == 1 })
	assert.Empty(t, names(r))
	assert.Zero(t, r.Unjudged)

	w.consume(kafka.OrdersTopic)
	w.expect("lost orders " + waiting.ID)
}

func TestAnOrderThatIsSentAgainIsNeitherLostNorDuplicated(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.consume(retry0)
	unread, retried, held := w.place(), w.place(), w.place()
	w.expire(kafka.OrdersTopic)
	w.hop(retry0, retried, 1, 0)
	w.hop(dlq, retried, 2, 0)
	w.hop(retry0, retried, 2, 1)
	w.hop(dlq, held, 2, 0)
	w.consume(retry0)
	w.start()
	w.expect("lost accepted "+unread.ID, "lost "+retry0+" "+retried.ID)

	for _, o := range []apiOrder{unread, unread, retried, held} {
		w.resend(o)
	}
	assert.EqualValues(t, 2, w.expect().Waiting[retry0])

	w.charge(unread)
	w.settle(unread, schemas.StatusPaid)
	w.accept(unread, "paid")
	w.hop(dlq, retried, 2, 0)
	w.consume(retry0)
	r := w.expect()
	assert.EqualValues(t, 2, r.Waiting[dlq])
	assert.Zero(t, r.Unjudged)
}

func TestWhatCannotBeJudgedIsNamedEverywhere(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.cfg.Retention = 2 * grace
	letter, done := w.place(), w.pay(w.newOrder())
	w.hop(dlq, letter, 2, 0)
	w.expire(kafka.OrdersTopic, dlq)
	w.start()
	w.judged()
	testenv.Eventually(t, "pruning", func() bool { return w.get("/v1/audit/orders/"+done.ID).Code == 404 })

	r := w.await("an unjudged order", func(r *audit.Report) bool { return r.Unjudged == 1 })
	assert.Empty(t, names(r))
	assert.Equal(t, letter.ID, r.UnjudgedOrders[0].OrderID)
	assert.Contains(t, w.get("/metrics").Body.String(), "payonce_audit_unjudged_orders 1")
	assert.Contains(t, w.get("/v1/audit/orders/"+letter.ID).Body.String(), `"unjudged":true`)
	var table strings.Builder
	require.NoError(t, r.WriteTable(&table))
	assert.Regexp(t, "unjudged +"+letter.ID, table.String())
	assert.NotContains(t, table.String(), "No findings")

	w.accept(letter, "failed")
	w.await("its verdict", func(r *audit.Report) bool { return r.Unjudged == 0 && len(r.UnjudgedOrders) == 0 })
}

func TestARecordWhoseSchemaIsWithheldStopsNothingAndAccusesNobody(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	const denied, unknown = 201, 202
	upstream, err := url.Parse(testenv.RegistryURL(t))
	require.NoError(t, err)
	routes := http.NewServeMux()
	routes.Handle("/", httputil.NewSingleHostReverseProxy(upstream))
	routes.HandleFunc(fmt.Sprint("/schemas/ids/", denied), func(rw http.ResponseWriter, _ *http.Request) { rw.WriteHeader(http.StatusForbidden) })
	registry := httptest.NewServer(routes)
	t.Cleanup(registry.Close)
	w.deps.Registry, err = schemas.NewRegistry(schemas.RegistryConfig{URL: registry.URL})
	require.NoError(t, err)
	require.NoError(t, schemas.Register[schemas.OrderCreated](t.Context(), w.deps.Registry, w.deps.Kafka.Name(kafka.OrdersTopic)))
	require.NoError(t, schemas.Register[schemas.PaymentCompleted](t.Context(), w.deps.Registry, w.deps.Kafka.Name(kafka.PaymentsTopic)))
	require.NoError(t, schemas.Register[schemas.PaymentEvent](t.Context(), w.deps.Registry, w.deps.Kafka.Name(kafka.EventsTopic)))
	under := func(id byte, r *kgo.Record) {
		r.Value[4] = id
		w.produce(r)
	}

	waiting, charged, junk, finished := w.newOrder(), w.newOrder(), w.newOrder(), w.place()
	under(denied, w.orderRecord(kafka.OrdersTopic, waiting))
	under(unknown, w.orderRecord(kafka.OrdersTopic, charged)) // as a follower that lags says
	w.charge(charged)
	w.settle(charged, schemas.StatusPaid)
	under(unknown, w.orderRecord(kafka.OrdersTopic, junk))
	w.charge(finished)
	under(denied, w.resultRecord(finished, schemas.StatusPaid))
	w.accept(finished, "paid")
	twice := w.pay(w.newOrder())
	w.publish(twice)
	w.start()

	w.expect("duplicated orders " + twice.ID)
	r := w.await("three unjudged orders", func(r *audit.Report) bool { return r.Unjudged == 3 })
	for _, f := range r.UnjudgedOrders {
		assert.Contains(t, []string{waiting.ID, charged.ID, finished.ID}, f.OrderID)
		assert.Contains(t, f.Detail, "schema")
	}
	assert.EqualValues(t, 3, stageOf(r, "orders").Undecodable)

	w.hop(retry0, waiting, 2, 1) // a replay, once the registry has relented
	w.await("its verdict", func(r *audit.Report) bool { return r.Unjudged == 2 })
}
