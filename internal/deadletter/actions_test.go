package deadletter

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/testenv"
)

func TestOneOfConcurrentCallsWins(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	instances := []*instance{r.instance(), r.instance()}
	const letters = 10
	instances[0].plant(r.orders(letters)...)

	for id := 1; id <= letters; id++ {
		statuses := make([]int, 4)
		var calls sync.WaitGroup
		for i := range statuses {
			path := fmt.Sprint("/v1/dead-letters/", id, []string{"/replay", "/discard"}[(id+i)%2])
			calls.Go(func() { statuses[i] = instances[i/2].request(http.MethodPost, path, "").Code })
		}
		calls.Wait()
		require.ElementsMatch(t, []int{200, 409, 409, 409}, statuses)

		d := get[detail](instances[0], fmt.Sprint("/", id))
		assert.Len(t, d.Actions, 1)
		if cancels := r.work.count("cancel " + d.OrderID); d.State == stateReplayed {
			assert.Zero(t, cancels)
			assert.Contains(t, r.queued(), d.OrderID)
		} else {
			assert.Equal(t, 1, cancels)
			assert.NotContains(t, r.queued(), d.OrderID)
		}
	}
}

func TestADiscardUnderWayKeepsOthersOutAndOutlivesItsCaller(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	in := r.instance()
	in.plant(r.orders(1)...)
	ctx, hangUp := context.WithCancel(t.Context())
	r.work.cancel = func(context.Context, string) (Outcome, error) {
		assert.Contains(t, post[httpserve.Problem](in, http.StatusConflict, "/1/replay", "").Detail, "being discarded")
		post[httpserve.Problem](in, http.StatusConflict, "/1/discard", "")
		hangUp()
		return Failed, nil
	}
	_, err := in.discard(ctx, 1, action{})
	require.NoError(t, err)
	assert.Equal(t, stateDiscarded, get[letter](in, "/1").State)
}

func TestDiscardSaysWhatBecameOfThePayment(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	r.work.cancel = func(_ context.Context, id string) (Outcome, error) {
		switch id {
		case "o2":
			return Succeeded, nil
		case "garbage":
			return Unrelated, nil
		}
		return Failed, nil
	}
	in := r.instance()
	in.plant(r.orders(2)...)
	in.plant(r.dead("undecodable", order("readable by now")), r.dead("undecodable", order("garbage")))
	for _, cause := range []string{"conflict", "invalid_order", "key_mismatch"} {
		in.plant(r.dead(cause, order("theirs")))
	}

	const untouched = "discarded untouched"
	want := []string{"discarded failed", "settled paid", "discarded failed", untouched, untouched, untouched, untouched}
	for i, outcome := range want {
		l := post[letter](in, http.StatusOK, fmt.Sprint("/", i+1, "/discard"), `{"by":"ann","reason":"refunded\u001b"}`)
		assert.Equal(t, outcome, l.State+" "+l.Payment)
	}
	assert.Zero(t, r.work.count("cancel theirs"))
	done := get[detail](in, "/1").Actions
	require.Len(t, done, 1)
	assert.Equal(t, action{Action: "discard", By: "ann", Reason: `refunded\x1b`, At: done[0].At, Result: "discarded"}, done[0])
	assert.WithinDuration(t, time.Now(), done[0].At.Time(), testenv.Patience)
}

func TestALetterStaysOpenUntilItsPaymentHasEnded(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	in := r.instance()
	in.plant(r.orders(1)...)
	for _, failure := range []error{errUnavailable, nil} {
		r.work.cancel = func(context.Context, string) (Outcome, error) { return Unsettled, failure }
		assert.Contains(t, post[httpserve.Problem](in, http.StatusServiceUnavailable, "/1/discard", "").Detail, "stays open")
	}
	d := get[detail](in, "/1")
	assert.Equal(t, []string{stateOpen, resultGaveUp}, []string{d.State, d.Actions[1].Result})
	post[letter](in, http.StatusOK, "/1/replay", "")
}

