package deadletter

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
)

func TestAJobTakesTheOldestThatMatchAndNoneThatCameLater(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	in := r.instance()
	in.plant(r.dead("declined", order("other")))
	in.plant(r.orders(5)...)

	plan := post[job](in, http.StatusOK, "/replay", `{"cause":"timeout","limit":3,"dry_run":true}`)
	assert.Equal(t, []total{{"USD", 3, 300, 300}}, plan.Totals)
	limited := post[job](in, http.StatusAccepted, "/replay", `{"cause":"timeout","limit":3,"by":"ann"}`)
	stop := background(t, in.runAsLeader)
	in.awaitJob(limited.ID, ended)
	stop()
	assert.ElementsMatch(t, []string{"o1", "o2", "o3"}, r.queued())
	done := get[detail](in, "/2").Actions[0]
	assert.Equal(t, []any{"ann", limited.ID}, []any{done.By, done.JobID})

	rest := post[job](in, http.StatusAccepted, "/replay", `{"cause":"timeout"}`)
	post[letter](in, http.StatusOK, "/5/discard", "")
	in.plant(r.dead("timeout", order("later")))
	background(t, in.runAsLeader)
	rest = in.awaitJob(rest.ID, ended)
	assert.Equal(t, []int64{2, 1, 1}, []int64{rest.Total, rest.Done, rest.Skipped})
	assert.ElementsMatch(t, []string{"o1", "o2", "o3", "o5"}, r.queued())
}

func TestCompetingJobsAndRunnersActOnEachLetterOnce(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	in := r.instance()
	records := r.orders(120)
	in.plant(records...)
	var jobs []job
	for i, path := range []string{"/replay", "/replay", "/discard"} {
		jobs = append(jobs, post[job](in, http.StatusAccepted, path, `{"all":true,"rate":200}`, "Idempotency-Key", fmt.Sprint(i)))
	}
	// Without the lock, as when a paused leader wakes.
	background(t, in.runJobs)
	background(t, r.instance().runJobs)

	var done int64
	for _, j := range jobs {
		in.awaitJob(j.ID, ended)
	}
	testenv.Eventually(t, "no open letter", func() bool { return get[backlogSummary](in, "/summary").Count == 0 })
	for _, j := range jobs {
		done += get[job](in, fmt.Sprint("/jobs/", j.ID)).Done
	}
	assert.Equal(t, int64(len(records)), done)
	acted := r.queued()
	for _, key := range acted {
		assert.Zero(t, r.work.count("cancel "+key))
	}
	for _, l := range get[page](in, "?state=discarded&limit=1000").Items {
		acted = append(acted, l.OrderID)
	}
	assert.ElementsMatch(t, keysOf(records), acted)
}

func TestACancelledJobReplaysNoMore(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	in := r.instance()
	in.plant(r.orders(200)...)
	j := post[job](in, http.StatusAccepted, "/replay", `{"all":true,"rate":1}`)
	stop := background(t, in.runAsLeader)
	in.awaitJob(j.ID, func(j job) bool { return j.Done > 0 })

	path := fmt.Sprint("/jobs/", j.ID, "/cancel")
	j = post[job](in, http.StatusOK, path, `{"by":"bo","reason":"wrong day"}`)
	assert.Equal(t, "cancelled by bo: wrong day", j.Note)
	post[httpserve.Problem](in, http.StatusConflict, path, "")
	stop()

	// A step that was chosen before the cancel is rolled back.
	before, err := findJob(r.db.DB, j.ID)
	require.NoError(t, err)
	late := in.newReplayer()
	require.NoError(t, late.drawIfEmpty(t.Context(), before))
	require.ErrorIs(t, late.send(t.Context(), before, 1), errConflict)
	assert.Len(t, r.queued(), int(j.Done))
}

