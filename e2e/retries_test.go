package e2e

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
)

// A failed payment goes to retry-0, retry-1 and the dead-letter queue, never early and never twice.

func TestEachRetryConsumerRunsAlone(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t)
	p.Exec("payment")
	once, twice, broken := rig.Foreign(check.FlakyOnce), rig.Foreign(check.FlakyTwice), rig.Foreign(check.Broken)
	p.Write(0, once, twice, broken)
	p.AwaitConsumed(rig.Orders)

	retry0 := p.Exec("retry", "--consumers=retry-0")
	p.AwaitConsumed(rig.Retry0)
	retry0.Stop()
	p.RequirePaidOnce(once)
	require.Len(t, p.Read(rig.Retry1), 2)
	require.Empty(t, p.Committed(rig.Retry1))

	retry1 := p.Exec("retry", "--consumers=retry-1")
	p.AwaitConsumed(rig.Retry1)
	retry1.Stop()
	p.RequirePaidOnce(twice)
	require.Len(t, p.Read(rig.DLQ), 1)
	require.Empty(t, p.Committed(rig.DLQ))

	p.Retry = p.Exec("retry", "--consumers=dlq")
	letter := p.AwaitLetter(broken)
	require.Equal(t, 3, letter.Attempts)
	p.Discard(letter)
	p.RequireFailedUncharged(broken)
}

// Package retrytopic takes a record round 300 times. Its history is full after five.
func TestARecordThatGoesRoundAndRoundKeepsItsSizeAndItsCount(t *testing.T) {
	t.Parallel()
	const replays = 12
	p := rig.Start(t, "PAYONCE_RETRY_DELAYS=1ms,1ms", "PAYONCE_COMMIT_INTERVAL=1ms")
	o := p.Place(check.Broken)
	for range replays {
		p.Replay(p.AwaitLetter(o))
	}
	last := p.AwaitLetter(o)
	require.Equal(t, replays, last.Replays)
	require.Equal(t, 3+2*replays, last.Attempts)
	require.Len(t, p.Provider.Calls(rig.Confirm, o), last.Attempts)

	records, original := p.Read(rig.DLQ), p.AwaitRecord(o, rig.Orders)
	require.Len(t, records, replays+1)
	for round, record := range records {
		require.Equal(t, original.Value, record.Value)
		require.Equal(t, strconv.Itoa(round), record.Headers["payonce-replays"])
	}
	require.InDelta(t, records[5].Size, records[replays].Size, 1, "only the counter gains a digit")

	p.Provider.SetFaults(`{"healed": true}`)
	p.Replay(last)
	p.RequirePaidOnce(o)
}

func TestARetryWhosePartitionMovesAwayAndBackIsNeverEarly(t *testing.T) {
	t.Parallel()
	const delay, tolerance = 5 * time.Second, 20 * time.Second
	p := rig.Prepare(t, "PAYONCE_RETRY_DELAYS=5s,1h", "PAYONCE_SESSION_TIMEOUT=3s")
	p.Exec("payment", "--session-timeout=1m") // a first attempt that it repeated would look like an early retry
	p.Exec("retry", "--consumers=retry-0")
	p.AwaitMembers(rig.Retry0, 1)

	orders := foreignOrders(20, check.FlakyOnce) // enough keys for both partitions
	p.Write(0, orders...)
	p.AwaitConsumed(rig.Orders)

	visitor := p.Exec("retry", "--consumers=retry-0")
	p.AwaitMembers(rig.Retry0, 2)
	visitor.Stop()
	back := time.Now()

	p.RequirePaidOnce(orders...)
	for _, o := range orders {
		confirms := p.Provider.Calls(rig.Confirm, o)
		require.GreaterOrEqual(t, confirms[1].Sub(confirms[0]), delay)
		require.Less(t, confirms[1].Sub(back), delay+tolerance)
	}
}

func TestAWrongDueTimeIsBoundedByTheTopicsDelay(t *testing.T) {
	t.Parallel()
	for name, due := range map[string]string{"malformed": "next Tuesday", "years ahead": "2999-01-01T00:00:00Z"} {
		t.Run(name, func(t *testing.T) {
			p := rig.Shared(t)
			o := rig.Foreign(check.Healthy)
			record := p.Records(0, o)[0]
			record.Topic = p.Kafka.Name(rig.Retry0)
			record.Headers = []kgo.RecordHeader{{Key: "payonce-due-at", Value: []byte(due)}}
			p.Produce(record)

			p.RequirePaidOnce(o)
			require.GreaterOrEqual(t, p.Provider.Calls(rig.Create, o)[0].Sub(record.Timestamp), 50*time.Millisecond)
		})
	}
}
