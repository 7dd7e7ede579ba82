package order

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/schemas"
)

// ask posts to one of an order's operations, such as "cancel".
func (in *instance) ask(id, operation, key, body string) *httptest.ResponseRecorder {
	in.t.Helper()
	r := request(http.MethodPost, "/v1/orders/"+id+"/"+operation, body)
	if key != "" {
		r.Header.Set(keyHeader, key)
	}
	return in.do(r)
}

func refusal(t testing.TB, w *httptest.ResponseRecorder, code int) string {
	t.Helper()
	return decode[httpserve.Problem](t, w, code).Detail
}

// finish and apply store a result and an event as their consumers do, in a test that runs neither.
func (in *instance) finish(result schemas.PaymentCompleted) {
	in.t.Helper()
	_, err := in.results.writes.Do(in.t.Context(), outcomeOf(result))
	require.NoError(in.t, err)
}

func (in *instance) apply(event schemas.PaymentEvent) {
	in.t.Helper()
	event.Amount, event.OccurredAt = 1999, time.Now()
	_, err := in.events.writes.Do(in.t.Context(), event)
	require.NoError(in.t, err)
}

func (in *instance) placePaid(key, body string) string {
	in.t.Helper()
	id := in.place(key, body).ID
	in.finish(schemas.PaymentCompleted{OrderID: id, Status: schemas.StatusPaid})
	return id
}

func (in *instance) placeAuthorized(key, body string) string {
	in.t.Helper()
	id := in.place(key, body[:len(body)-1]+`,"capture_method":"manual"}`).ID
	in.apply(schemas.PaymentEvent{OrderID: id, Sequence: 1, Phase: schemas.PhaseAuthorized})
	return id
}

// queued returns the values that wait in the outbox for one order and topic.
func (in *instance) queued(topic, id string) (values [][]byte) {
	in.t.Helper()
	var value []byte
	query := in.deps.DB.Raw(`SELECT value FROM order_outbox WHERE topic = ? AND key = ? ORDER BY id`, in.deps.Kafka.Name(topic), []byte(id))
	require.NoError(in.t, database.Each(query, func() { values = append(values, value) }, &value))
	return values
}

// commands describes an order's queued commands, each as its type and amount.
func (in *instance) commands(id string) (commands []string) {
	in.t.Helper()
	for _, value := range in.queued(kafka.CommandsTopic, id) {
		command, err := in.publisher.commands.Decode(in.t.Context(), value, nil)
		require.NoError(in.t, err)
		commands = append(commands, fmt.Sprint(command.Type, " ", command.Amount))
	}
	return commands
}

// together starts the calls at once, and returns their statuses.
func together(calls ...func() *httptest.ResponseRecorder) []int {
	codes := make([]int, len(calls))
	var running sync.WaitGroup
	for i, call := range calls {
		running.Go(func() { codes[i] = call().Code })
	}
	running.Wait()
	return codes
}

func TestACommandReachesKafkaWithItsOrder(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	p.createTopics()
	in := p.instance()
	in.run()
	id := in.placePaid("k", withFields(`"reference":"INV-1"`))
	made := decode[refund](t, in.ask(id, "refunds", "r1", ""), http.StatusAccepted)

	topic := p.deps.Kafka.Name(kafka.CommandsTopic)
	testenv.Eventually(t, "the command and the order", func() bool { return len(testenv.ReadAll(t, p.deps.Kafka, topic)) > 0 && len(p.published()) > 0 })
	record := testenv.ReadAll(t, p.deps.Kafka, topic)[0]
	assert.Equal(t, id, string(record.Key))
	assert.Equal(t, recovery.HashKey("k"), recovery.KeyHashOf(record.Headers))
	command, err := in.publisher.commands.Decode(t.Context(), record.Value, nil)
	require.NoError(t, err)
	assert.WithinDuration(t, time.Time(made.CreatedAt), command.RequestedAt, time.Minute)
	assert.Equal(t, schemas.PaymentCommand{
		OrderID: id, Type: schemas.CommandRefund, Order: p.published()[0].Value, Amount: 1999, RefundID: made.ID, RequestedAt: command.RequestedAt,
	}, command)
}

