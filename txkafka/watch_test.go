package txkafka_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/testenv"
	"example.com/payonce/txkafka"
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

func TestAPositionMovesPastAGapOnlyOnceTheGapIsReported(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ position, deleteTo int64 }{
		"from a position":         {2, 7},
		"from no position":        {-1, 7},
		"in an emptied partition": {-1, 10},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1)
			r.produce(10, nil)
			at := func(offset int64) kadm.Offsets {
				return kadm.Offsets{r.in: {0: {Topic: r.in, At: offset, LeaderEpoch: -1}}}
			}
			if c.position >= 0 {
				require.NoError(t, r.admin.CommitAllOffsets(t.Context(), r.group, at(c.position)))
			}
			_, err := r.admin.DeleteRecords(t.Context(), at(c.deleteTo))
			require.NoError(t, err)

			var tries atomic.Int32
			var working atomic.Bool
			reported := make(chan txkafka.Gap, 100)
			r.join(r.echo, func(cfg *txkafka.Config) {
				cfg.OnGap = func(_ context.Context, gap txkafka.Gap) error {
					if tries.Add(1); !working.Load() {
						return errors.New("not now")
					}
					reported <- gap
					return nil
				}
			})
			testenv.Eventually(t, "the report to fail for longer than a commit takes", func() bool { return tries.Load() >= 6 })
			require.Equal(t, max(c.position, 0), r.committed()[0].At)

			working.Store(true)
			testenv.Eventually(t, "the position to move", func() bool { return r.committed()[0].At == 10 })
			require.Len(t, reported, 1)
			require.Equal(t, txkafka.Gap{Topic: r.in, ResumeAt: c.deleteTo}, <-reported)
		})
	}
}
