package order

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/schemas"
)

func (in *instance) record(event schemas.PaymentEvent) *kgo.Record {
	in.t.Helper()
	event.OccurredAt = time.Now()
	value, err := in.events.codec.Encode(event)
	require.NoError(in.t, err)
	return &kgo.Record{Topic: in.deps.Kafka.Name(kafka.EventsTopic), Key: []byte(event.OrderID), Value: value}
}

func phaseEvent(id string, sequence int64, phase schemas.Phase) schemas.PaymentEvent {
	return schemas.PaymentEvent{OrderID: id, Sequence: sequence, Type: schemas.EventPhaseChanged, Phase: phase, ProviderRef: "pi_1"}
}

func (in *instance) awaitPhase(id string, phase schemas.Phase) {
	in.t.Helper()
	testenv.Eventually(in.t, "the phase "+string(phase), func() bool { return in.order(id).Phase == phase })
}

func TestEventsGiveAnOrderItsPhaseAndJunkHoldsNoneUp(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	p.createTopics()
	in := p.instance()
	in.run()
	id := in.place("k", sample).ID

	cutOff, unknownType := in.record(phaseEvent(id, 90, "")), phaseEvent(id, 91, "")
	cutOff.Value, unknownType.Type = cutOff.Value[:10], "from_a_later_release"
	testenv.Produce(t, p.deps.Kafka,
		cutOff, in.record(unknownType),
		in.record(phaseEvent(id, 92, schemas.PhaseScheduled)),
		in.record(refundEvent(id, 93, refund{ID: "re_1", Amount: -1}, schemas.RefundPending, 0)),
		in.record(refundEvent("someone else's order", 1, refund{ID: "re_2", Amount: 1}, schemas.RefundPending, 0)),
		in.record(phaseEvent(id, 1, schemas.PhaseRequiresAction)),
		in.record(phaseEvent(id, 2, schemas.PhaseAuthorized)),
	)
	in.awaitPhase(id, schemas.PhaseAuthorized)
	in.awaitMetric("payonce_order_events_skipped_total 3")
	assert.Equal(t, "pi_1", in.order(id).ProviderRef)
	assert.Zero(t, p.rows("order_refunds"))
	listed := func() []answer {
		return decode[struct{ Items []answer }](t, in.fetch("/v1/orders?phase=authorized"), http.StatusOK).Items
	}
	assert.Len(t, listed(), 1)

	p.exec(`UPDATE orders SET status = 'paid'`) // as an older release does
	assert.Empty(t, listed())
	assert.Empty(t, in.order(id).Phase)
	assert.EqualValues(t, 1999, in.order(id).AmountCaptured)
}

func TestEventsAndTheResultMayComeInAnyOrderAndTwice(t *testing.T) {
	t.Parallel()
	in := newParts(t).instance()
	kept, returned := refund{ID: "re_kept", Amount: 300}, refund{ID: "re_returned", Amount: 500}
	for seed := range uint64(15) {
		id := in.place(fmt.Sprint(seed), sample).ID
		steps := []func(){func() {
			in.finish(schemas.PaymentCompleted{OrderID: id, Status: schemas.StatusPaid, ProviderRef: "pi_1", AmountCaptured: 1999})
		}}
		for _, event := range []schemas.PaymentEvent{
			{OrderID: id, Sequence: 10, Phase: schemas.PhaseDeadLetter},
			phaseEvent(id, 20, schemas.PhaseProcessing),
			refundEvent(id, 30, kept, schemas.RefundPending, 0),
			refundEvent(id, 40, kept, schemas.RefundSucceeded, 300),
			refundEvent(id, 50, returned, schemas.RefundSucceeded, 800),
			refundEvent(id, 60, returned, schemas.RefundFailed, 300),
			{OrderID: id, Sequence: 70, AmountCaptured: 1999, AmountRefunded: 300, DisputeStatus: "lost"},
		} {
			steps = append(steps, func() { in.apply(event) })
		}
		for _, n := range rand.New(rand.NewPCG(seed, 0)).Perm(2 * len(steps)) {
			steps[n/2]()
		}

		got := in.order(id)
		state := []string{fmt.Sprintf("%s %q %s %d %d %s", got.Status, got.Phase, got.ProviderRef, got.AmountCaptured, got.AmountRefunded, got.DisputeStatus)}
		for _, r := range in.refunds(id) {
			state = append(state, fmt.Sprint(r.ID, " ", r.Amount, " ", r.Status))
		}
		assert.ElementsMatch(t, []string{`paid "" pi_1 1999 300 lost`, "re_kept 300 succeeded", "re_returned 500 failed"}, state, "seed %d", seed)
	}
}

func TestAnEventWaitsForItsSchemaButNotForEver(t *testing.T) {
	t.Parallel()
	for _, registry := range []string{"is away", "lags", "never has it"} {
		t.Run("the registry "+registry, func(t *testing.T) {
			t.Parallel()
			p := newParts(t)
			p.createTopics()
			in := p.instance()
			late, other := in.place("late", sample).ID, in.place("other", sample).ID
			p.registryDown.Store(registry == "is away")
			if registry != "lags" { // patience has run out, which must not matter in an outage
				in.events.withheld.first, in.events.withheld.last = time.Now().Add(-schemaPatience), time.Now()
			}
			in.run()
			testenv.Produce(t, p.deps.Kafka,
				inLaterSchema(in.record(phaseEvent(late, 2, schemas.PhaseAuthorized))),
				in.record(phaseEvent(late, 1, schemas.PhaseProcessing)),
				in.record(phaseEvent(other, 1, schemas.PhaseProcessing)))
			in.awaitPhase(other, schemas.PhaseProcessing)
			if registry == "never has it" {
				in.awaitPhase(late, schemas.PhaseProcessing)
				in.awaitMetric("payonce_order_events_skipped_total 1")
				return
			}
			assert.Empty(t, in.order(late).Phase)
			p.register(kafka.EventsTopic, strings.Replace(schemas.Text[schemas.PaymentEvent](), "Something that", "What", 1))
			p.registryDown.Store(false)
			in.awaitPhase(late, schemas.PhaseAuthorized)
		})
	}
}

func TestAStreakEndsAfterAPause(t *testing.T) {
	t.Parallel()
	var s streak
	var lasted []time.Duration
	now := time.Now()
	for _, pause := range []time.Duration{0, time.Minute, time.Minute, schemaPatience} {
		now = now.Add(pause)
		lasted = append(lasted, s.extend(now))
	}
	assert.Equal(t, []time.Duration{0, time.Minute, 2 * time.Minute, 0}, lasted)
}
