package rig

import (
	"crypto/rand"
	"net/http"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/testenv"
)

// Job is a bulk replay as the API shows it.
type Job struct {
	ID, State, Note     string
	Done, Waiting, Paid int
	CameBack            int `json:"came_back"`
}

// Ended reports whether the job no longer runs.
func (j Job) Ended() bool { return j.State != "running" }

// ReplayAll starts a bulk replay of every open letter, with the default settings.
func (p *Pipeline) ReplayAll() Job {
	p.t.Helper()
	answer := Call(p.t, http.MethodPost, p.Retry.URL()+"/v1/dead-letters/replay", `{"all":true}`, "Idempotency-Key: "+rand.Text())
	require.Equal(p.t, http.StatusAccepted, answer.Status, answer.Body)
	return Decode[Job](p.t, answer)
}

// Job reads a job again.
func (p *Pipeline) Job(j Job) Job {
	p.t.Helper()
	return Get[Job](p.t, p.Retry.URL()+"/v1/dead-letters/jobs/"+j.ID)
}

// AwaitJob returns the job once it meets a condition.
func (p *Pipeline) AwaitJob(j Job, until func(Job) bool) Job {
	p.t.Helper()
	testenv.Eventually(p.t, "the progress of job "+j.ID, func() bool {
		j = p.Job(j)
		return until(j)
	})
	return j
}
