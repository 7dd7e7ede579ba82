package txkafka_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/txkafka"
)

// rig is a topic of numbered records, a group that reads it, and a topic for outputs.
type rig struct {
	t              *testing.T
	kafka          kafka.Config
	client         *kgo.Client
	admin          *kadm.Client
	in, out, group string
	produced       int
}

func newRig(t *testing.T, partitions int) *rig {
	t.Parallel()
	return newRigOn(t, testenv.Kafka(t), partitions)
}

func newRigOn(t *testing.T, cfg kafka.Config, partitions int) *rig {
	cfg.SessionTimeout = 3 * time.Second
	testenv.Topics(t, cfg, partitions, "in", "out")
	client := testenv.Client(t, cfg)
	return &rig{t: t, kafka: cfg, client: client, admin: kadm.NewClient(client), in: cfg.Name("in"), out: cfg.Name("out"), group: cfg.Name("group")}
}

// produce writes the next n numbers. A nil key function gives each its own key.
func (r *rig) produce(n int, key func(number int) string) {
	if key == nil {
		key = strconv.Itoa
	}
	records := make([]*kgo.Record, n)
	for i := range records {
		records[i] = &kgo.Record{Topic: r.in, Key: []byte(key(r.produced)), Value: []byte(strconv.Itoa(r.produced))}
		r.produced++
	}
	testenv.Produce(r.t, r.kafka, records...)
}

type member struct {
	*txkafka.PubSub
	t       *testing.T
	metrics *prometheus.Registry
	stop    func()
	drain   func() // begins the stop, and does not wait for it
}

func (r *rig) join(handler message.HandlerFunc, adjust ...func(*txkafka.Config)) *member {
	m := &member{t: r.t, metrics: prometheus.NewRegistry()}
	cfg := txkafka.Config{Client: r.kafka.ClientOptions(), Group: r.group, Logger: testenv.Logger(r.t), Observer: kafka.ConsumerMetrics(m.metrics, r.group)}
	cfg.CommitInterval, cfg.ShutdownGrace = 5*time.Millisecond, 50*time.Millisecond
	for _, f := range adjust {
		f(&cfg)
	}
	var err error
	m.PubSub, err = txkafka.New(cfg)
	require.NoError(r.t, err)

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(r.t, m.Run(ctx, r.in, handler)) })
	m.drain, m.stop = cancel, func() { cancel(); running.Wait() }
	r.t.Cleanup(m.stop)
	return m
}

// metric sums the series of a counter or gauge, or those with this result.
func (m *member) metric(name string, result ...string) (sum float64) {
	families, err := m.metrics.Gather()
	require.NoError(m.t, err)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			labels := series.GetLabel()
			if family.GetName() == name && (result == nil || labels[len(labels)-1].GetValue() == result[0]) {
				sum += series.GetCounter().GetValue() + series.GetGauge().GetValue()
			}
		}
	}
	return sum
}

// echo is a handler whose output is its input.
func (r *rig) echo(msg *message.Message) ([]*message.Message, error) {
	in := txkafka.RecordOf(msg)
	return []*message.Message{txkafka.NewMessage(&kgo.Record{Topic: r.out, Key: in.Key, Value: in.Value})}, nil
}

func hang(msg *message.Message) ([]*message.Message, error) {
	<-msg.Context().Done()
	return nil, msg.Context().Err()
}

func number(value []byte) int {
	n, _ := strconv.Atoi(string(value))
	return n
}

func (r *rig) committed() map[int32]kadm.Offset {
	r.t.Helper()
	return testenv.Committed(r.t, r.client, r.group, r.in)
}

func (r *rig) awaitNoLag() {
	r.t.Helper()
	ends, err := r.admin.ListEndOffsets(r.t.Context(), r.in)
	require.NoError(r.t, err)
	testenv.Eventually(r.t, "the group to commit the end of every partition", func() bool {
		committed := r.committed()
		for partition, end := range ends[r.in] {
			if end.Offset > 0 && committed[partition].At != end.Offset {
				return false
			}
		}
		return true
	})
}

func (r *rig) awaitOutputs(n int) (outputs []*kgo.Record) {
	r.t.Helper()
	testenv.Eventually(r.t, strconv.Itoa(n)+" outputs", func() bool {
		outputs = testenv.ReadAll(r.t, r.kafka, r.out)
		return len(outputs) >= n
	})
	return outputs
}

// requireEachOnce waits for the group to finish, and checks that every number
// came out once, in order within its key.
func (r *rig) requireEachOnce() {
	r.t.Helper()
	r.awaitNoLag()
	outputs := testenv.ReadAll(r.t, r.kafka, r.out)
	last := map[string]int{}
	for _, output := range outputs {
		if previous, seen := last[string(output.Key)]; seen && number(output.Value) <= previous {
			r.t.Fatalf("key %s: %s came out after %d", output.Key, output.Value, previous)
		}
		last[string(output.Key)] = number(output.Value)
	}
	require.Equal(r.t, r.produced, len(outputs))
}
