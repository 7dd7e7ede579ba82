package payment

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/activity"
	"example.com/payonce/internal/deadletter"
	"example.com/payonce/provider"
	"example.com/payonce/services/payment/internal/resilience"
)

// answerRefunds gives the next sends these errors, with no effect. It returns those sends, for the test to let one arrive late.
func (r *rig) answerRefunds(errs ...error) (held *[]func() (provider.Intent, error)) {
	held = new([]func() (provider.Intent, error))
	r.fake.around = func(_ context.Context, op resilience.Operation, _ string, do func() (provider.Intent, error)) (provider.Intent, error) {
		if op != resilience.Refund || len(*held) == len(errs) {
			return do()
		}
		*held = append(*held, do)
		return provider.Intent{}, errs[len(*held)-1]
	}
	return held
}

func TestWhatARefundsSendsLeadTo(t *testing.T) {
	t.Parallel()
	disputed := &provider.Decline{Code: codeDisputed}
	r := newRig(t, withOperations)
	for name, c := range map[string]struct {
		answers []error
		want    string
		made    int
	}{
		"answered":                   {nil, "succeeded", 1},
		"dropped":                    {[]error{errNoAnswer}, "succeeded", 1},
		"refused for now":            {[]error{provider.ErrBusy, provider.ErrKeyRefused}, "succeeded", 1},
		"refused":                    {[]error{provider.ErrBusy, disputed}, "failed " + codeDisputed, 0},
		"rejected":                   {[]error{provider.ErrRejected}, "failed " + codeRejected, 0},
		"unanswered, then refused":   {[]error{errNoAnswer, disputed}, "unknown", 0},
		"a stored failure":           {[]error{errNoAnswer, provider.ErrReplayedFailure}, "unknown", 0},
		"a lost send's stored error": {[]error{provider.ErrReplayedFailure}, "unknown", 0},
	} {
		r.command(t, r.paid(t, name), refundOf(name, 1000))
		r.answerRefunds(c.answers...)
		r.sweepFor(t, time.Minute)
		require.Equal(t, c.want, r.refundState(t, name, name), name)
		require.Equal(t, c.made, r.operations().made(name), name)
	}
}

func TestARefundIsNotSentOnceItsKeyMayBeForgotten(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	order := r.paid(t, "o1")
	r.command(t, order, refundOf("rf", 1200))
	held := r.answerRefunds(errNoAnswer)
	r.sweepOnce(t)
	r.pass(keyLifetime)
	r.sweepFor(t, 2*day)
	require.Equal(t, "unknown", r.refundState(t, "o1", "rf"))
	require.Empty(t, r.operations().refunds)
	r.command(t, order, refundOf("again", 1200))
	require.Equal(t, "failed "+codeAboveCaptured, r.refundState(t, "o1", "again"), "an unknown refund keeps its reservation")

	var unknown struct{ Items []struct{ ID string } }
	r.request(t, http.MethodGet, "/v1/refunds?status=Unknown", "", &unknown)
	require.Equal(t, []struct{ ID string }{{"rf"}}, unknown.Items)
	families, err := r.registry.Gather()
	require.NoError(t, err)
	gauges := map[string]float64{}
	for _, family := range families {
		gauges[family.GetName()] = family.GetMetric()[0].GetGauge().GetValue()
	}
	require.InDelta(t, 1, gauges["payonce_refunds_unknown"], 0)

	resolve := func(id, body string) int {
		return r.request(t, http.MethodPost, "/v1/refunds/"+id+"/resolve", body, nil)
	}
	require.Equal(t, http.StatusUnprocessableEntity, resolve("rf", `{"status":"pending"}`))
	require.Equal(t, http.StatusNotFound, resolve("none", `{"status":"failed"}`))
	require.Equal(t, http.StatusOK, resolve("rf", `{"status":" Failed","by":"support"}`))
	require.Equal(t, http.StatusConflict, resolve("rf", `{"status":"succeeded"}`))
	require.Equal(t, "failed "+codeResolvedAsFailed, r.refundState(t, "o1", "rf"))
	require.Equal(t, []activity.Entry{
		{Action: "resolve_refund", By: "support", OrderID: "o1", Target: "rf", Amount: 1200, Currency: "USD", Outcome: "failed"},
	}, r.activity(t))

	_, _ = (*held)[0]()
	r.sweepFor(t, time.Minute)
	require.Equal(t, "succeeded", r.refundState(t, "o1", "rf"), "the provider's word outweighs a person's")
	require.InDelta(t, 1, testutil.ToFloat64(r.metrics.refunds.WithLabelValues("succeeded")), 0)
}

func TestAPersonCannotFailARefundThatTheProviderShows(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	r.command(t, r.paid(t, "o1"), refundOf("rf", 5))
	held := r.answerRefunds(errNoAnswer, provider.ErrReplayedFailure)
	r.sweepFor(t, time.Second)
	_, _ = (*held)[0]()
	require.Equal(t, http.StatusConflict, r.request(t, http.MethodPost, "/v1/refunds/rf/resolve", `{"status":"failed"}`, nil))
	require.Equal(t, "succeeded", r.refundState(t, "o1", "rf"))
}

