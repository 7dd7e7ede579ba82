package txkafka_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/testenv"
	"example.com/payonce/internal/txkafka"
)

func TestANewGroupOnlyWarnsOfWhatWasDeletedBeforeIt(t *testing.T) {
	r := newRig(t, 2)
	writer := testenv.Client(t, r.kafka, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for n := range int32(20) {
		require.NoError(t, writer.ProduceSync(t.Context(), &kgo.Record{Topic: r.in, Partition: n % 2}).FirstErr())
	}
	// One partition is left empty, and the other with three records.
	_, err := r.admin.DeleteRecords(t.Context(), kadm.Offsets{r.in: {
		0: {Topic: r.in, Partition: 0, At: 10},
		1: {Topic: r.in, Partition: 1, At: 7},
	}})
	require.NoError(t, err)

	logFile, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = logFile.Close() })
	m := r.join(hang, func(cfg *txkafka.Config) { cfg.Logger = slog.New(slog.NewTextHandler(logFile, nil)) })
	testenv.Eventually(t, "three in flight", func() bool { return m.metric("payonce_consumer_in_flight") == 3 })
	testenv.Eventually(t, "the lag to be measured", func() bool { return m.metric("payonce_consumer_lag") > 0 })
	require.EqualValues(t, 3, m.metric("payonce_consumer_lag"))
	require.Zero(t, m.metric("payonce_consumer_offset_resets_total"))

	// A group whose positions have expired looks the same, and has lost those records.
	warning := regexp.MustCompile(`offsets.retention.minutes.* partition=1 starting_at=7`)
	testenv.Eventually(t, "a warning", func() bool {
		logged, _ := os.ReadFile(logFile.Name())
		return warning.Match(logged)
	})
}
