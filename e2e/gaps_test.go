package e2e

import (
	"errors"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/schemas"
)

// An order whose record is deleted before it was handled is sent again from SQL, and finishes or becomes a dead letter.

// expire deletes every record of a topic, as its retention would.
func expire(t *testing.T, p *rig.Pipeline, topic string) {
	t.Helper()
	p.Read(topic) // the witness keeps what it has seen, so a repeat would show
	ends, err := p.Admin().ListEndOffsets(t.Context(), p.Kafka.Name(topic))
	require.NoError(t, errors.Join(err, ends.Error()))
	deleted, err := p.Admin().DeleteRecords(t.Context(), ends.Offsets())
	require.NoError(t, errors.Join(err, deleted.Error()))
}

func awaitRecords(t *testing.T, p *rig.Pipeline, topic string, orders ...*rig.Order) {
	t.Helper()
	for _, o := range orders {
		p.AwaitRecord(o, topic)
	}
}

// awaitResending waits until both services have answered every report of a gap, and their copies have been handled.
func awaitResending(t *testing.T, p *rig.Pipeline) {
	t.Helper()
	const topic = "payment-recovery"
	client, reports := testenv.Client(t, p.Kafka), p.Read(topic)
	for _, group := range []string{"order-recovery", "payment-recovery"} {
		testenv.Eventually(t, group+" to answer", func() bool {
			committed := testenv.Committed(t, client, p.Kafka.Name(group), p.Kafka.Name(topic))
			return !slices.ContainsFunc(reports, func(r rig.Record) bool { return r.Offset >= committed[r.Partition].At })
		})
	}
	p.AwaitConsumed(rig.Retry0, rig.DLQ)
}

// withOwnOrderDatabase gives the flag for an order service that shares no database with the others.
func withOwnOrderDatabase(t *testing.T, p *rig.Pipeline) string {
	t.Helper()
	flag := "--database=" + testenv.DatabaseURL(t)
	require.Zero(t, p.Exec("setup", flag).Wait())
	return flag
}

func TestOrdersDeletedUnreadAreSentAgainOnceAPauseEnds(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t)
	p.Order, p.Retry = p.Exec("order", withOwnOrderDatabase(t, p)), p.Exec("retry")
	setPaused := func(paused string) {
		answer := rig.Call(t, http.MethodPut, p.Retry.URL()+"/v1/charging", `{"paused":`+paused+`}`)
		require.Equal(t, http.StatusOK, answer.Status, answer.Body)
	}
	setPaused("true")
	paid, failed := p.PlaceMany(4, check.Healthy, check.FlakyOnce), p.Place(check.Declined)
	awaitRecords(t, p, rig.Orders, append(paid, failed)...)
	expire(t, p, rig.Orders)

	// The payment service has never run, so its group has no position.
	p.Payment = p.Exec("payment")
	awaitRecords(t, p, rig.Retry0, append(paid, failed)...)
	p.Retry.AwaitMetric(len(paid)+1, "payonce_consumer_in_flight")
	require.Empty(t, p.Provider.Calls(rig.Create), "calls during the pause")

	setPaused("false")
	p.RequirePaidOnce(paid...)
	p.RequireFailedUncharged(failed)
	requireEventsOnce(t, p, append(paid, failed)...)
}

func TestOnlyTheLostOrdersPastTheReplayAgeBecomeLetters(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t, rig.QuickTakeover("PAYONCE_PARTITIONS=1", "PAYONCE_MAX_REPLAY_AGE=1ms")...)
	p.Order, p.Payment = p.Exec("order"), p.Exec("payment")
	p.RequirePaidOnce(p.Place(check.Healthy))
	p.AwaitConsumed(rig.Orders)
	p.Payment.Stop()

	lost := p.Place(check.Healthy)
	p.AwaitRecord(lost, rig.Orders)
	expire(t, p, rig.Orders)
	kept := p.Place(check.Healthy)
	p.AwaitRecord(kept, rig.Orders)
	p.Order.Stop()

	// This order stays in the outbox, as the relay cannot reach Kafka.
	link := p.KafkaLink()
	cutOff := p.Exec("order", link.Flag).AwaitReady()
	link.Down()
	p.Order = cutOff
	unsent := p.Place(check.Healthy)
	cutOff.Kill()

	// The process that saw the gap is gone before the order service hears of it.
	p.Payment = p.Payment.Again()
	p.AwaitConsumed(rig.Orders)
	p.Payment.Kill()
	p.Order, p.Payment, p.Retry = p.Exec("order"), p.Payment.Again(), p.Exec("retry")

	letter := p.AwaitLetter(lost)
	require.Equal(t, "too_old", letter.Cause)
	require.Empty(t, p.Provider.Calls(rig.Create, lost))
	p.RequirePaidOnce(kept, unsent)
	awaitResending(t, p)
	require.Equal(t, p.RecordsOf(lost, rig.Retry0), p.Read(rig.Retry0), "only the lost order is sent again")

	answer := rig.Call(t, http.MethodPost, p.Retry.URL()+"/v1/dead-letters/"+letter.ID+"/replay", `{"allow_old":true}`)
	require.Equal(t, http.StatusOK, answer.Status, answer.Body)
	p.RequirePaidOnce(lost)
}