func TestOnlySoManyJobsRun(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	in := r.instance()
	in.plant(r.orders(1)...)
	for i := range maxRunningJobs {
		post[job](in, http.StatusAccepted, "/replay", `{"all":true}`, "Idempotency-Key", fmt.Sprint(i))
	}
	post[httpserve.Problem](in, http.StatusTooManyRequests, "/discard", `{"all":true}`)
}

func TestAReplayJobStopsWhenItsLettersKeepComingBack(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3)
	r.work.progress = func(string) Progress { return Progress{} }
	in := r.instance()
	for _, step := range testChain.Retries {
		failing, err := kafka.NewChainConsumer(kafka.ConsumerConfig{
			Kafka: r.kafka, Group: step.Topic, Logger: testenv.Logger(t),
		}, testChain, step.Topic, func(*message.Message) error { return errUnavailable })
		require.NoError(t, err)
		in.server.AddReadyCheck(step.Topic, failing.Ready)
		background(t, func(ctx context.Context) { assert.NoError(t, failing.Run(ctx)) })
	}
	in.plant(r.orders(300)...)
	in.start()
	testenv.Eventually(t, "readiness", func() bool { return in.request(http.MethodGet, "/readyz", "").Code == http.StatusOK })

	j := in.awaitJob(post[job](in, http.StatusAccepted, "/replay", `{"all":true}`).ID, ended)
	assert.Equal(t, jobStopped, j.State)
	assert.LessOrEqual(t, j.Done, int64(50))
	assert.Equal(t, j.Done, j.CameBack)
	back := get[page](in, fmt.Sprint("?from_job=", j.ID)).Items
	require.Len(t, back, int(j.CameBack))
	assert.Equal(t, back[0].OrderID, get[detail](in, fmt.Sprint("/", back[0].ReplayOf)).OrderID)
}

func TestScatteredFailuresDoNotStopADiscardJob(t *testing.T) {
	t.Parallel()
	var everyOther, lateRun []int64
	for turn := range int64(1000) {
		if turn%2 == 0 {
			everyOther = append(everyOther, turn)
		}
		if turn%100 == 0 || turn >= 1000-failureLimit {
			lateRun = append(lateRun, turn)
		}
	}
	assert.False(t, keepsFailing(everyOther))
	assert.True(t, keepsFailing(lateRun))
	assert.False(t, keepsFailing(lateRun[:len(lateRun)-1]))
}

func TestADiscardJobPassesOneFailureButStopsInAnOutage(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	var outage atomic.Bool
	r.work.cancel = func(_ context.Context, id string) (Outcome, error) {
		switch {
		case outage.Load() || id == "o1":
			return Unsettled, errUnavailable
		case id == "o2":
			return Succeeded, nil
		}
		return Failed, nil
	}
	in := r.instance()
	in.plant(r.orders(100)...)
	background(t, in.runAsLeader)

	j := in.awaitJob(post[job](in, http.StatusAccepted, "/discard", `{"all":true,"limit":20,"rate":1000}`).ID, ended)
	assert.Equal(t, []any{jobDone, int64(19), int64(1), int64(1)}, []any{j.State, j.Done, j.Failed, j.Paid})

	outage.Store(true)
	j = in.awaitJob(post[job](in, http.StatusAccepted, "/discard", `{"all":true,"rate":1000}`).ID, ended)
	assert.Equal(t, jobStopped, j.State)
	assert.Contains(t, j.Note, "away")
	assert.Equal(t, int64(81), get[backlogSummary](in, "/summary").Count)
}

func TestAResumedDiscardJobTakesOverItsOwnClaims(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	in := r.instance()
	in.plant(r.orders(2)...)
	j := post[job](in, http.StatusAccepted, "/discard", `{"all":true}`)
	_, _, err := in.claim(t.Context(), 1, j.letterAction())
	require.NoError(t, err)
	background(t, in.runAsLeader)
	assert.Equal(t, int64(2), in.awaitJob(j.ID, ended).Done)
}
