package audit_test

import (
	"encoding/csv"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/uuid"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/activity"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/schemas"
	"example.com/payonce/services/audit"
)

const byAnn = `{"by":" ann ","reason":"refunded"}`

func post(server http.Handler, path, body string) *httptest.ResponseRecorder {
	answer := httptest.NewRecorder()
	server.ServeHTTP(answer, httptest.NewRequest(http.MethodPost, "http://127.0.0.1"+path, strings.NewReader(body)))
	return answer
}

func (w *world) resolve(id, body string) *httptest.ResponseRecorder {
	return post(w.server, "/v1/audit/findings/"+id+"/resolve", body)
}

// awaitFinding asks for refreshes, since the audit lists refunds only now and then.
func (w *world) awaitFinding(id, state string, amount int64) (f audit.Finding) {
	w.t.Helper()
	testenv.Eventually(w.t, fmt.Sprint(id, " to be ", state, " with ", amount, " at risk"), func() bool {
		post(w.server, "/v1/audit/refresh", "")
		if answer := w.get("/v1/audit/findings/" + id); answer.Code == http.StatusOK {
			f = decode[audit.Finding](w.t, answer)
		}
		return f.State == state && f.Amount == amount
	})
	return f
}

// payWithExtras charges an order more than once. The charge that pays it is the newest.
func (w *world) payWithExtras(o apiOrder, extras int) (extra []*intent) {
	w.publish(o)
	for range extras + 1 {
		in := w.intents.create(o.ID, o.Currency, 0)
		w.intents.charge(in, o.Amount)
		extra, o.ProviderRef = append(extra, in), in.ID
	}
	w.settle(o, schemas.StatusPaid)
	w.accept(o, "paid")
	return extra[:extras]
}

func (w *world) refundExtra(in *intent, status string) *refund {
	w.intents.mu.Lock()
	defer w.intents.mu.Unlock()
	made := w.intents.addRefund(in, in.Metadata["order_id"], "one-id-for-all", in.Amount)
	made.Status = status
	return made
}

func TestAResolvedDoubleChargeOpensAgainOnlyIfItGetsWorse(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	o := w.newOrder()
	second, id := w.payWithExtras(o, 1)[0], "duplicated.charged."+o.ID
	stop := w.start()
	w.awaitFinding(id, "open", 1999)
	assert.EqualValues(t, 1, w.expect("duplicated charged "+o.ID).ChargedTwice)

	// It is refunded and resolved before the audit has read the refund.
	stop()
	refund := w.refundExtra(second, "succeeded")
	assert.Equal(t, "ann", decode[audit.Finding](t, w.resolve(id, byAnn)).Resolution.By)
	w.start()
	f := w.awaitFinding(id, "resolved", 0)
	assert.Contains(t, f.Detail, "Too much: 19.99 USD on "+second.ID+", and refunded 19.99 USD.")
	assert.EqualValues(t, 1999, f.Charges[0].Refunded)

	w.intents.mu.Lock()
	refund.Status = "failed"
	w.intents.mu.Unlock()
	f = w.awaitFinding(id, "open", 1999)
	assert.Nil(t, f.Resolution)
	assert.Len(t, f.EarlierResolutions, 1)
	assert.Empty(t, w.list("state=resolved"))

	w.refundExtra(second, "succeeded")
	w.awaitFinding(id, "open", 0)
	require.Equal(t, http.StatusOK, w.resolve(id, byAnn).Code)
	third := w.intents.create(o.ID, o.Currency, 0)
	w.intents.charge(third, o.Amount)
	assert.Equal(t, 3, w.awaitFinding(id, "open", 1999).ChargeCount)
	require.Equal(t, http.StatusOK, w.resolve(id, byAnn).Code)
	w.refundExtra(third, "failed") // it was never seen to succeed, so the amount stays as it was
	assert.Len(t, w.awaitFinding(id, "open", 1999).EarlierResolutions, 3)
	assert.Equal(t, []string{"duplicated charged " + o.ID}, namesOf(w.list("state=all")), "the refunds are no finding")
}

