package deadletter

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/retrytopic"
)

// drive takes a replay job's steps by hand. Its replays stay untried until the test says otherwise.
type drive struct {
	*instance
	r    *rig
	run  *replayer
	id   int64
	seen int // of the outbox's rows
}

func newDrive(t *testing.T, letters int) *drive {
	r := newStoreRig(t)
	r.work.progress = func(string) Progress { return Progress{} }
	d := &drive{instance: r.instance(), r: r}
	d.plant(r.orders(letters)...)
	d.id, d.run = post[job](d.instance, http.StatusAccepted, "/replay", `{"all":true}`).ID, d.newReplayer()
	return d
}

func (d *drive) job() job { return get[job](d.instance, fmt.Sprint("/jobs/", d.id)) }

// settle takes steps until the job sends no more, as if nothing had moved for a while before the last.
func (d *drive) settle() job {
	for before := int64(-1); ; {
		j, err := findJob(d.db.DB, d.id)
		require.NoError(d.t, err)
		if j.State != jobRunning {
			return d.job()
		}
		d.run.movedAt = time.Time{}
		_, err = d.run.step(d.t.Context(), j)
		require.NoError(d.t, err)
		if j.Done == before {
			return d.job()
		}
		before = j.Done
	}
}

// fresh gives the replays that were sent since the last call.
func (d *drive) fresh() []string {
	sent := d.r.queued()[d.seen:]
	d.seen += len(sent)
	return sent
}

// answer gives these orders a progress, and leaves the others as they were.
func (d *drive) answer(p Progress, orders ...string) {
	others := d.r.work.progress
	d.r.work.progress = func(id string) Progress {
		if slices.Contains(orders, id) {
			return p
		}
		return others(id)
	}
}

// comeBack stores a letter for each order's latest replay, with the headers that the replay had.
func (d *drive) comeBack(cause string, orders ...string) {
	var records []*kgo.Record
	for _, id := range orders {
		var l letter
		require.NoError(d.t, d.db.Where("order_id = ? AND cause <> ?", id, CauseDeferred).Order("id DESC").Take(&l).Error)
		record := d.r.dead(cause, order(id))
		record.Offset, record.Headers = rand.Int64(), withTurn(withReplayOf(retrytopic.ReplayHeaders(record.Headers), l), d.id, 0)
		records = append(records, record)
	}
	d.plant(records...)
}

func fates(j job) []int64 { return []int64{j.Waiting, j.Paid, j.Declined, j.HandedOver, j.CameBack} }

func TestAJobSendsFewLettersToABrokenProvider(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		meet        func(d *drive, sent []string)
		state, note string
	}{
		"they come back": {func(d *drive, sent []string) { d.comeBack("timeout", sent...) }, jobStopped, "20 of 20 replays came back"},
		"they fail":      {func(d *drive, sent []string) { d.answer(Progress{Outcome: Failed}, sent...) }, jobStopped, "20 ended in a failed order"},
		"they wait for a retry": {
			func(d *drive, sent []string) { d.answer(Progress{Retried: true}, sent...) }, jobRunning, "20 of its replays failed at their first attempt"},
		"they get no answer": {
			func(d *drive, sent []string) { d.answer(Progress{UnansweredAt: time.Now().Add(time.Second)}, sent[0]) }, jobRunning, "does not answer"},
		"they are deferred": {func(d *drive, sent []string) { d.comeBack(CauseDeferred, sent...) }, jobRunning, "their turn"},
		"they are lost":     {func(d *drive, _ []string) { d.overdueAfter = -time.Second }, jobRunning, "20 of its replays should have ended"},
		"they are lost in an outage": {func(d *drive, sent []string) {
			d.answer(Progress{UnansweredAt: time.Now().Add(time.Second)}, sent[0])
			d.overdueAfter = -time.Second
		}, jobRunning, "may be lost"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newDrive(t, 60)
			d.settle()
			c.meet(d, d.fresh())
			d.run = d.newReplayer() // as after a crash
			j := d.settle()
			assert.Equal(t, c.state, j.State)
			assert.Contains(t, j.Note, c.note)
			assert.Len(t, d.r.queued(), 20)
		})
	}
}

func TestAJobSendsNothingWhileChargingIsPaused(t *testing.T) {
	t.Parallel()
	d := newDrive(t, 1)
	d.r.work.paused.Store(true)
	assert.Contains(t, d.settle().Note, "paused")
	require.Empty(t, d.fresh())
	d.r.work.paused.Store(false)
	assert.NotContains(t, d.settle().Note, "paused")
	require.Len(t, d.fresh(), 1)
}

