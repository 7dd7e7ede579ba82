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
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/testenv"
)

func (in *instance) finish(action, body string, headers ...string) job {
	in.t.Helper()
	return in.awaitJob(post[job](in, http.StatusAccepted, action, body, headers...).ID, ended)
}

func (in *instance) openOrders() (ids []string) {
	for _, l := range get[page](in, "").Items {
		ids = append(ids, l.OrderID)
	}
	return ids
}

func TestAJobTakesOnlyWhatItsDryRunShowed(t *testing.T) {
	t.Parallel()
	for _, action := range []string{"/replay", "/discard"} {
		r := newStoreRig(t)
		in := r.instance()
		background(t, in.runAsLeader)
		records := r.orders(5)
		in.plant(records[:3]...)

		post[job](in, http.StatusOK, action, `{"cause":"timeout","limit":2,"dry_run":true}`)
		post[letter](in, http.StatusOK, "/1/discard", "")
		in.finish(action, `{"cause":" Timeout","limit":2,"by":"ann"}`)
		require.Equal(t, []string{"o3"}, in.openOrders(), "it does not make up for a letter that somebody else took")

		post[job](in, http.StatusOK, action, `{"all":true,"dry_run":true,"by":"ann"}`)
		in.plant(records[3:]...)
		post[job](in, http.StatusOK, action, `{"all":true,"dry_run":true,"by":"bo"}`)
		j := in.finish(action, `{"all":true,"by":"ann"}`)
		require.Equal(t, []string{"o5", "o4"}, in.openOrders())
		assert.Equal(t, 2.0, get[map[string]any](in, fmt.Sprint("/jobs/", j.ID))["not_shown"])
	}
}

func TestALetterThatMatchesOnlyAfterTheDryRunIsLeftAlone(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	in := r.instance()
	background(t, in.runAsLeader)
	aging := r.dead("timeout", order("aging"))
	aging.Timestamp = time.Now()
	shown := r.dead("timeout", order("shown"))
	shown.Timestamp = time.Now().Add(-2 * time.Hour)
	doubted := r.dead("timeout", notInDoubt("doubted"))
	doubted.Timestamp = shown.Timestamp
	in.plant(aging, doubted, shown)

	plan := post[job](in, http.StatusOK, "/discard", `{"in_doubt":true,"until":"1h","dry_run":true}`)
	require.Equal(t, int64(1), plan.Total)
	require.NoError(t, r.db.Exec("UPDATE dead_letters SET dead_at = ? WHERE id = 1", plan.Filter.Until).Error)
	in.plant(again(r.dead("timeout", order("doubted")), 1))
	testenv.Eventually(t, "a letter to pass the hour", func() bool { return millis.Now().Add(-time.Hour) > plan.Filter.Until })
	j := in.finish("/discard", `{"in_doubt":true,"until":"1h"}`)
	assert.Equal(t, int64(2), j.NotShown)
	assert.Equal(t, []string{"doubted", "aging"}, in.openOrders())
}

func TestAPlanNamesItsDryRunAndStartsOneJob(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	in := r.instance()
	background(t, in.runAsLeader)
	records := r.orders(2)
	in.plant(records[0])
	plan := post[map[string]any](in, http.StatusOK, "/discard", `{"all":true,"dry_run":true}`)["plan"]
	in.plant(records[1])
	post[job](in, http.StatusOK, "/discard", `{"all":true,"dry_run":true}`)

	for path, body := range map[string]string{"/replay": `{"all":true,"plan":%q}`, "/discard": `{"cause":"timeout","plan":%q}`} {
		assert.Equal(t, "plan", post[httpserve.Problem](in, http.StatusUnprocessableEntity, path, fmt.Sprintf(body, plan)).Field)
	}
	first := in.finish("/discard", fmt.Sprintf(`{"all":true,"plan":%q}`, plan))
	assert.Equal(t, first.ID, in.finish("/discard", fmt.Sprintf(`{"all":true,"plan":%q,"reason":"once more"}`, plan)).ID)
	assert.Equal(t, []string{"o2"}, in.openOrders())
}

