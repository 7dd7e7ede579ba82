package order

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/schemas"
)

func dueIn(wait time.Duration) string {
	return withFields(fmt.Sprintf(`"not_before":%q`, time.Now().Add(wait).Format(time.RFC3339Nano)))
}

// fallDue stands for the passing of time.
func (p *parts) fallDue() { p.exec(`UPDATE orders SET not_before_ms = 1 WHERE not_before_ms > 1`) }

func (in *instance) release() {
	_, err := in.releaseDue(in.t.Context())
	assert.NoError(in.t, err)
}

func TestAScheduledOrderIsPublishedWhenItFallsDue(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	p.createTopics()
	in := p.instance()
	later := in.place("later", dueIn(89*24*time.Hour))
	assert.Equal(t, schemas.PhaseScheduled, later.Phase)
	assert.Equal(t, []string{"schedule 0"}, in.commands(later.ID))
	body := dueIn(2 * time.Second)
	soon := in.place("soon", body)
	in.run()

	testenv.Eventually(t, "the order to be published", func() bool { return len(p.published()) > 0 })
	records := p.published()
	require.Len(t, records, 1)
	event, err := in.publisher.orders.Decode(t.Context(), records[0].Value, nil)
	require.NoError(t, err)
	assert.Equal(t, soon.ID, event.OrderID)
	assert.Equal(t, soon.NotBefore.millis(), event.NotBefore.UnixMilli())
	assert.GreaterOrEqual(t, records[0].Timestamp.UnixMilli(), soon.NotBefore.millis())
	assert.Empty(t, in.place("soon", body).Phase, "the request matches after its time")

	listed := decode[struct{ Items []answer }](t, in.sloppy().fetch("/v1/orders?phase=Scheduled"), http.StatusOK)
	assert.Equal(t, []answer{later}, listed.Items)
}

func TestEachScheduledOrderIsReleasedOnceByAnyNumberOfInstances(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	instances := []*instance{p.instance(), p.instance(), p.instance()}
	submissions := make([]submission, 2*releaseBatch+1)
	for i := range submissions {
		submissions[i] = submission{key: fmt.Sprint(i), content: content{Amount: 1, NotBefore: new(timestamp(time.Now().Add(time.Hour)))}}
	}
	require.NoError(t, p.deps.DB.Write(t.Context(), func(tx *gorm.DB) error {
		_, err := instances[0].intake.write(tx, submissions)
		return err
	}))
	instances[0].release()
	p.fallDue()
	p.raiseAlarm()
	instances[0].release()
	require.Zero(t, p.rows(waitingTable), "none is released early, or during an alarm")
	p.exec(`DELETE FROM recovery_alarms`)

	// No instance has asked Kafka, so the upgrade gate is closed.
	instances[0].release()
	require.EqualValues(t, releaseBatch, p.rows(waitingTable))
	var running sync.WaitGroup
	for _, in := range instances {
		running.Go(func() {
			in.release()
			in.release()
		})
	}
	running.Wait()
	instances[0].release()
	assert.EqualValues(t, len(submissions), p.rows(waitingTable))
	assert.EqualValues(t, len(submissions), p.rows(outboxTable), "it has only their schedule commands")
}

func TestAnOrderCancelledAsItFallsDueIsEitherReleasedFirstOrNever(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	api, scheduler := p.instance(), p.instance()
	scheduler.gate.open.Store(true)
	for n := range 30 {
		id := api.place(fmt.Sprint(n), dueIn(time.Hour)).ID
		p.fallDue()
		var releasing sync.WaitGroup
		if n > 0 { // the first cancel is sure to be in time
			releasing.Go(scheduler.release)
		}
		got := decode[answer](t, api.ask(id, "cancel", "", ""), http.StatusAccepted)
		releasing.Wait()
		scheduler.release()

		releases := 1
		if got.Phase == schemas.PhaseScheduled {
			releases = 0
		}
		assert.Len(t, api.queued(kafka.OrdersTopic, id), releases)
		assert.Equal(t, []string{"schedule 0", "cancel 0"}, api.commands(id))
	}
}

func TestAGapSendsNoOrderThatIsScheduled(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	in := p.instance()
	in.gate.open.Store(true)
	cancelled := in.place("cancelled", dueIn(time.Hour)).ID
	decode[answer](t, in.ask(cancelled, "cancel", "", ""), http.StatusAccepted)
	released := in.place("released", dueIn(time.Hour)).ID
	p.fallDue()
	in.release()
	scheduled := in.place("scheduled", dueIn(time.Hour)).ID
	in.apply(schemas.PaymentEvent{OrderID: scheduled, Sequence: 1, Type: schemas.EventRestated})
	last := in.placeAuthorized("authorized", sample)

	orders, _, err := pendingOrders{db: p.deps.DB}.Pending(t.Context(), "", last)
	require.NoError(t, err)
	require.Len(t, orders, 2)
	assert.Equal(t, []string{released, last}, []string{orders[0].OrderID, orders[1].OrderID})
}

func TestAGapWaitsForTheRelayWhenOrdersLeaveOutOfTurn(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	in := p.instance()
	in.gate.open.Store(true)
	older := in.place("older", dueIn(time.Hour)).ID
	in.placePaid("newer", sample) // its event is first in the outbox
	p.fallDue()
	in.release()

	orders := pendingOrders{db: p.deps.DB, topic: in.publisher.ordersTopic}
	brief, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	_, err := orders.Last(brief)
	require.Error(t, err, "the older order is still in the outbox")
	p.exec(`DELETE FROM order_outbox`)
	last, err := orders.Last(t.Context())
	require.NoError(t, err)
	assert.Equal(t, older, last)
}

func TestAScheduledOrdersLatencyCountsFromWhenItWasDue(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	in := p.instance()
	id := in.place("k", dueIn(-time.Hour)).ID
	require.NoError(t, p.deps.DB.Exec(`UPDATE orders SET created_at = ?`, time.Now().UTC().AddDate(0, 0, -30)).Error)
	done, err := in.results.writes.Do(t.Context(), outcome{orderID: id, status: paid})
	require.NoError(t, err)
	assert.InDelta(t, 1, done.took.Hours(), 0.5)
}