func TestCancelIsAcceptedUntilTheOrderIsPaid(t *testing.T) {
	t.Parallel()
	in := newParts(t).instance()
	id := in.place("k", sample).ID
	for _, body := range []string{"", "{}"} {
		got := decode[answer](t, in.ask(id, "cancel", "", body), http.StatusAccepted)
		assert.Equal(t, pending, got.Status)
		assert.True(t, got.CancelRequested)
	}
	assert.True(t, in.order(id).CancelRequested)
	assert.Contains(t, refusal(t, in.ask(id, "cancel", "", `{"amount":5}`), http.StatusUnprocessableEntity), "amount")

	in.finish(schemas.PaymentCompleted{OrderID: id, Status: schemas.StatusFailed, FailureCode: "canceled_by_request"})
	assert.Equal(t, failed, decode[answer](t, in.ask(id, "cancel", "", ""), http.StatusAccepted).Status)
	assert.Equal(t, []string{"cancel 0", "cancel 0"}, in.commands(id), "only an outstanding request is sent again")

	late := in.placePaid("late", sample)
	assert.Contains(t, refusal(t, in.ask(late, "cancel", "", ""), http.StatusConflict), "refund it")
	assert.Empty(t, in.commands(late))
	for outcome, count := range map[string]int{"accepted": 1, "repeated": 2, "refused": 2} {
		in.awaitMetric(fmt.Sprintf(`payonce_order_requests_total{outcome=%q,type="cancel"} %d`, outcome, count))
	}
}

func TestAnAuthorizedOrderIsCapturedOnce(t *testing.T) {
	t.Parallel()
	in := newParts(t).instance()
	id := in.placeAuthorized("k", with(`1999,"currency":"USD"`, `2000,"currency":"KWD"`))
	assert.Contains(t, refusal(t, in.ask(id, "capture", "", `{"amount":2010}`), http.StatusUnprocessableEntity), "at most the 2000")
	assert.Contains(t, refusal(t, in.ask(id, "capture", "", `{"amount":1234}`), http.StatusUnprocessableEntity), "multiple of 10")
	for range 2 {
		assert.Zero(t, decode[answer](t, in.ask(id, "capture", "", `{"amount":1500}`), http.StatusAccepted).AmountCaptured)
		assert.Contains(t, refusal(t, in.ask(id, "capture", "", ""), http.StatusConflict), "a capture of 1500")
	}

	in.finish(schemas.PaymentCompleted{OrderID: id, Status: schemas.StatusPaid, Amount: 2000, AmountCaptured: 1500})
	got := decode[answer](t, in.ask(id, "capture", "", `{"amount":1500}`), http.StatusAccepted)
	assert.EqualValues(t, 1500, got.AmountCaptured)
	assert.Empty(t, got.Phase)
	refusal(t, in.ask(id, "capture", "", `{"amount":500}`), http.StatusConflict)
	assert.Equal(t, []string{"capture 1500", "capture 1500"}, in.commands(id))
	assert.Contains(t, refusal(t, in.ask(id, "refunds", "r", `{"amount":1234}`), http.StatusUnprocessableEntity), "multiple of 10")
	assert.EqualValues(t, 1500, decode[refund](t, in.ask(id, "refunds", "r", ""), http.StatusAccepted).Amount, "only what was captured can be refunded")

	whole := in.placeAuthorized("whole", sample)
	for _, body := range []string{"", `{"amount":1999}`} {
		decode[answer](t, in.ask(whole, "capture", "", body), http.StatusAccepted)
	}
	assert.Equal(t, []string{"capture 1999", "capture 1999"}, in.commands(whole))
}