func TestARequestThatIsSentAgainStartsOneJob(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	instances := []*instance{r.instance(), r.instance()}
	in := instances[0]
	in.plant(r.orders(10)...)
	const body = `{"since":"2h","limit":1,"rate":100,"reason":"issuer is back"}`
	var racing sync.WaitGroup
	for i := range 4 {
		racing.Go(func() {
			assert.Equal(t, http.StatusAccepted, instances[i%2].request(http.MethodPost, "/v1/dead-letters/replay", body).Code)
		})
	}
	racing.Wait()
	require.Len(t, get[struct{ Items []job }](in, "/jobs").Items, 1)
	background(t, in.runAsLeader)
	in.awaitJob(1, ended)
	assert.Subset(t, post[map[string]any](in, http.StatusAccepted, "/replay", body), map[string]any{"id": "1", "repeated": true})

	// Each of these says that the caller means another job.
	post[job](in, http.StatusOK, "/jobs/1/acknowledge", "")
	assert.Equal(t, int64(2), in.finish("/replay", body).ID)
	post[job](in, http.StatusOK, "/replay", `{"since":"2h","dry_run":true}`)
	assert.Equal(t, int64(3), in.finish("/replay", body).ID)
	assert.Equal(t, int64(3), in.finish("/replay", body).ID)
	assert.Equal(t, int64(4), in.finish("/replay", body, "Idempotency-Key", "k").ID)
	require.NoError(t, r.db.Exec("UPDATE dead_letter_jobs SET ended_at = ended_at - ?", time.Hour.Milliseconds()).Error)
	assert.Equal(t, int64(5), in.finish("/replay", body).ID)

	assert.Equal(t, int64(4), in.finish("/replay", body, "Idempotency-Key", "k").ID)
	post[httpserve.Problem](in, http.StatusUnprocessableEntity, "/discard", body, "Idempotency-Key", "k")
	assert.Len(t, r.queued(), 5)
}

func TestADryRunStillBindsAfterAJobThatLeftSomeOfItsLetters(t *testing.T) {
	t.Parallel()
	for name, firstJob := range map[string]func(*rig, *instance){
		"a few first": func(_ *rig, in *instance) {
			background(in.t, in.runAsLeader)
			in.finish("/discard", `{"all":true,"limit":1}`)
		},
		"cancelled": func(_ *rig, in *instance) {
			post[job](in, http.StatusAccepted, "/discard", `{"all":true,"rate":1}`)
			post[job](in, http.StatusOK, "/jobs/1/cancel", "")
			background(in.t, in.runAsLeader)
		},
		"the provider is away": func(r *rig, in *instance) {
			r.work.cancel = func(_ context.Context, id string) (Outcome, error) {
				if r.work.count("cancel "+id) == 1 && id == "o1" {
					return Unsettled, errUnavailable
				}
				return Failed, nil
			}
			background(in.t, in.runAsLeader)
			in.finish("/discard", `{"all":true,"reason":"first try"}`)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newStoreRig(t)
			in := r.instance()
			records := r.orders(3)
			in.plant(records[:2]...)
			post[job](in, http.StatusOK, "/discard", `{"all":true,"dry_run":true}`)
			in.plant(records[2])

			firstJob(r, in)
			in.finish("/discard", `{"all":true}`)
			require.Equal(t, []string{"o3"}, in.openOrders())
			in.finish("/discard", `{"all":true,"reason":"nothing that was shown is left"}`)
			assert.Empty(t, in.openOrders())
		})
	}
}

func TestAnotherOperatorsDryRunAddsNoLetterAndNoJob(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	in := r.instance()
	background(t, in.runAsLeader)
	records := r.orders(3)
	in.plant(records[0])
	post[job](in, http.StatusOK, "/discard", `{"all":true,"dry_run":true}`)
	in.plant(records[1:]...)
	post[job](in, http.StatusOK, "/discard", `{"all":true,"dry_run":true,"by":"bo"}`)
	first := in.finish("/discard", `{"all":true,"by":"ann"}`)
	assert.Equal(t, []string{"o3", "o2"}, in.openOrders(), "the nameless dry run from her address is hers")

	post[job](in, http.StatusOK, "/discard", `{"all":true,"dry_run":true,"by":"bo"}`)
	assert.Equal(t, first.ID, in.finish("/discard", `{"all":true,"by":"ann"}`).ID, "she has only sent her request again")
}

func TestAnotherOperatorsOldDryRunDoesNotWidenAFilter(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	in := r.instance()
	background(t, in.runAsLeader)
	records := r.orders(2)
	records[0].Timestamp, records[1].Timestamp = time.Now().Add(-11*time.Hour), time.Now().Add(-time.Hour)
	in.plant(records...)
	post[job](in, http.StatusOK, "/discard", `{"since":"2h","dry_run":true,"by":"bo"}`)
	asTenHoursAgo := dryRun{Filter: filter{Since: millis.Now().Add(-12 * time.Hour)}}
	require.NoError(t, r.db.Where("actor = 'bo'").Updates(&asTenHoursAgo).Error)

	in.finish("/discard", `{"since":"2h","by":"ann"}`)
	assert.Equal(t, []string{"o1"}, in.openOrders())
}
