package audit_test

import (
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
	"example.com/payonce/services/audit"
)

// plant makes one of each fault and returns the findings that name them.
func plant(w *world) (findings []string) {
	faults := map[string]func(o apiOrder){
		"lost accepted":     func(o apiOrder) { w.accept(o, "pending") },
		"lost orders":       func(o apiOrder) { w.accept(o, "pending"); w.publish(o) },
		"duplicated orders": func(o apiOrder) { w.publish(w.pay(o)) },
		"duplicated " + retry0: func(o apiOrder) {
			w.hop(retry0, o, 1, 0)
			w.hop(retry0, w.pay(o), 1, 0)
		},
		"duplicated payments": func(o apiOrder) { w.settle(w.pay(o), schemas.StatusPaid) },
		"duplicated charged":  func(o apiOrder) { w.charge(w.pay(o)) },
		"mismatched orders": func(o apiOrder) {
			w.pay(o)
			o.Amount++
			w.accept(o, "paid")
		},
		"mismatched charged": func(o apiOrder) {
			w.publish(o)
			w.settle(o, schemas.StatusPaid)
			o.Amount++
			w.charge(o)
		},
		"mismatched accepted":           func(o apiOrder) { w.accept(w.pay(o), "failed") },
		"mismatched payments":           func(o apiOrder) { w.publish(o); w.accept(o, "failed") },
		"charged_without_order charged": w.charge,
		"paid_without_charge payments":  func(o apiOrder) { w.publish(o); w.settle(o, schemas.StatusPaid) },
		"failed_but_charged charged":    func(o apiOrder) { w.publish(o); w.charge(o); w.settle(o, schemas.StatusFailed) },
	}
	for finding, fault := range faults {
		o := w.orderAt(time.Now().Add(-time.Hour))
		fault(o)
		findings = append(findings, finding+" "+o.ID)
	}
	w.pay(w.newOrder())
	w.consume(kafka.OrdersTopic)
	return findings
}

func TestEachPlantedFaultIsNamed(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	planted := plant(w)
	w.start()
	r := w.expect(planted...)
	assert.Equal(t, map[string]int64{
		"lost": 2, "duplicated": 4, "mismatched": 4, "charged_without_order": 1, "paid_without_charge": 1, "failed_but_charged": 1,
		"charged_elsewhere": 0, "capture_mismatched": 0, "refund_mismatched": 0, "refund_duplicated": 0, "refunded_above_capture": 0,
		"refund_stuck": 0, "failed_but_held": 0,
	}, r.Totals)
	testenv.Eventually(t, "the findings in a scrape", func() bool {
		return strings.Contains(w.get("/metrics").Body.String(), `payonce_audit_findings{kind="lost"} 2`)
	})

	var table strings.Builder
	require.NoError(t, r.WriteTable(&table))
	assert.Contains(t, table.String(), "It is for 20.00 USD at accepted, but for 19.99 USD at orders.")
	assert.Contains(t, table.String(), "Findings: 2 lost, 4 duplicated")

	atRisk := map[string]int64{}
	for _, f := range r.Findings() {
		atRisk[f.Kind+" "+f.Stage] = f.Amount
	}
	assert.Equal(t, map[string]int64{
		"lost accepted": 1999, "lost orders": 1999, "duplicated orders": 0, "duplicated " + retry0: 0, "duplicated payments": 0,
		"duplicated charged": 1999, "mismatched orders": 1, "mismatched charged": 1, "mismatched accepted": 1999, "mismatched payments": 0,
		"charged_without_order charged": 1999, "paid_without_charge payments": 1999, "failed_but_charged charged": 1999,
	}, atRisk)
	assert.Equal(t, map[string]int64{"USD": 7*1999 + 2}, r.AtRisk)
	assert.ElementsMatch(t, planted, namesOf(w.list("limit=2")))
	assert.Len(t, w.list("limit=2&kind=Duplicated"), 4)
	for query, reason := range map[string]string{
		"?kind=typo": "must be one of lost", "?after=x": "next from an earlier page", "?state=closed": "open, resolved, all",
		"?order_id=%00": "NUL", ".csv?kind=typo": "must be one of lost", ".csv?limit=1": "not a known parameter",
	} {
		answer := w.get("/v1/audit/findings" + query)
		assert.Equal(t, http.StatusBadRequest, answer.Code)
		assert.Contains(t, answer.Body.String(), reason)
	}
}

func TestOneOffCheckFindsTheSame(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	planted := plant(w)
	time.Sleep(grace) // a check judges only what has had its grace when it begins
	r, err := audit.Check(t.Context(), w.cfg, w.deps)
	require.NoError(t, err)
	assert.ElementsMatch(t, planted, names(r))
	assert.Empty(t, r.Unread())

	w.intents.away.Store(true)
	r, err = audit.Check(t.Context(), w.cfg, w.deps)
	require.NoError(t, err)
	assert.Equal(t, []string{"provider"}, r.Unread())
}