func TestTotalsFollowTheProviderWithNoWebhook(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	fake, order := r.operations(), r.paid(t, "o1")
	intentID := r.load(t, "o1").IntentID
	r.command(t, order, refundOf("rf", 1000))
	r.sweepFor(t, 29*day)
	fake.refunds[0].State, fake.refunds[0].FailureCode = provider.RefundFailed, "expired_or_canceled_card"
	r.sweepFor(t, day)
	require.Equal(t, "failed expired_or_canceled_card", r.refundState(t, "o1", "rf"))

	scanners := r.scanners()
	scan := func() {
		r.pass(time.Second)
		for _, one := range scanners {
			require.NoError(t, r.scan(t.Context(), one, 0))
		}
		r.sweepOnce(t)
	}
	byHand := fake.addRefund(provider.Refund{IntentID: intentID, Amount: 300})
	fake.addRefund(provider.Refund{IntentID: "another shop's", Amount: 1})
	fake.disputes = []provider.Dispute{{ID: "dp", IntentID: intentID, Status: provider.DisputeNeedsResponse}}
	scan()
	require.Equal(t, "succeeded", r.refundState(t, "o1", byHand.ID))
	r.command(t, order, refundOf("disputed", 5))
	require.Equal(t, "failed "+codeDisputed, r.refundState(t, "o1", "disputed"))
	fake.disputes[0].Status = provider.DisputeWon
	r.sweepFor(t, day)

	require.Equal(t, []string{
		"refund_changed pending", "refund_changed succeeded", "refund_changed failed",
		"dispute_opened dp", "refund_changed succeeded", "refund_changed failed", "dispute_closed dp",
	}, r.story(t, "o1"))
	last := r.events(t, "o1")[6]
	require.Equal(t, []any{int64(1999), int64(300), "won", "won"}, []any{last.AmountCaptured, last.AmountRefunded, last.DisputeStatus, last.DisputeOutcome})
	r.sweepFor(t, 31*day)
	r.pass(31 * day)
	require.Zero(t, r.sweepOnce(t), "no watch is left")
}

func TestOnlyAFullRefundFreesAReference(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	first := invoice("first", cardGood, "INV-1")
	_, err := r.ledger.open(t.Context(), provider.Order{ID: "first", CustomerID: "c1", Amount: 1999, Currency: "USD", PaymentMethod: cardGood}, time.Now())
	require.NoError(t, err)
	r.command(t, first, refundOf("too soon", 5))
	require.Equal(t, "failed "+codeNotPaid, r.refundState(t, "first", "too soon"))
	require.Equal(t, "settled", r.try(t.Context(), r.record(t, first)))
	for _, c := range []struct {
		id, want string
		amount   int64
	}{{"after a part", codeDuplicateReference, 1000}, {"after all", "", 999}} {
		r.command(t, first, refundOf(c.id, c.amount))
		r.sweepOnce(t)
		require.Equal(t, "settled", r.try(t.Context(), r.record(t, invoice(c.id, cardGood, "INV-1"))))
		r.requireResult(t, c.id, c.want)
	}
}

func TestARefundIsCheckedAgainBeforeItsSend(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	for code, meanwhile := range map[string]func(intentID string){
		codeAboveCaptured: func(intentID string) { r.operations().addRefund(provider.Refund{IntentID: intentID, Amount: 1500}) },
		codeDisputed: func(intentID string) {
			r.operations().disputes = []provider.Dispute{{ID: "dp", IntentID: intentID, Status: provider.DisputeNeedsResponse}}
			require.NoError(t, r.takeHint(t.Context(), provider.Hint{About: provider.AboutDispute, IntentID: intentID}))
		},
	} {
		r.command(t, r.paid(t, code), refundOf(code, 1000))
		meanwhile(r.load(t, code).IntentID)
		r.sweepOnce(t)
		require.Equal(t, "failed "+code, r.refundState(t, code, code))
		require.Zero(t, r.operations().made(code))
	}
}

func TestTheScanFindsARefundThatTheLedgerHasLost(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	r.command(t, r.paid(t, "o1"), refundOf("rf", 1000))
	r.sweepOnce(t)
	require.NoError(t, r.deps.DB.Exec(`DELETE FROM payment_refunds`).Error)
	require.NoError(t, r.deps.DB.Exec(`DELETE FROM payment_watches`).Error)
	r.providerCheck.due.Store(true)
	require.NoError(t, r.providerCheck.ensure(t.Context(), r.guardedProvider(resilience.Request{Operator: true})), "no alarm")
	r.pass(time.Second)
	for _, one := range r.scanners() {
		require.NoError(t, r.scan(t.Context(), one, 0))
	}
	r.sweepOnce(t)
	require.EqualValues(t, 1000, r.load(t, "o1").refunded())
}

func TestAChargeByHandIsFollowedOnceItHasPaidAnOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	record := r.exhaust(t, "o1")
	ref := r.plant("", provider.IntentSucceeded, func(i *provider.Intent) { i.Received = &provider.Received{Amount: 700} })
	_, err := r.resolve(t, record, deadletter.Succeeded, ref)
	require.NoError(t, err)
	require.EqualValues(t, 700, r.load(t, "o1").captured())
	r.operations().addRefund(provider.Refund{IntentID: ref, Amount: 300})
	require.NoError(t, r.takeHint(t.Context(), provider.Hint{About: provider.AboutRefund, IntentID: ref}))
	r.sweepOnce(t)
	require.EqualValues(t, 300, r.load(t, "o1").refunded())
}

func TestAPauseDoesNotUseUpTheReadAllowance(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	order := r.paid(t, "o1")
	id := r.load(t, "o1").IntentID
	r.pause(t)
	r.command(t, order, refundOf("rf", 5))
	r.operations().disputes = []provider.Dispute{{ID: "dp", IntentID: id, Status: provider.DisputeWarningNeedsResponse}}
	require.NoError(t, r.takeHint(t.Context(), provider.Hint{About: provider.AboutDispute, IntentID: id}))
	r.fake.takeCalls()
	r.sweepFor(t, time.Minute)
	require.Equal(t, []resilience.Operation{resilience.ListDisputes}, r.fake.takeCalls())
}