func TestOnlyAnAuthorizedOrderIsCaptured(t *testing.T) {
	t.Parallel()
	in := newParts(t).instance()
	cancelled, expired := in.placeAuthorized("cancelled", sample), in.placeAuthorized("expired", sample)
	decode[answer](t, in.ask(cancelled, "cancel", "", ""), http.StatusAccepted)
	in.finish(schemas.PaymentCompleted{OrderID: expired, Status: schemas.StatusFailed})
	for id, reason := range map[string]string{
		cancelled:                        "a cancel was accepted",
		expired:                          "has failed",
		in.placePaid("paid", sample):     "paid already",
		in.place("automatic", sample).ID: "capture_method manual",
		in.place("early", withFields(`"capture_method":"manual"`)).ID: "not authorized yet",
	} {
		assert.Contains(t, refusal(t, in.ask(id, "capture", "", ""), http.StatusConflict), reason)
		assert.NotContains(t, in.commands(id), "capture 1999")
	}
}

func TestOfTwoCapturesAtOnceOneIsRefused(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	one, other := p.instance(), p.instance()
	for n := range 10 {
		id := one.placeAuthorized(fmt.Sprint(n), sample)
		assert.ElementsMatch(t, []int{http.StatusAccepted, http.StatusConflict}, together(
			func() *httptest.ResponseRecorder { return one.ask(id, "capture", "", `{"amount":100}`) },
			func() *httptest.ResponseRecorder { return other.ask(id, "capture", "", `{"amount":200}`) },
		))
		assert.Len(t, one.commands(id), 1)
	}
}

func TestAMistakenAmountNeverMeansAll(t *testing.T) {
	t.Parallel()
	in := newParts(t).instance()
	for operation, id := range map[string]string{"capture": in.placeAuthorized("a", sample), "refunds": in.placePaid("p", sample)} {
		for _, body := range []string{`{"amount":0}`, `{"amount":null}`, `{"amount":-1}`, `{"amount":""}`, `{"amount":5.5}`, `{"Amount":5}`, `500`} {
			assert.Equal(t, http.StatusUnprocessableEntity, in.ask(id, operation, "k", body).Code, body)
		}
		for _, body := range []string{`null`, " \n", `amount=5`, `{"amount":5`, `{"amount":5,"amount":0}`} {
			assert.Equal(t, http.StatusBadRequest, in.ask(id, operation, "k", body).Code, body)
		}
		assert.Contains(t, refusal(t, in.ask(id, operation+"?amount=5", "k", ""), http.StatusBadRequest), "query")
		assert.Empty(t, in.commands(id))
	}
}

func TestAnOperationNeedsItsOrder(t *testing.T) {
	t.Parallel()
	in := newParts(t).instance()
	for _, id := range []string{"junk", "0190b3a0-0000-7000-8000-000000000000"} {
		for _, operation := range []string{"cancel", "capture", "refunds"} {
			refusal(t, in.ask(id, operation, "k", ""), http.StatusNotFound)
		}
		refusal(t, in.fetch("/v1/orders/"+id+"/refunds"), http.StatusNotFound)
	}
}

// raiseAlarm stores an alarm that no monitor has seen yet.
func (p *parts) raiseAlarm() {
	p.t.Helper()
	p.exec(`INSERT INTO recovery_alarms VALUES ('order', 'recovering', '', 0, 0)`)
}

func TestNoOperationIsStoredDuringAnAlarm(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	in := p.instance()
	authorized, paidID := in.placeAuthorized("a", sample), in.placePaid("p", sample)
	p.raiseAlarm()
	refusal(t, in.ask(authorized, "cancel", "", ""), http.StatusServiceUnavailable)
	refusal(t, in.ask(authorized, "capture", "", ""), http.StatusServiceUnavailable)
	refusal(t, in.ask(paidID, "refunds", "k", ""), http.StatusServiceUnavailable)
	refusal(t, in.ask("0190b3a0-0000-7000-8000-000000000000", "cancel", "", ""), http.StatusServiceUnavailable) // it may be among the lost
	assert.Empty(t, append(in.commands(authorized), in.commands(paidID)...))
}