func TestALossAndADuplicateDoNotCancelAndTheLateEventClears(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.start()
	late, twice := w.newOrder(), w.newOrder()
	w.accept(late, "pending")
	w.accept(twice, "pending")
	w.publish(w.pay(twice))
	r := w.expect("lost accepted "+late.ID, "duplicated orders "+twice.ID)
	assert.Equal(t, stageOf(r, "accepted").Count, stageOf(r, "orders").Count, "counting alone sees nothing")

	w.pay(late)
	w.expect("duplicated orders " + twice.ID)

	require.Equal(t, http.StatusOK, w.resolve(r.Duplicated[0].ID, byAnn).Code)
	w.publish(twice)
	assert.Contains(t, w.awaitFinding(r.Duplicated[0].ID, "open", 0).Detail, "3 times", "one more repeat opens it again")
}

func TestAStatusThatNeverFollowsItsResultIsAFinding(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	var stuck []apiOrder
	var findings []string
	for range 3 {
		o := w.pay(w.newOrder())
		w.accept(o, "pending")
		stuck, findings = append(stuck, o), append(findings, "mismatched accepted "+o.ID)
		for range 15 {
			w.pay(w.newOrder())
		}
	}
	w.start()
	w.expect(findings...)
	for _, o := range stuck {
		w.accept(o, "paid")
	}
	w.expect()
}

func TestWaitingIsNotLostAndVanishingIs(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	o := w.newOrder()
	w.consume(kafka.OrdersTopic)
	w.consume(retry0)
	w.accept(o, "pending")
	w.publish(o)
	w.start()
	waitsAt := func(stage string) {
		t.Helper()
		want := map[string]int64{"accepted": 0, "orders": 0, retry0: 0, dlq: 0}
		want[stage] = 1
		r := w.judged()
		assert.Empty(t, names(r))
		assert.Equal(t, want, r.Waiting)
	}
	waitsAt("orders")

	w.hop(retry0, o, 1, 0)
	w.consume(kafka.OrdersTopic)
	waitsAt(retry0)
	w.hop(dlq, o, 2, 0)
	w.consume(retry0)
	waitsAt(dlq)
	w.hop(retry0, o, 2, 1)
	waitsAt(retry0)
	w.consume(retry0)
	w.expect("lost " + retry0 + " " + o.ID)

	history := w.get("/v1/audit/orders/" + o.ID).Body.String()
	assert.Regexp(t, `"accepted".*"orders".*"payment-retry-0".*"payment-dlq".*"payment-retry-0".*"kind":"lost"`, history)
	assert.Equal(t, http.StatusNotFound, w.get("/v1/audit/orders/%00").Code)
}

func TestOldIntentsAreWatchedUntilTheyClose(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	replayed, spared := w.newOrder(), w.newOrder()
	old := w.intents.create(replayed.ID, "USD", 72*time.Hour)
	w.publish(replayed)
	w.hop(dlq, replayed, 2, 0)
	spare := w.intents.create(spared.ID, "USD", time.Second)
	w.pay(spared)
	w.start()
	w.expect()

	w.intents.charge(old, replayed.Amount)
	w.settle(replayed, schemas.StatusPaid)
	w.intents.charge(spare, spared.Amount)
	r := w.expect("duplicated charged " + spared.ID)
	assert.EqualValues(t, 3, stageOf(r, "charged").Count)
}

func TestOrdinaryOdditiesAreNoFindings(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	outside, krona, declined := w.newOrder(), w.newOrder(), w.newOrder()
	outside.Currency = " usd"
	w.publish(outside)
	outside.Currency = "USD"
	w.charge(outside)
	w.settle(outside, schemas.StatusPaid)

	krona.Amount, krona.Currency = 500, "ISK"
	w.publish(krona)
	w.intents.charge(w.intents.create(krona.ID, "ISK", 0), 50000)
	w.settle(krona, schemas.StatusPaid)
	w.accept(krona, "paid")

	w.publish(declined)
	w.settle(declined, schemas.StatusFailed)
	w.accept(declined, "failed")
	w.produce(&kgo.Record{Topic: w.deps.Kafka.Name(kafka.OrdersTopic), Value: []byte("not Avro")})

	aborter, err := w.deps.Kafka.NewClient(kgo.TransactionalID(w.deps.Kafka.Name("aborter")))
	require.NoError(t, err)
	defer aborter.Close()
	require.NoError(t, aborter.BeginTransaction())
	require.NoError(t, aborter.ProduceSync(t.Context(), w.orderRecord(kafka.OrdersTopic, krona)).FirstErr())
	require.NoError(t, aborter.EndTransaction(t.Context(), kgo.TryAbort))

	w.start()
	r := w.judged()
	assert.Empty(t, names(r))
	orders := stageOf(r, "orders")
	assert.EqualValues(t, 3, orders.Count)
	assert.EqualValues(t, 1, orders.Undecodable)
	assert.Equal(t, map[string]int64{"USD": 1999, "ISK": 500}, stageOf(r, "charged").Sums)
	assert.NotNil(t, stageOf(r, "payments").Delays)
	var inBuckets int64
	for _, b := range r.Buckets {
		inBuckets += b.Stages[1].Count
	}
	assert.Equal(t, orders.Count, inBuckets)
	assert.Contains(t, w.get("/v1/audit").Body.String(), `"lost":[],"duplicated":[],"mismatched":[]`)
}

func TestAResultDoesNotExcuseAChargeWithoutAnOrder(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	o := w.orderAt(time.Now().Add(-time.Hour))
	w.charge(o)
	w.settle(o, schemas.StatusPaid)
	w.start()
	w.expect("charged_without_order charged " + o.ID)
}