func TestResolvingShowsAtOnceOnEveryInstanceAndHappensOnce(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	o := w.newOrder()
	o.ID = `=o/1 ~"é.`
	w.publish(o)
	w.charge(o)
	w.charge(o)
	w.settle(o, schemas.StatusFailed)
	w.start()
	r := w.expect("duplicated charged "+o.ID, "failed_but_charged charged "+o.ID)
	assert.Equal(t, map[string]int64{"USD": 3998}, r.AtRisk, "both are about the same money")
	twice, failed := r.Duplicated[0].ID, r.FailedButCharged[0].ID
	assert.Regexp(t, `^[\w.~-]+$`, twice)

	cfg, deps, metrics := w.cfg, w.deps, prometheus.NewRegistry()
	cfg.Interval, deps.Metrics = cfg.Retention, metrics // only a change to the findings renews its report
	standby, err := audit.New(t.Context(), cfg, deps)
	require.NoError(t, err)
	reader := w.server
	w.server = httpserve.New(httpserve.Config{}, deps.Logger, metrics)
	standby.Mount(w.server)
	assert.Len(t, decode[audit.Report](t, w.get("/v1/audit")).FailedButCharged, 1)

	for body, status := range map[string]int{
		`{"by":"ann"}`: 422, `{"by":" ","reason":"x"}`: 422, `{"by":"ann","reason":"` + strings.Repeat("x", 1001) + `"}`: 422,
		``: 400, `{"by":"ann","reason":"x","amount":-1}`: 422, `{"by":"ann","reason":"x","amount":1999}`: 409,
	} {
		assert.Equal(t, status, w.resolve(failed, body).Code, body)
	}
	for _, id := range []string{"x", "lost.accepted.nobody", "lost.accepted.~00"} {
		assert.Equal(t, http.StatusNotFound, w.resolve(id, byAnn).Code, id)
		assert.Equal(t, http.StatusNotFound, w.get("/v1/audit/findings/"+id).Code, id)
	}

	statuses := make([]int, 4)
	var racing sync.WaitGroup
	for i := range statuses {
		racing.Go(func() {
			statuses[i] = post(reader, "/v1/audit/findings/"+failed+"/resolve", `{"by":"ann","reason":"=1+1;@x","amount":3998}`).Code
		})
	}
	racing.Wait()
	assert.ElementsMatch(t, []int{200, 409, 409, 409}, statuses)
	assert.Contains(t, w.resolve(failed, byAnn).Body.String(), "ann resolved this finding already")
	assert.Equal(t, map[string]int64{"USD": 3998}, decode[audit.Report](t, w.get("/v1/audit")).AtRisk)

	require.Equal(t, http.StatusOK, w.resolve(twice, byAnn).Code)
	green := decode[audit.Report](t, w.get("/v1/audit"))
	assert.Empty(t, green.Findings())
	assert.Empty(t, green.AtRisk)
	assert.Zero(t, green.ChargedTwice)
	assert.EqualValues(t, 2, green.Resolved)
	assert.Contains(t, w.get("/metrics").Body.String(), `payonce_audit_findings{kind="duplicated"} 0`)

	entries := decode[activity.Page](t, w.get("/v1/activity/audit")).Items
	require.Len(t, entries, 2)
	assert.Equal(t, activity.Entry{
		ID: entries[0].ID, At: entries[0].At, Action: "resolve_finding", By: "ann", Reason: "refunded",
		OrderID: o.ID, Target: twice, Amount: 3998, Currency: "USD", Outcome: "duplicated",
	}, entries[0])

	assert.Equal(t, 1, strings.Count(w.get("/v1/audit/findings.csv").Body.String(), "\r\n"))
	rows, err := csv.NewReader(w.get("/v1/audit/findings.csv?state=resolved&kind=failed_but_charged").Body).ReadAll()
	require.NoError(t, err)
	require.Len(t, rows, 2)
	assert.Subset(t, rows[1], []string{failed, "resolved", "'" + o.ID, "39.98", "USD", "pi_0 pi_1", "ann", "'=1+1;'@x"})
}

