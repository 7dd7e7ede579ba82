package deadletter

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
)

const victimVariable = "DEADLETTER_TEST_VICTIM"

type victimSettings struct {
	DatabaseURL string
	Kafka       kafka.Config
}

// The test runs itself a second time, as the process to kill.
func TestAKilledBulkReplayResumesAndSendsEachLetterOnce(t *testing.T) {
	if settings := os.Getenv(victimVariable); settings != "" {
		runVictim(t, settings)
		return
	}
	t.Parallel()
	r := newRig(t, 3)
	if !testenv.RealKafka() { // which allows no less than 6 s
		r.kafka.SessionTimeout = 2 * time.Second
	}
	in := r.instance()
	records := r.orders(300)
	in.plant(records...)

	settings, err := json.Marshal(victimSettings{r.databaseURL, r.kafka})
	require.NoError(t, err)
	victim := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), victimVariable+"="+string(settings))
	_, err = victim.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, victim.Start())
	testenv.Produce(t, r.kafka, r.dead("other", order("before")))
	in.awaitOpen(len(records) + 1)

	j := post[job](in, http.StatusAccepted, "/replay", `{"cause":"timeout","rate":200}`)
	in.awaitJob(j.ID, func(j job) bool { return j.Done >= j.Total/3 })
	require.NoError(t, victim.Process.Kill())
	require.Error(t, victim.Wait())
	t.Log("killed after", in.awaitJob(j.ID, func(job) bool { return true }).Done, "of", j.Total)

	in.start()
	j = in.awaitJob(j.ID, ended)
	assert.Equal(t, []any{jobDone, int64(len(records))}, []any{j.State, j.Done})
	testenv.Eventually(t, "an empty outbox", func() bool { return len(r.queued()) == 0 })
	sent := keysOf(testenv.ReadAll(t, r.kafka, r.kafka.Name(kafka.RetryTopic(0))))
	assert.ElementsMatch(t, keysOf(records), sent)

	// The killed member's partitions flow again.
	testenv.Produce(t, r.kafka, r.dead("other", order("after")))
	in.awaitOpen(2)
}

func runVictim(t *testing.T, encoded string) {
	var settings victimSettings
	require.NoError(t, json.Unmarshal([]byte(encoded), &settings))
	db, err := database.Open(context.Background(), database.Config{URL: settings.DatabaseURL})
	require.NoError(t, err)
	r := &rig{t: t, cfg: testenv.Defaults[Config](t), work: &testWork{}, db: db, kafka: settings.Kafka}
	r.instance().start()
	_, _ = io.Copy(io.Discard, os.Stdin) // ends with the parent, should that fail to kill it
}
