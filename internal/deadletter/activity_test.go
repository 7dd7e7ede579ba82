package deadletter

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/activity"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/testenv"
)

// activity gives the entries as lines, oldest first.
func (in *instance) activity() (lines []string) {
	var p activity.Page
	require.NoError(in.t, json.Unmarshal(in.request(http.MethodGet, activityLog.Path, "").Body.Bytes(), &p))
	for _, e := range slices.Backward(p.Items) {
		lines = append(lines, fmt.Sprintf("%s %s by %s (%s): %s %d%s %d %s", e.Action, e.Target, e.By, e.Reason, e.OrderID, e.Amount, e.Currency, e.Count, e.Outcome))
	}
	return lines
}

func TestTheActivityHasWhatPeopleDidAndNothingElse(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	r.work.resolve = func(string, Resolution) (Outcome, error) { return Unsettled, nil }
	in := r.instance()
	in.plant(append(r.orders(6), r.dead(CauseDeferred, order("deferred")))...)
	const ann = `"by":"ann","reason":"why"}`

	post[letter](in, http.StatusOK, "/1/replay", `{`+ann)
	post[any](in, http.StatusConflict, "/1/discard", `{`+ann)
	post[letter](in, http.StatusOK, "/2/discard", `{`+ann)
	post[letter](in, http.StatusOK, "/3/resolve", `{"outcome":"unrelated",`+ann)
	r.work.resolve = nil
	post[letter](in, http.StatusOK, "/3/resolve", `{"outcome":"paid","provider_ref":"pi_1",`+ann)
	r.work.ended.Store("o4", Succeeded)
	require.NoError(t, in.closeAllEnded(t.Context()))
	require.NoError(t, in.resendOrSplit(t.Context(), []int64{7}))
	post[job](in, http.StatusOK, "/replay", `{"all":true,"dry_run":true}`)
	for range 2 {
		post[job](in, http.StatusAccepted, "/replay", `{"all":true,`+ann)
	}
	post[job](in, http.StatusOK, "/jobs/1/cancel", `{"by":"bo"}`)
	background(t, in.runJobs)
	in.finish("/discard", `{"all":true,`+ann)

	assert.Equal(t, []string{
		"replay 1 by ann (why): o1 100USD 0 ",
		"discard 2 by ann (why): o2 100USD 0 failed",
		"resolve_letter 3 by ann (why): o3 100USD 0 unrelated",
		"resolve_letter 3 by ann (why): o3 100USD 0 paid",
		"bulk_replay 1 by ann (why):  0 2 ",
		"stop_job 1 by bo ():  0 2 ",
		"bulk_discard 2 by ann (why):  0 2 ",
	}, in.activity())
}

func TestTheLastReleasesJobsGetTrueCountsLinksAndActivity(t *testing.T) {
	t.Parallel()
	r := &rig{t: t, cfg: testenv.Defaults[Config](t), work: &testWork{}}
	var err error
	r.db, err = database.Open(t.Context(), database.Config{URL: testenv.DatabaseURL(t), Connections: 4})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, r.db.Close()) })
	released := fstest.MapFS{}
	names, _ := fs.Glob(migrations, "migrations/*/0000[12]_*.sql")
	for _, name := range names {
		data, err := migrations.ReadFile(name)
		require.NoError(t, err)
		released[name] = &fstest.MapFile{Data: data}
	}
	require.NoError(t, r.db.Migrate(t.Context(), migrationOwner, released))

	// Job 1 was cancelled, and has missed that o1 came back. Job 2 is running: it has sent o2, and o3 is next.
	for _, statement := range []string{
		`CREATE TABLE holds (id text PRIMARY KEY, held boolean NOT NULL)`,
		`INSERT INTO dead_letters (fingerprint, order_id, state, replays, from_job, join_key, cause, error, amount, currency, in_doubt,
			unrelated, attempts, kafka_partition, kafka_offset, size, ordered_at, dead_at, from_turn)
		SELECT *, column1, 'timeout', '', 100, 'USD', false, false, 3, 0, 0, 2, 1, 1, 0 FROM (VALUES
			('a', 'o1', 'replayed', 0, 0), ('b', 'o2', 'replayed', 0, 0), ('c', 'o3', 'open', 0, 0), ('d', 'o1', 'replayed', 1, 1)) AS v`,
		`INSERT INTO dead_letter_records SELECT fingerprint, '{"key":"bzM="}' FROM dead_letters`, // o3
		`INSERT INTO dead_letter_actions (letter_id, job_id, acted_at, action, actor, reason, allow_old, result)
		SELECT *, 'replay', 'ann', 'why', true, 'replayed' FROM (VALUES (1, 1, 11), (2, 2, 31), (4, 0, 40)) AS v`,
		`INSERT INTO dead_letter_jobs (state, note, started_at, ended_at, after_id, action, criteria, rate, actor, reason, allow_old,
			total, totals, too_old, done, skipped, failed, paid, came_back, last_id)
		SELECT *, 'replay', '{}', 50, 'ann', 'why', true, 2, '[]', 0, 1, 0, 0, 0, 0, 3
		FROM (VALUES ('cancelled', 'cancelled by bo: wrong: day', 10, 20, 1), ('running', '', 30, 0, 2)) AS v`,
	} {
		require.NoError(t, r.db.Exec(statement).Error)
	}
	require.NoError(t, Migrate(t.Context(), r.db))

	in := r.instance()
	background(t, in.runAsLeader)
	assert.Equal(t, []int64{0, 0, 0, 0, 1}, fates(in.awaitJob(1, func(j job) bool { return j.Waiting == 0 })))
	assert.Equal(t, []int64{0, 2, 0, 0, 0}, fates(in.awaitJob(2, ended)))
	assert.Equal(t, []string{"o3"}, r.queued())
	assert.Equal(t, int64(4), get[detail](in, "/1").CameBackAs)
	assert.Equal(t, []string{
		"bulk_replay 1 by ann (why):  0 2 ", "stop_job 1 by bo (wrong: day):  0 2 ",
		"bulk_replay 2 by ann (why):  0 2 ", "replay 4 by ann (why): o1 100USD 0 ",
	}, in.activity())
}