func TestALetterIsFreeAgainAfterItsDiscardCrashed(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	r.work.lookUp = func(context.Context, string) (Outcome, error) { return Failed, nil }
	in := r.instance()
	in.plant(r.dead("timeout", Summary{ID: "o1"}), r.dead("timeout", Summary{ID: "o2"}))
	stale, act, err := in.claim(t.Context(), 1, action{})
	require.NoError(t, err)
	_, _, err = in.claim(t.Context(), 2, action{})
	require.NoError(t, err)
	post[httpserve.Problem](in, http.StatusConflict, "/1/discard", "")

	require.NoError(t, r.db.Exec("UPDATE dead_letters SET claimed_until = claimed_until - ?", 2*claimDuration.Milliseconds()).Error)
	post[letter](in, http.StatusOK, "/1/discard", "")
	_, err = in.closeLetter(t.Context(), stale, stateDiscarded, Failed, act)
	require.ErrorIs(t, err, errConflict)

	_, err = in.reconcileRound(t.Context(), 0)
	require.NoError(t, err)
	assert.Equal(t, stateSettled, get[letter](in, "/2").State)
}

func TestAnOldOrderIsReplayedOnlyOnRequest(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	in := r.instance()
	old := order("old")
	old.CreatedAt = time.Now().AddDate(0, 0, -8)
	unknown := r.dead("undecodable", Summary{ID: "unknown"})
	unknown.Timestamp = old.CreatedAt
	in.plant(r.dead("timeout", old), unknown)

	for _, path := range []string{"/1/replay", "/2/replay"} {
		assert.Equal(t, "allow_old", post[httpserve.Problem](in, http.StatusUnprocessableEntity, path, "").Field)
	}
	for _, which := range []string{`{"all":true`, `{"cause":"undecodable"`} {
		plan := post[job](in, http.StatusOK, "/replay", which+`,"dry_run":true}`)
		assert.Equal(t, []int64{0, 1}, []int64{plan.Total, plan.TooOld})
		assert.Equal(t, int64(1), post[job](in, http.StatusOK, "/replay", which+`,"dry_run":true,"allow_old":true}`).Total)
	}
	assert.Empty(t, r.queued())

	post[letter](in, http.StatusOK, "/1/replay", `{"allow_old":true}`)
	post[httpserve.Problem](in, http.StatusConflict, "/1/replay", "")
	assert.Equal(t, []string{"old"}, r.queued())
}

func TestTheReconcilerFinishesTheDiscardOfALetterThatDecodesByNow(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	r.work.cancel = func(context.Context, string) (Outcome, error) { return Unsettled, errUnavailable }
	r.work.lookUp = func(context.Context, string) (Outcome, error) { return Failed, nil }
	in := r.instance()
	in.plant(r.dead("undecodable", order("o1")), r.dead("undecodable", order("left alone")))
	post[httpserve.Problem](in, http.StatusServiceUnavailable, "/1/discard", "")

	_, err := in.reconcileRound(t.Context(), 0)
	require.NoError(t, err)
	assert.Equal(t, paymentFailed, get[letter](in, "/1").Payment)
	assert.Equal(t, stateOpen, get[letter](in, "/2").State)
}

func TestTheReconcilerClosesOnlyWhatHasEnded(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	r.cfg.ReconcileInterval, r.cfg.ReconcileRate = time.Millisecond, 1000
	r.work.lookUp = func(_ context.Context, id string) (Outcome, error) {
		switch id {
		case "paid":
			return Succeeded, nil
		case "undecided":
			return Unsettled, nil
		}
		return Unsettled, errUnavailable
	}
	in := r.instance()
	in.plant(r.orders(2 * maxLookUpFailures)...) // these always fail, and come first
	in.plant(r.dead("timeout", Summary{ID: "sure"}), r.dead("conflict", order("theirs")),
		r.dead("timeout", order("undecided")), r.dead("timeout", order("paid")))
	background(t, in.runAsLeader)
	background(t, r.instance().runAsLeader)

	testenv.Eventually(t, "two rounds", func() bool { return r.work.count("look up undecided") >= 2 })
	settled := get[page](in, "?state=settled").Items
	require.Len(t, settled, 1)
	assert.Equal(t, "paid paid", settled[0].OrderID+" "+settled[0].Payment)
	assert.Equal(t, 1, r.work.count("look up paid"))
	assert.Zero(t, r.work.count("look up sure")+r.work.count("look up theirs")+r.work.count("cancel undecided"))
	assert.Empty(t, r.queued())
}