func TestHarmlessFindingsHideNoDoubleCharge(t *testing.T) {
	t.Parallel()
	const harmless, charges = 101, 120
	w := newWorld(t)
	w.consume(kafka.OrdersTopic) // so the repeated orders are waiting, and not lost
	o := w.newOrder()
	o.ID = uuid.NewString()
	extras := w.payWithExtras(o, charges-1)
	w.refundExtra(extras[0], "succeeded")
	var records []*kgo.Record
	for range harmless {
		repeated := w.newOrder()
		records = append(records, w.orderRecord(kafka.OrdersTopic, repeated), w.orderRecord(kafka.OrdersTopic, repeated))
	}
	w.produce(records...)
	w.start()

	f := w.awaitFinding("duplicated.charged."+o.ID, "open", (charges-2)*1999)
	r := w.await("every finding", func(r *audit.Report) bool { return r.Totals["duplicated"] == harmless+1 })
	assert.Equal(t, f.ID, r.Duplicated[0].ID)
	assert.Len(t, r.Duplicated, 100)
	assert.EqualValues(t, 1, r.ChargedTwice)
	assert.Equal(t, charges, f.ChargeCount)
	assert.Contains(t, f.Detail, "The provider charged it 120 times. Too much: 2378.81 USD on ")
	require.Len(t, f.Charges, 100)
	own := slices.DeleteFunc(slices.Clone(f.Charges), func(c audit.Charge) bool { return c.Extra && c.Refunded == 0 })
	require.Len(t, own, 1, "the refunded one makes room")
	assert.Equal(t, fmt.Sprint("pi_", charges-1), own[0].ProviderRef)

	// Resolving between two pages moves no other finding.
	var listed []string
	for after := new(""); after != nil; {
		page := decode[audit.Page](t, w.get("/v1/audit/findings?limit=30&after="+*after))
		require.Equal(t, http.StatusOK, w.resolve(page.Items[len(page.Items)-1].ID, byAnn).Code)
		listed, after = append(listed, namesOf(page.Items)...), page.Next
	}
	assert.Len(t, listed, harmless+1)
	assert.ElementsMatch(t, listed, namesOf(w.list("state=all&limit=7")))
	assert.Len(t, w.list("state=Resolved&limit=3"), 4)

	type history struct {
		OrderID     string `json:"order_id"`
		ChargeCount int    `json:"charge_count"`
		Charges     []audit.Charge
		Findings    []audit.Finding
	}
	for _, pasted := range []string{o.ID, strings.ToUpper(o.ID), "%22" + o.ID + "%22%20", strings.ReplaceAll(o.ID, "-", "")} {
		assert.Equal(t, history{o.ID, charges, f.Charges, []audit.Finding{f}}, decode[history](t, w.get("/v1/audit/orders/"+pasted)))
		assert.Equal(t, []audit.Finding{f}, w.list("order_id="+pasted))
	}
	assert.Equal(t, http.StatusNotFound, w.get("/v1/audit/orders/"+strings.ToUpper(uuid.NewString())).Code)
}

func TestAResolutionOutlivesItsOrderAndAnEarlierRelease(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.cfg.Retention = 2 * grace
	o := w.newOrder()
	w.accept(o, "pending")
	w.hop(dlq, w.place(), 2, 0)
	w.pay(w.newOrder())
	w.expire(kafka.OrdersTopic, dlq, kafka.PaymentsTopic)
	stop := w.start()
	for _, f := range w.await("unjudged orders", func(r *audit.Report) bool { return r.Unjudged == 2 }).UnjudgedOrders {
		require.Equal(t, http.StatusOK, w.resolve(f.ID, byAnn).Code)
	}
	assert.Contains(t, w.get("/metrics").Body.String(), "payonce_audit_unjudged_orders 0")

	// An earlier release takes over, and writes one of them again as it always did.
	stop()
	id := "unjudged.accepted." + o.ID
	require.NoError(t, w.deps.DB.Exec(`INSERT INTO audit_findings (order_id, kind, stage, detail, found_at) VALUES (?, 'unjudged', 'accepted', '', 1)`, o.ID).Error)
	require.NoError(t, w.deps.DB.Exec(`UPDATE audit_checkpoint SET state = replace(state, ',"rules":1', '')`).Error)
	w.awaitFinding(id, "open", 0)
	w.start()
	w.awaitFinding(id, "resolved", 1999)

	w.accept(o, "failed")
	testenv.Eventually(t, "pruning", func() bool { return w.get("/v1/audit/orders/"+o.ID).Code == http.StatusNotFound })
	w.awaitFinding(id, "resolved", 1999)
	assert.EqualValues(t, 2, w.judged().Resolved)
}

func TestAFindingThatAnEarlierReleaseClearedLeavesTheReport(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	require.NoError(t, w.deps.DB.Exec(`INSERT INTO audit_findings (order_id, kind, stage, detail, found_at) VALUES ('o', 'lost', 'accepted', '', 1)`).Error)
	standby, err := audit.New(t.Context(), w.cfg, w.deps)
	require.NoError(t, err)
	w.service = standby
	w.await("the finding", func(r *audit.Report) bool { return len(r.Lost) == 1 })

	require.NoError(t, w.deps.DB.Exec(`DELETE FROM audit_findings`).Error)
	w.start()
	w.await("this release to take over", func(r *audit.Report) bool { return !r.JudgedThrough.IsZero() })
	w.service = standby
	assert.Empty(t, w.await("the standby", func(r *audit.Report) bool { return !r.JudgedThrough.IsZero() }).Lost)
}
