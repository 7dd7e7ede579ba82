package txkafka_test

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/txkafka"
)

func TestOnePartitionRunsUpToTheBoundAtOnce(t *testing.T) {
	for name, bound := range map[string]func(*txkafka.Config){
		"records": func(c *txkafka.Config) { c.MaxInFlight = 50 },
		"bytes":   func(c *txkafka.Config) { c.MaxHeldBytes = 50 * (512 + 32) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1)
			r.produce(500, nil)

			var running atomic.Int64
			full := make(chan struct{})
			filled := sync.OnceFunc(func() { close(full) })
			r.join(func(msg *message.Message) ([]*message.Message, error) {
				defer running.Add(-1)
				n := running.Add(1)
				assert.LessOrEqual(t, n, int64(50))
				if n == 50 {
					filled()
				}
				select {
				case <-full:
				case <-msg.Context().Done():
				}
				return r.echo(msg)
			}, bound)
			r.requireEachOnce()
		})
	}
}

func TestAKeyIsHandledOneAtATimeInOrderThroughNacks(t *testing.T) {
	r := newRig(t, 3)
	r.produce(1000, func(n int) string { return strconv.Itoa(n % 20) })

	var busy [20]atomic.Bool
	var failed sync.Map
	r.join(func(msg *message.Message) ([]*message.Message, error) {
		n := number(msg.Payload)
		assert.False(t, busy[n%20].Swap(true), "two records of one key at once")
		defer busy[n%20].Store(false)
		if _, again := failed.LoadOrStore(n, true); !again && n%37 == 0 {
			return nil, errors.New("not this time")
		}
		return r.echo(msg)
	})
	r.requireEachOnce()
}

func TestOutputsOfAFailedDeliveryAreNeverVisible(t *testing.T) {
	r := newRig(t, 1)
	r.produce(1, nil)

	var tries atomic.Int64
	var self atomic.Pointer[member]
	var firstTry context.Context
	self.Store(r.join(func(msg *message.Message) ([]*message.Message, error) {
		testenv.Eventually(t, "the member", func() bool { return self.Load() != nil })
		stray := message.NewMessageWithContext(msg.Context(), "stray", []byte("0"))
		switch tries.Add(1) {
		case 1:
			firstTry = msg.Context()
			assert.NoError(t, self.Load().Publish(r.out, stray))
			return nil, errors.New("failed after staging")
		case 2:
			assert.NoError(t, self.Load().Publish(r.out, stray))
			panic("panicked after staging")
		case 3:
			huge := &kgo.Record{Topic: r.out, Value: make([]byte, kafkaclient.MaxRecordBytes)}
			return []*message.Message{txkafka.NewMessage(huge)}, nil
		}
		stray.SetContext(firstTry)
		assert.ErrorContains(t, self.Load().Publish(r.out, stray), "already")
		return r.echo(msg)
	}))
	r.requireEachOnce()
	require.EqualValues(t, 4, tries.Load())
}

func TestAHungRecordHoldsUpNeitherOthersNorTheirCommit(t *testing.T) {
	const behind = 100_000
	r := newRig(t, 1)
	r.kafka.SessionTimeout = time.Minute // a lost session would repeat deliveries, and they are counted
	r.produce(1+behind, nil)

	first := r.join(func(msg *message.Message) ([]*message.Message, error) {
		if number(msg.Payload) == 0 {
			return hang(msg)
		}
		return r.echo(msg)
	})
	testenv.Eventually(t, "all but one to be acked", func() bool {
		return first.metric("payonce_consumer_deliveries_total", "acked") >= behind
	})
	r.awaitOutputs(behind)
	first.stop()
	require.Zero(t, r.committed()[0].At)
	require.Less(t, len(r.committed()[0].Metadata), 32)

	second := r.join(r.echo)
	r.requireEachOnce()
	require.EqualValues(t, 1, second.metric("payonce_consumer_deliveries_total"), "the next owner repeats only what was unfinished")
}

