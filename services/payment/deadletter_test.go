package payment

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/retrytopic"
)

func TestProgressTellsWhereAReplayStands(t *testing.T) {
	t.Parallel()
	r := newRig(t, withFullProvider)
	for id, card := range map[string]string{"paid": cardGood, "failed": cardDeclined, "slow": cardSlow, "retried": cardBroken} {
		record := r.record(t, event(id, card))
		record.Topic, record.Headers = r.deps.Kafka.Name(kafka.RetryTopic(0)), retrytopic.ReplayHeaders(nil)
		r.try(t.Context(), record)
	}
	r.exhaust(t, "held")
	r.exhaust(t, "untried")
	require.NoError(t, r.Release(r.deps.DB.DB, []string{"untried"}))

	progress, err := r.Progress(t.Context(), []string{"paid", "failed", "slow", "retried", "held", "untried", "unknown"})
	require.NoError(t, err)
	require.Equal(t, map[string]deadletter.Progress{
		"paid":    {Outcome: deadletter.Succeeded},
		"failed":  {Outcome: deadletter.Failed},
		"slow":    {Outcome: deadletter.Unsettled, HandedOver: true},
		"retried": {Outcome: deadletter.Unsettled, Retried: true},
		"held":    {Outcome: deadletter.Unsettled, Held: true},
		"untried": {Outcome: deadletter.Unsettled},
	}, progress)

	require.False(t, r.Paused())
	r.pause(t)
	require.True(t, r.Paused())
}

func TestDescribeForetellsWhetherADiscardFailsAnOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t, withFullProvider)
	withLostSchema := func(record *kgo.Record) *kgo.Record {
		record.Value[1] = 0x7f
		return record
	}
	other := r.paid(t, "taken")
	other.Amount++
	for name, c := range map[string]struct {
		record *kgo.Record
		fails  bool
	}{
		"a held order":        {r.exhaust(t, "held"), true},
		"our own event":       {withLostSchema(r.record(t, event("ours", cardGood))), true},
		"a paid order's copy": {withLostSchema(r.record(t, r.paid(t, "paid"))), false},
		"another order's id":  {withLostSchema(r.record(t, other)), false},
		"junk":                {&kgo.Record{Key: []byte("held"), Value: []byte("?")}, false},
	} {
		about, err := r.Describe(t.Context(), c.record)
		require.NoError(t, err, name)
		outcome, err := r.Cancel(t.Context(), c.record)
		require.NoError(t, err, name)
		require.Equal(t, []bool{c.fails, c.fails}, []bool{about.Pending, outcome == deadletter.Failed}, name)
	}
}
