package rig

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/testenv"
)

// AwaitAlarm waits until the process shows an alarm of that cause, in its metric and in /readyz.
func (p *Process) AwaitAlarm(cause string) {
	p.t.Helper()
	p.AwaitMetric(1, "payonce_state_lost", `cause="`+cause+`"`)
	answer := Call(p.t, http.MethodGet, p.URL()+"/readyz", "")
	require.Equal(p.t, http.StatusServiceUnavailable, answer.Status)
	require.Contains(p.t, answer.Body, "run `payonce recover`")
}

// Changes is what `payonce recover` has printed: order ids, by the kind of change.
type Changes map[string][]string

// RunRecover runs `payonce recover` to its end, and demands that exit status.
func (p *Pipeline) RunRecover(status int, flags ...string) Changes {
	p.t.Helper()
	run := p.Exec(append([]string{"recover", "--json"}, flags...)...)
	require.Equal(p.t, status, run.Wait(), run.Output())
	changes := Changes{}
	for line := range strings.Lines(run.Output()) {
		var change struct {
			Kind    string
			OrderID string `json:"order_id"`
		}
		if json.Unmarshal([]byte(line), &change) == nil {
			changes[change.Kind] = append(changes[change.Kind], change.OrderID)
		}
	}
	return changes
}

// Recover mends the stores and waits for the services to go on. A second run must then find nothing to change.
func (p *Pipeline) Recover(flags ...string) Changes {
	p.t.Helper()
	changes := p.RunRecover(0, flags...)
	require.Empty(p.t, p.RunRecover(0, flags...), "the changes of a second run")
	p.AwaitReady()
	return changes
}

// IDs gives each order's id.
func IDs(orders ...*Order) (ids []string) {
	for _, o := range orders {
		ids = append(ids, o.ID)
	}
	return ids
}

// DeleteTopics deletes the named topics, or all the pipeline's. Kafka deletes the groups' positions in them too.
func (p *Pipeline) DeleteTopics(topics ...string) {
	p.t.Helper()
	p.witness.forget()
	all, err := p.admin.ListTopics(p.t.Context())
	require.NoError(p.t, err)
	doomed := slices.DeleteFunc(all.Names(), func(name string) bool {
		topic, ours := strings.CutPrefix(name, p.Kafka.Prefix)
		return !ours || topics != nil && !slices.Contains(topics, topic)
	})
	deleted, err := p.admin.DeleteTopics(p.t.Context(), doomed...)
	require.NoError(p.t, err)
	require.NoError(p.t, deleted.Error())
	testenv.AwaitConfigs(p.t, p.Kafka) // by then the broker has heard of it
}