func TestAHungRecordDoesNotKeepTheRestOfItsFetch(t *testing.T) {
	r := newRig(t, 1)
	records := make([]*kgo.Record, 10)
	for i := range records {
		records[i] = &kgo.Record{Topic: r.in, Value: make([]byte, 100)}
	}
	testenv.Produce(t, r.kafka, records...)

	var neighbour atomic.Pointer[weak.Pointer[byte]]
	r.join(func(msg *message.Message) ([]*message.Message, error) {
		if txkafka.RecordOf(msg).Offset != 1 {
			return hang(msg)
		}
		neighbour.Store(new(weak.Make(&msg.Payload[0])))
		return nil, nil
	})
	testenv.Eventually(t, "the finished record to be collected", func() bool {
		runtime.GC()
		return neighbour.Load() != nil && neighbour.Load().Value() == nil
	})
}

func TestManyHungRecordsStopAdmissionBeforeTheMetadataOverflows(t *testing.T) {
	r := newRig(t, 1)
	r.produce(8000, nil)

	first := r.join(func(msg *message.Message) ([]*message.Message, error) {
		if number(msg.Payload)%2 == 0 {
			return hang(msg)
		}
		return r.echo(msg)
	}, func(c *txkafka.Config) { c.MaxInFlight = 5000 })
	testenv.Eventually(t, "the metadata to fill", func() bool { return len(r.committed()[0].Metadata) > 4000 })
	first.stop()
	require.LessOrEqual(t, len(r.committed()[0].Metadata), 4096)

	r.join(r.echo)
	r.requireEachOnce()
}

func TestARecordThatIsNotDueTakesNoPlaceAndSurvivesARebalance(t *testing.T) {
	r := newRig(t, 1)
	r.produce(200, nil)

	var due atomic.Pointer[time.Time]
	due.Store(new(time.Now().Add(time.Hour)))
	firstHalfWaits := func(c *txkafka.Config) {
		c.MaxInFlight, c.ShutdownGrace = 1, time.Hour
		c.DueAt = func(record *kgo.Record) time.Time {
			if number(record.Value) < 100 {
				return *due.Load()
			}
			return time.Time{}
		}
	}
	handler := func(msg *message.Message) ([]*message.Message, error) {
		assert.False(t, number(msg.Payload) < 100 && time.Now().Before(*due.Load()), "early")
		return r.echo(msg)
	}

	first := r.join(handler, firstHalfWaits)
	r.awaitOutputs(100)
	first.stop()

	due.Store(new(time.Now().Add(time.Second)))
	r.join(handler, firstHalfWaits)
	r.requireEachOnce()
}

func TestShutdownFinishesWhatIsInFlightAndStartsNoMore(t *testing.T) {
	r := newRig(t, 1)
	r.kafka.SessionTimeout = time.Minute // a lost session would cancel what is in flight
	r.produce(100, nil)

	var started atomic.Int64
	m := r.join(func(msg *message.Message) ([]*message.Message, error) {
		started.Add(1)
		<-txkafka.Stopping(msg.Context())
		assert.NoError(t, msg.Context().Err())
		return r.echo(msg)
	}, func(c *txkafka.Config) { c.MaxInFlight, c.ShutdownGrace = 10, time.Hour })
	testenv.Eventually(t, "ten in flight", func() bool { return started.Load() == 10 })
	require.NoError(t, m.Ready(t.Context()))
	m.stop()

	require.Error(t, m.Ready(t.Context()))
	require.Len(t, r.awaitOutputs(10), 10)
	require.EqualValues(t, 10, r.committed()[0].At)
}

func TestAbortedRecordsAreSkippedAndThePositionPassesThem(t *testing.T) {
	r := newRig(t, 1)
	writer := testenv.Client(t, r.kafka, kgo.TransactionalID(r.kafka.Name("writer")))
	for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit, kgo.TryAbort} {
		require.NoError(t, writer.BeginTransaction())
		require.NoError(t, writer.ProduceSync(t.Context(), &kgo.Record{Topic: r.in, Value: []byte("0")}).FirstErr())
		require.NoError(t, writer.EndTransaction(t.Context(), end))
	}
	r.produced = 1
	testenv.Eventually(t, "the last marker", func() bool {
		ends, err := r.admin.ListEndOffsets(t.Context(), r.in)
		return err == nil && ends[r.in][0].Offset == 6
	})

	r.join(r.echo)
	r.requireEachOnce()
}
