package payment

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/activity"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/services/payment/internal/resilience"
)

func (r *rig) charging(t *testing.T) (state charging) {
	require.Equal(t, http.StatusOK, r.request(t, http.MethodGet, "/v1/charging", "", &state))
	return state
}

// activity is the log, newest first, without its ids and times.
func (r *rig) activity(t *testing.T) []activity.Entry {
	var page activity.Page
	require.Equal(t, http.StatusOK, r.request(t, http.MethodGet, "/v1/activity/payments", "", &page))
	for i := range page.Items {
		require.NotZero(t, page.Items[i].At)
		page.Items[i].ID, page.Items[i].At = 0, 0
	}
	return page.Items
}

func TestAPauseIsNeitherReplacedNorLiftedUnseen(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	instances := []*rig{r, start(t, r.deps), start(t, r.deps)}
	body := func(paused bool, by, version string) string {
		return fmt.Sprintf(`{"paused":%t,"by":%q,"reason":"wrong prices","if_version":%q}`, paused, by, version)
	}
	seen := r.charging(t).Version
	statuses := make([]int, len(instances))
	var all sync.WaitGroup
	for i, instance := range instances {
		all.Go(func() {
			statuses[i] = instance.request(t, http.MethodPut, "/v1/charging", body(true, fmt.Sprint("op", i), seen), nil)
		})
	}
	all.Wait()
	require.ElementsMatch(t, []int{http.StatusOK, http.StatusConflict, http.StatusConflict}, statuses)

	paused := r.charging(t)
	var problem httpserve.Problem
	require.Equal(t, http.StatusConflict, r.request(t, http.MethodPut, "/v1/charging", body(false, "late", seen), &problem))
	require.Regexp(t, paused.By+` paused charging at .* \(wrong prices\)`, problem.Detail)
	require.Equal(t, paused, instances[1].charging(t))

	t.Log("A restore loses the pause. It is put back once, under the same id, and that is a new version too.")
	require.NoError(t, r.deps.DB.Exec(`DELETE FROM payment_pauses`).Error)
	require.NoError(t, r.deps.DB.Exec(`DELETE FROM payment_activity`).Error)
	for _, instance := range instances[:2] {
		all.Go(func() { instance.charging(t) })
	}
	all.Wait()
	require.Equal(t, http.StatusConflict, r.request(t, http.MethodPut, "/v1/charging", body(false, "late", paused.Version), nil))
	require.Equal(t, http.StatusOK, r.request(t, http.MethodPut, "/v1/charging", body(false, "lead", r.charging(t).Version), nil))
	require.False(t, instances[1].charging(t).Paused)
	require.Equal(t, []activity.Entry{
		{Action: "resume", By: "lead", Reason: "wrong prices"}, {Action: "pause", By: paused.By, Reason: "wrong prices"},
	}, r.activity(t))
}

func TestAnIdleInstanceTellsOfTheOutageThatAnotherSees(t *testing.T) {
	t.Parallel()
	busy := newRig(t)
	idle := start(t, busy.deps)
	ago := 5 * time.Second
	busy.setGuard(resilience.Config{Now: func() time.Time { return time.Now().Add(-ago) }})
	busy.failOn(resilience.Confirm, errNoAnswer)
	for _, id := range []string{"a", "b"} {
		require.Equal(t, "wait provider_error", busy.try(t.Context(), busy.record(t, event(id, cardGood))))
	}
	ago = 0
	require.NoError(t, busy.shared().Sync(t.Context()))
	require.NoError(t, idle.shared().Sync(t.Context()))
	health := idle.charging(t).Provider
	require.Equal(t, resilience.ProviderHealth{State: resilience.ProviderFailing, Since: health.Since, Error: "no answer"}, health)

	busy.fake.around = nil
	idle.paid(t, "c")
	require.NoError(t, idle.shared().Sync(t.Context()))
	health = busy.charging(t).Provider
	require.Equal(t, resilience.ProviderHealth{State: resilience.ProviderAnswering, Since: health.Since}, health)
}
