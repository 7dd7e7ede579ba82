package deadletter

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/retrytopic"
)

func chargedElsewhere(context.Context, string) (Outcome, error) {
	return Unsettled, retrytopic.DeadLetter("charged_elsewhere", errors.New("pi_hand is not ours"))
}

// notInDoubt is an order whose own attempts were all declined.
func notInDoubt(id string) Summary {
	about := order(id)
	about.InDoubt = false
	return about
}

func TestAChargeMadeElsewhereKeepsItsLetterOpenForAnOperator(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	r.cfg.ReconcileInterval = time.Millisecond
	r.work.cancel, r.work.lookUp = chargedElsewhere, chargedElsewhere
	in := r.instance()
	joined := r.dead("declined", notInDoubt("joined"))
	in.plant(r.dead("declined", notInDoubt("discarded")), r.dead("declined", notInDoubt("looked up")), joined,
		r.dead("undecodable", notInDoubt("readable by now")), again(joined, 1, "payonce-cause", "charged_elsewhere"))
	flagged := func() int { return len(get[page](in, "?cause=charged_elsewhere&in_doubt=true").Items) }
	require.Equal(t, 1, flagged())

	for _, path := range []string{"/1/discard", "/4/discard", "/4/discard"} {
		assert.Contains(t, post[httpserve.Problem](in, http.StatusConflict, path, "").Detail, "payonce dlq resolve")
	}
	require.Equal(t, 3, flagged())
	assert.Equal(t, "pi_hand is not ours", get[letter](in, "/1").Error)

	background(t, in.runAsLeader)
	testenv.Eventually(t, "the reconciler to find the charge", func() bool { return flagged() == 4 })
	j := in.awaitJob(post[job](in, http.StatusAccepted, "/discard", `{"all":true}`).ID, ended)
	assert.Equal(t, []int64{0, 4}, []int64{j.Done, j.Failed})
}

func TestResolveRecordsTheOperatorsDecisionAndTheTrueOutcome(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	r.work.cancel = chargedElsewhere
	in := r.instance()
	r.work.resolve = func(id string, decision Resolution) (Outcome, error) {
		post[httpserve.Problem](in, http.StatusConflict, "/"+id[1:]+"/replay", "")
		switch {
		case decision.Ref == "pi_wrong":
			return Unsettled, fmt.Errorf("%w: pi_wrong is not charged", ErrContradicted)
		case decision.Ref == "pi_away":
			return Unsettled, errUnavailable
		case decision.Outcome == Unrelated:
			return Unsettled, nil
		case id == "o2":
			return Succeeded, nil
		}
		return decision.Outcome, nil
	}
	in.plant(append(r.orders(3), r.dead("declined", notInDoubt("o4")), r.dead("conflict", order("o5")))...)

	for body, field := range map[string]string{``: "outcome", `{"outcome":"maybe"}`: "outcome", `{"outcome":"paid"}`: "provider_ref"} {
		assert.Equal(t, field, post[httpserve.Problem](in, http.StatusUnprocessableEntity, "/1/resolve", body).Field)
	}
	refused := post[httpserve.Problem](in, http.StatusUnprocessableEntity, "/1/resolve", `{"outcome":"paid","provider_ref":"pi_wrong"}`)
	assert.Contains(t, refused.Detail, "pi_wrong is not charged")
	post[httpserve.Problem](in, http.StatusServiceUnavailable, "/1/resolve", `{"outcome":"paid","provider_ref":"pi_away"}`)
	l := post[letter](in, http.StatusOK, "/1/resolve", `{"outcome":" Paid","provider_ref":" pi_1 ","by":"ann","reason":"by phone"}`)
	assert.Equal(t, "settled paid", l.State+" "+l.Payment)
	post[httpserve.Problem](in, http.StatusConflict, "/1/resolve", `{"outcome":"failed"}`)
	done := get[struct{ Actions []map[string]string }](in, "/1").Actions
	require.Len(t, done, 3)
	assert.Equal(t, []string{"refused", "gave_up"}, []string{done[0]["result"], done[1]["result"]})
	assert.Subset(t, done[2], map[string]string{
		"action": "resolve", "by": "ann", "reason": "by phone", "outcome": "paid", "provider_ref": "pi_1", "result": "settled",
	})

	assert.Equal(t, paymentPaid, post[letter](in, http.StatusOK, "/2/resolve", `{"outcome":"failed"}`).Payment)
	assert.Equal(t, paymentFailed, post[letter](in, http.StatusOK, "/3/resolve", `{"outcome":"failed"}`).Payment)

	post[httpserve.Problem](in, http.StatusConflict, "/4/discard", "")
	l = post[letter](in, http.StatusOK, "/4/resolve", `{"outcome":"unrelated"}`)
	assert.Equal(t, []any{stateOpen, "declined", false}, []any{l.State, l.Cause, l.InDoubt})
	post[letter](in, http.StatusOK, "/4/replay", "")

	assert.Contains(t, post[httpserve.Problem](in, http.StatusUnprocessableEntity, "/5/resolve", `{"outcome":"failed"}`).Detail, "no payment")
	assert.Zero(t, r.work.count("resolve o5"))
}

func TestLettersThatAreNotInDoubtAreLookedUpLessOftenAsTheyAge(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	r.cfg.ReconcileInterval, r.cfg.ReconcileRate = time.Millisecond, 1000
	in := r.instance()
	old := r.dead("declined", notInDoubt("old"))
	old.Timestamp = time.Now().AddDate(0, -1, 0)
	in.plant(old, r.dead("declined", notInDoubt("young")))

	background(t, in.runAsLeader)
	testenv.Eventually(t, "three look-ups of the young letter", func() bool { return r.work.count("look up young") >= 3 })
	assert.Equal(t, 1, r.work.count("look up old"))
	require.NoError(t, r.db.Exec("UPDATE dead_letters SET look_up_at = look_up_at - ?", (24*time.Hour).Milliseconds()).Error)
	testenv.Eventually(t, "a look-up a day later", func() bool { return r.work.count("look up old") == 2 })
}