func TestRetriesDeletedUnreadAreSentAgain(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t)
	p.Order, p.Payment = p.Exec("order", withOwnOrderDatabase(t, p)), p.Exec("payment")
	ours, foreign := p.Place(check.FlakyOnce), rig.Foreign(check.FlakyOnce)
	// The ledger has only just heard of this order, but it was placed in 1970.
	old := rig.Foreign(check.FlakyOnce)
	record := p.Records(0, old)[0]
	record.Value = rig.Avro(p.SchemaID(), slices.Replace(old.Fields(), 5, 6, any(int64(1000)))...)
	p.Produce(record)
	p.Write(1, foreign)
	awaitRecords(t, p, rig.Retry0, ours, foreign, old)
	expire(t, p, rig.Retry0)

	p.Retry = p.Exec("retry")
	p.RequirePaidOnce(ours, foreign)
	require.Equal(t, "too_old", p.AwaitLetter(old).Cause)
	require.Empty(t, p.Charges()[old.ID])
}

func TestAHeldOrderWhoseDeadLetterWasDeletedUnreadGetsAnother(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t)
	p.Payment, p.Retry = p.Exec("payment"), p.Exec("retry", "--consumers=retry-0,retry-1")
	o := rig.Foreign(check.Broken)
	p.Write(0, o)
	p.AwaitRecord(o, rig.DLQ)
	expire(t, p, rig.DLQ)
	p.Provider.SetFaults(`{"healed":true}`)

	p.Retry = p.Exec("retry", "--consumers=dlq")
	letter := p.AwaitLetter(o)
	require.Equal(t, "retryable_decline", letter.Cause)
	require.Empty(t, p.Charges(), "a held order is charged only by a replay")
	p.Replay(letter)
	p.RequirePaidOnce(o)
}

func TestResultsDeletedUnreadReachTheirOrdersWithNoSecondResult(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t, "PAYONCE_MAX_REPLAY_AGE=1ms")
	p.Order = p.Exec("order", withOwnOrderDatabase(t, p))
	paid, failed := p.Place(check.Healthy), p.Place(check.Declined)
	awaitRecords(t, p, rig.Orders, paid, failed)
	p.Order.Stop()
	var start kadm.Offsets
	for partition := range int32(rig.Partitions) {
		start.AddOffset(p.Kafka.Name(rig.Payments), partition, 0, -1)
	}
	testenv.Eventually(t, "the group to take a position", func() bool {
		return p.Admin().CommitAllOffsets(t.Context(), p.Group(rig.Payments), start) == nil
	})

	p.Payment, p.Retry = p.Exec("payment"), p.Exec("retry")
	p.AwaitResults(paid, failed)
	expire(t, p, rig.Payments)

	p.Order = p.Order.Again()
	p.RequirePaidOnce(paid)
	p.RequireFailedUncharged(failed)
	p.FlushResults()
	require.Len(t, p.Read(rig.Payments), 3, "one result for each order")
	require.Empty(t, p.Read(rig.DLQ))
}

func TestRequestsEventsAndResultsOfOperationsThatAreDeletedUnreadAreSentAgain(t *testing.T) {
	t.Parallel()
	p := rig.Start(t)
	paid, held, scheduled := p.Place(check.Healthy), p.PlaceWith(check.Healthy, rig.Manual), p.PlaceWith(check.Healthy, dueIn(time.Hour))
	p.RequirePaidOnce(paid)
	p.AwaitPhase(held, "authorized")
	p.Payment.Stop()
	refund := p.Refund(paid, "key", 300)
	p.Capture(held, 700)
	p.Cancel(scheduled)
	testenv.Eventually(t, "the commands", func() bool { return len(p.Seen(rig.Commands)) == 4 })
	expire(t, p, rig.Commands)

	// The requests come again, and are carried out while the order service is away.
	require.Equal(t, http.StatusOK, rig.Call(t, http.MethodPut, p.Retry.URL()+"/v1/charging", `{"paused":true}`).Status)
	p.Payment = p.Payment.Again()
	testenv.Eventually(t, "the commands to come again", func() bool { return len(p.Seen(rig.Commands)) >= 7 })
	p.Order.Stop()
	require.Equal(t, http.StatusOK, rig.Call(t, http.MethodPut, p.Retry.URL()+"/v1/charging", `{"paused":false}`).Status)
	p.AwaitResults(held, scheduled)
	testenv.Eventually(t, "the refund's event", func() bool {
		return slices.ContainsFunc(p.EventsOf(paid), func(e schemas.PaymentEvent) bool { return e.AmountRefunded == 300 })
	})
	expire(t, p, rig.Events)
	expire(t, p, rig.Payments)

	p.Order = p.Order.Again().AwaitReady()
	p.AwaitRefund(paid, refund.ID, "succeeded")
	p.AwaitState(held, "to be paid", func(s rig.OrderState) bool { return s.AmountCaptured == 700 })
	p.AwaitState(scheduled, "to fail", func(s rig.OrderState) bool { return s.FailureCode == "canceled_by_request" })
	require.Equal(t, []int64{300}, p.Refunded(paid))
}