func TestAJobStopsSoonWhenTheProviderBreaksAgain(t *testing.T) {
	t.Parallel()
	d := newDrive(t, 330)
	for range 2 {
		d.settle()
		d.answer(Progress{Outcome: Succeeded}, d.fresh()...)
	}
	for d.settle().State == jobRunning {
		d.comeBack("timeout", d.fresh()...)
	}
	j := d.job()
	assert.Equal(t, jobStopped, j.State)
	assert.Equal(t, []int64{0, 100, 0, 0, maxCredit}, fates(j))
}

func TestLettersThatAlwaysComeBackDoNotStopAJobThoughTheyAreTheOldest(t *testing.T) {
	t.Parallel()
	d := newDrive(t, 120)
	hopeless := keysOf(d.r.orders(30))
	for len(d.r.queued()) < 120 {
		require.Equal(t, jobRunning, d.settle().State)
		sent := d.fresh()
		require.NotEmpty(t, sent, "the job waits for those that will come back")
		d.answer(Progress{Outcome: Succeeded}, sent...)
		d.answer(Progress{Retried: true}, hopeless...)
	}
	require.Equal(t, jobRunning, d.settle().State)
	d.comeBack("timeout", hopeless...)
	j := d.settle()
	assert.Equal(t, []any{jobDone, "30 of 120 replays came back as dead letters."}, []any{j.State, j.Note})
}

// rounds plays a job's credit alone. In each round, the job sends all it may, and then all of that ends.
func rounds(letters int64, retried bool, succeeds func() bool) (j job, count int) {
	for j = (job{Total: letters, Credit: firstCredit}); j.room(underWay{}) > 0; count++ {
		for size := j.room(underWay{}); size > 0; size = j.room(underWay{}) {
			j.Done, j.Waiting, j.Credit = j.Done+int64(size), j.Waiting+int64(size), j.Credit-int64(size)
		}
		for ; j.Waiting > 0; j.Waiting-- {
			if succeeds() {
				j.Credit = creditAfter(j.Credit, retried)
			}
		}
	}
	return j, count
}

func TestCreditAtFullSize(t *testing.T) {
	t.Parallel()
	dice := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		j, _ := rounds(10_000, false, func() bool { return dice.IntN(100) < 55 })
		require.Equal(t, j.Total, j.Done, "a large minority fails")
	}
	turn := 0
	j, _ := rounds(10_000, false, func() bool { turn++; return turn%10 == 0 })
	assert.LessOrEqual(t, j.Done, int64(50), "one in ten succeeds")
	_, count := rounds(10_000, true, func() bool { return true })
	assert.LessOrEqual(t, count, 13, "all succeed, but only after the retry delays")

	rich := job{Total: 10_000, Credit: maxLateCredit}
	assert.Zero(t, rich.room(underWay{queued: maxQueued}))
	rich.Waiting = maxWaiting
	assert.Zero(t, rich.room(underWay{}))
}

func TestCountsStayTrueAfterAJobWasCancelled(t *testing.T) {
	t.Parallel()
	d := newDrive(t, 6)
	d.settle()
	assert.Equal(t, []int64{6, 0, 0, 0, 0}, fates(post[job](d.instance, http.StatusOK, "/jobs/1/cancel", "")))

	d.answer(Progress{Outcome: Succeeded}, "o1", "o4") // o4 by a later replay
	d.answer(Progress{Outcome: Failed}, "o2")
	d.answer(Progress{HandedOver: true}, "o3")
	d.comeBack("timeout", "o4", "o4")
	d.answer(Progress{Held: true}, "o5")
	d.plant(again(d.r.dead("timeout", order("o5")), 1)) // without the replay's headers, as after `payonce recover`
	require.NoError(t, d.db.Exec("DELETE FROM dead_letters WHERE order_id = 'o6'").Error)
	background(t, d.followEndedJobs)
	background(t, d.r.instance().followEndedJobs)
	j := d.awaitJob(d.id, func(j job) bool { return j.Waiting < 6 })
	assert.Equal(t, []int64{1, 1, 1, 1, 2}, fates(j))
	assert.Equal(t, jobCancelled, j.State)
	assert.Len(t, get[page](d.instance, "?from_job=1").Items, 2)
}

