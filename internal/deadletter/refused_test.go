package deadletter

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// refuse adds a shop's own rule to a table.
func (r *rig) refuse(table, event, when string) (drop func()) {
	name := "rule_" + table
	add := fmt.Sprintf(`CREATE TRIGGER %s BEFORE %s ON %s WHEN NEW.%s BEGIN SELECT RAISE(ABORT, 'rule_'); END`, name, event, table, when)
	undo := "DROP TRIGGER " + name
	if r.db.Name() == "postgres" {
		add = fmt.Sprintf(`ALTER TABLE %s ADD CONSTRAINT %s CHECK (NOT (%s)) NOT VALID`, table, name, when)
		undo = fmt.Sprintf(`ALTER TABLE %s DROP CONSTRAINT %s`, table, name)
	}
	require.NoError(r.t, r.db.Exec(add).Error)
	return func() { require.NoError(r.t, r.db.Exec(undo).Error) }
}

func TestARowThatSQLRefusesHoldsUpNoOtherLetter(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	in := r.instance()
	allowHold, allowLetter := r.refuse("holds", "INSERT", "id = 'o2'"), r.refuse("dead_letters", "INSERT", "order_id = 'o3'")
	in.plant(r.orders(4)...)
	in.awaitOpen(3)
	require.ElementsMatch(t, []string{"o1", "o4"}, r.held())
	require.Contains(t, in.scrape(), "payonce_dead_letters_refused_total 1")
	require.NoError(t, in.restoreOrphans(t.Context()))

	allowHold()
	allowLetter()
	require.NoError(t, in.restoreOrphans(t.Context()))
	newest := in.awaitOpen(4)[0]
	require.Equal(t, "o3", newest.OrderID)

	r.refuse("holds", "UPDATE", "id = 'o3'")
	require.Contains(t, in.request(http.MethodPost, fmt.Sprintf("/v1/dead-letters/%d/replay", newest.ID), "").Body.String(), "rule_")
	j := post[job](in, http.StatusAccepted, "/replay", `{"all":true}`)
	background(t, in.runJobs)
	j = in.awaitJob(j.ID, ended)
	require.Equal(t, []int64{3, 1}, []int64{j.Done, j.Failed})
	require.ElementsMatch(t, []string{"o1", "o2", "o4"}, r.queued())
}

func TestADeferredReplayIsSentAgainAndSlowsTheJobs(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	in := r.instance()
	in.plant(r.dead("timeout", order("failed")))
	for i := range 3 {
		in.plant(r.dead(CauseDeferred, order(fmt.Sprint("o", i))))
	}
	require.Equal(t, []string{"failed"}, r.held())
	require.NoError(t, r.work.Hold(r.db.DB, []string{"o0"}), "as another copy of it runs out of attempts")

	seen, err := in.resendDeferredOnce(t.Context(), 0)
	require.NoError(t, err)
	require.Zero(t, in.pace.take(10))
	for seconds := 0; len(r.queued()) < 3; seconds++ {
		require.Less(t, seconds, 10)
		seen, err = in.resendDeferredOnce(t.Context(), seen)
		require.NoError(t, err)
	}
	require.ElementsMatch(t, []string{"o0", "o1", "o2"}, r.queued())
	require.ElementsMatch(t, []string{"failed", "o0"}, r.held())
	in.awaitOpen(1)

	for range 60 {
		in.pace.tick(false)
	}
	require.Equal(t, 2*maxRate, in.pace.take(2*maxRate))
}

func TestADeferredReplayThatSQLRefusesHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	in := r.instance()
	for i := range 3 {
		in.plant(r.dead(CauseDeferred, order(fmt.Sprint("o", i))))
	}
	r.refuse("dead_letters", "UPDATE", "order_id = 'o0'")
	r.refuse("dead_letter_actions", "INSERT", "letter_id = 2")

	_, err := in.resendDeferredOnce(t.Context(), 3)
	require.NoError(t, err)
	require.Equal(t, []string{"o2"}, r.queued())
	require.Equal(t, "row_refused", in.awaitOpen(2)[0].Cause)
}

func TestADeferredReplayWhoseBytesWereDeletedHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	in := r.instance()
	in.plant(r.dead(CauseDeferred, order("o0")))
	require.NoError(t, r.db.Exec("DELETE FROM dead_letter_records").Error)
	in.plant(r.dead(CauseDeferred, order("o1")))

	_, err := in.resendDeferredOnce(t.Context(), 2)
	require.NoError(t, err)
	require.Equal(t, []string{"o1"}, r.queued())
}

// The local clock cannot be set, so the instance is told a wrong time until it asks the database.
func TestAnInstanceThatWasAheadLeavesAClaimAlone(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	right, ahead := r.instance(), r.instance()
	right.plant(r.orders(1)...)
	_, _, err := right.claim(t.Context(), 1, action{Action: actionDiscard})
	require.NoError(t, err)

	now := time.Now()
	ahead.clock.Observe(now.Add(time.Hour).UnixMilli(), now, now)
	var free int64
	require.NoError(t, unclaimed(r.db.DB, ahead.now()).Count(&free).Error)
	require.EqualValues(t, 1, free)
	require.NoError(t, ahead.clock.Sync(t.Context(), r.db))
	post[map[string]any](ahead, http.StatusConflict, "/1/replay", "")
}
