package order

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/testenv"
)

func TestOrdersAreAcceptedWithoutKafkaAndTheRegistry(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	p.createTopics()
	brokers := p.deps.Kafka.Brokers
	notKafka := httptest.NewServer(http.NotFoundHandler())
	defer notKafka.Close()
	p.deps.Kafka.Brokers = []string{notKafka.Listener.Addr().String()}
	cutOff := p.instance()
	stop := cutOff.run()
	p.registryDown.Store(true)

	placed := cutOff.place("k", sample)
	testenv.Eventually(t, "readiness", func() bool { return cutOff.fetch("/readyz").Code == http.StatusOK })
	stop()

	p.deps.Kafka.Brokers = brokers
	p.registryDown.Store(false)
	p.instance().run()
	testenv.Eventually(t, "the outbox to empty", func() bool { return p.rows(outboxTable) == 0 })
	records := p.published()
	require.Len(t, records, 1)
	assert.Equal(t, placed.ID, string(records[0].Key))
}

func TestAnOrderAndItsEventAreStoredTogetherOrNotAtAll(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	in := p.instance()

	p.exec("ALTER TABLE order_outbox RENAME TO away")
	assert.Equal(t, http.StatusServiceUnavailable, in.post("k", sample).Code)
	assert.Zero(t, p.rows("orders"))

	p.exec("ALTER TABLE away RENAME TO order_outbox")
	in.place("k", sample)
	assert.EqualValues(t, 1, p.rows(outboxTable))
}

func TestWithoutItsDatabaseTheServiceSaysTryAgain(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	in := p.instance()
	placed := in.place("k", sample)
	require.NoError(t, p.deps.DB.Close())

	for _, w := range []*httptest.ResponseRecorder{
		in.post("k", sample), in.fetch("/v1/orders/" + placed.ID), in.fetch("/v1/orders"), in.fetch("/readyz"),
	} {
		assert.Equal(t, http.StatusServiceUnavailable, w.Code)
		assert.Equal(t, "1", w.Header().Get("Retry-After"))
	}
	in.awaitMetric(`payonce_orders_refused_total{reason="unavailable"} 1`)
}

func TestRequestsPastTheBoundAreRefusedAtOnce(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	p.cfg.MaxRequests = 1
	in := p.instance()

	storing, proceed := make(chan struct{}, 1), make(chan struct{})
	in.intake.writes = database.NewBatcher(p.deps.DB, func(tx *gorm.DB, batch []submission) ([]receipt, error) {
		storing <- struct{}{}
		<-proceed
		return in.intake.write(tx, batch)
	}, database.BatcherOptions[submission]{})
	finished := make(chan int)
	go func() { finished <- in.post("slow", sample).Code }()
	<-storing

	assert.Equal(t, http.StatusServiceUnavailable, in.post("k", sample).Code)
	assert.Equal(t, http.StatusNotFound, in.fetch("/v1/orders/none").Code, "reads have a bound of their own")
	close(proceed)
	assert.Equal(t, http.StatusAccepted, <-finished)
	in.awaitMetric(`payonce_orders_refused_total{reason="busy"} 1`)
	in.place("k", sample)
}

// unreadAnswer is a client that takes no answer until its test ends.
type unreadAnswer struct {
	*httptest.ResponseRecorder
	writing chan<- struct{}
	done    <-chan struct{}
}

func (w unreadAnswer) Write([]byte) (int, error) {
	w.writing <- struct{}{}
	<-w.done
	return 0, io.ErrClosedPipe
}

func TestAStalledClientHoldsNoPlace(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	p.cfg.MaxRequests = 1
	in := p.instance()

	body, sender := io.Pipe()
	slow := orderRequest("slow", sample)
	slow.Body = body
	finished := make(chan int, 1)
	go func() { finished <- in.do(slow).Code }()
	_, err := io.WriteString(sender, sample) // returns once the server is reading
	require.NoError(t, err)
	in.place("during an upload", sample)
	require.NoError(t, sender.Close())
	assert.Equal(t, http.StatusAccepted, <-finished)

	writing := make(chan struct{})
	go in.srv.ServeHTTP(unreadAnswer{httptest.NewRecorder(), writing, t.Context().Done()}, orderRequest("unread", sample))
	<-writing
	in.place("during an answer", sample)
}

func TestALongBacklogShedsOrdersUntilItDrains(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	p.cfg.MaxUnsent = 3
	in := p.instance()
	for i := range 3 {
		in.place(fmt.Sprint(i), sample)
	}
	in.run() // nothing can be sent before the topics exist

	testenv.Eventually(t, "a 429", func() bool { return in.post("0", sample).Code == http.StatusTooManyRequests })
	assert.Equal(t, http.StatusTooManyRequests, in.post("late", sample).Code)
	assert.EqualValues(t, 3, p.rows("orders"))

	p.createTopics()
	testenv.Eventually(t, "orders to be accepted again", func() bool { return in.post("late", sample).Code == http.StatusAccepted })
}

func TestARepeatedWriteTrustsNothingThatTheStandbyLacks(t *testing.T) {
	primary := testenv.StartPrimary(t)
	in := newParts(t).instance()
	var accepted receipt
	primary.RequireRepeatWaits(func() (err error) {
		accepted, err = in.intake.submit(t.Context(), "key", content{CustomerID: "c1", Amount: 1, Currency: "USD", PaymentMethod: "pm"})
		return err
	})
	assert.False(t, accepted.created)

	var completed completion
	primary.RequireRepeatWaits(func() (err error) {
		completed, err = in.results.writes.Do(t.Context(), outcome{orderID: accepted.order.ID, status: paid})
		return err
	})
	assert.False(t, completed.applied, "the write that was cut off had done it")
}