func TestALetterThatCameBackCanBeFollowed(t *testing.T) {
	t.Parallel()
	d := newDrive(t, 2)
	in := d.instance
	d.settle()
	d.comeBack(CauseDeferred, "o1")
	require.Empty(t, get[page](in, "?from_job=1").Items)
	require.NoError(t, d.resendOrSplit(t.Context(), []int64{3}))
	d.comeBack("timeout", "o1", "o2")
	d.plant(d.r.dead("timeout", order("other")))
	assert.Equal(t, jobStopped, d.settle().State, "all were sent, but it is not done")

	assert.Subset(t, get[map[string]any](in, "/4"), map[string]any{"replay_of": "1", "from_job": "1"})
	assert.Equal(t, "4", get[map[string]any](in, "/1")["came_back_as"])
	assert.Len(t, get[page](in, "?job=1&state=all").Items, 2)
	assert.Equal(t, int64(2), get[backlogSummary](in, "/summary?from_job=1").Count)

	post[letter](in, http.StatusOK, "/4/replay", "")
	d.id = 0
	d.comeBack("timeout", "o1")
	assert.Equal(t, int64(7), get[detail](in, "/4").CameBackAs)
	single := get[detail](in, "/7")
	assert.Equal(t, []int64{4, 0}, []int64{single.ReplayOf, single.FromJob})

	background(t, in.runJobs)
	post[job](in, http.StatusOK, "/discard", `{"all":true,"dry_run":true}`)
	in.finish("/discard", `{"from_job":"1"}`)
	assert.Equal(t, []string{"o1", "other"}, in.openOrders())
	var forTheLastRelease int64
	post[job](in, http.StatusAccepted, "/replay", `{"all":true}`)
	require.NoError(t, d.db.Model(&job{}).Where("state = 'running'").Count(&forTheLastRelease).Error)
	assert.Zero(t, forTheLastRelease)
}

func TestABulkReplayLeavesOutWhatWouldComeStraightBack(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	in := r.instance()
	junk := &kgo.Record{Key: []byte("paid-order"), Headers: r.dead(CauseUndecodable, Summary{}).Headers}
	ours := order("restored")
	ours.Pending = true
	conflict := r.dead(CauseConflict, ours)
	in.plant(r.dead("timeout", order("good")), junk, r.dead(CauseUndecodable, ours), conflict, r.dead(CauseChargedElsewhere, order("strange")))

	assert.Equal(t, int64(3), post[job](in, http.StatusOK, "/discard", `{"all":true,"dry_run":true}`).NoOrder)
	for id, want := range map[string]string{"/2": "touches_no_order", "/3": "fails_order", "/4": "touches_no_order"} {
		assert.Equal(t, want, get[detail](in, id).OnDiscard, id)
	}
	plan := post[job](in, http.StatusOK, "/replay", `{"all":true,"dry_run":true}`)
	assert.Equal(t, []int64{1, 4}, []int64{plan.Total, plan.Undecodable})
	background(t, in.runJobs)
	j := in.finish("/replay", `{"all":true}`)
	assert.Equal(t, []any{jobDone, int64(4), []string{"good"}}, []any{j.State, j.Undecodable, r.queued()})
	assert.Empty(t, get[detail](in, "/1").OnDiscard)

	j = post[job](in, http.StatusAccepted, "/replay", `{"cause":"undecodable"}`)
	j = in.awaitJob(j.ID, func(j job) bool { return j.Paid > 0 })
	assert.Equal(t, []int64{1, 1, 0, 0, 0}, fates(j), "the junk is not paid by the order whose id it bears")
}

func TestARefusedRecordCountsAsPaidOnlyIfItIsNowThatOrder(t *testing.T) {
	t.Parallel()
	for _, cause := range []string{CauseUndecodable, CauseInvalid} {
		r := newStoreRig(t)
		r.work.lookUp = func(_ context.Context, id string) (Outcome, error) {
			return map[string]Outcome{"mended": Succeeded, "impostor": Unrelated}[id], nil
		}
		d := &drive{instance: r.instance(), r: r}
		d.plant(r.dead(cause, order("mended")), r.dead(cause, order("impostor"))) // the ledger has both ids as paid
		d.id, d.run = post[job](d.instance, http.StatusAccepted, "/replay", fmt.Sprintf(`{"cause":%q}`, cause)).ID, d.newReplayer()
		assert.Equal(t, []int64{1, 1, 0, 0, 0}, fates(d.settle()), cause)
	}
}

func TestJobsArePagedWithTheRunningOnesFirst(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	in := r.instance()
	in.plant(r.orders(1)...)
	for i, cause := range []string{"timeout", "none", "timeout", "none", "none"} {
		post[job](in, http.StatusAccepted, "/replay", fmt.Sprintf(`{"cause":%q,"reason":"%d"}`, cause, i))
	}
	var ids []int64
	for next := new(""); next != nil; {
		p := get[jobPage](in, "/jobs?limit=1&after="+*next)
		ids, next = append(ids, p.Items[0].ID), p.Next
	}
	assert.Equal(t, []int64{3, 1, 5, 4, 2}, ids)
	assert.Equal(t, "after", call[httpserve.Problem](in, http.StatusBadRequest, http.MethodGet, "/jobs?after=x", "").Field)
}
