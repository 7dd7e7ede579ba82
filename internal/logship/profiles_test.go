package logship

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
)

var (
	measureProfiles = flag.Bool("profiles", false, "let BenchmarkProfiles start three real brokers")
	profileRate     = flag.Int("profiles.rate", 1000, "records a second, for each profile")
	profilePhase    = flag.Duration("profiles.phase", 15*time.Second, "how long each of the warm-up, the calm and the time after the kill lasts")
)

const recordBytes = 256

// BenchmarkProfiles sends the same records through the Shipper and through the pipeline's durable
// client, side by side, to two partitions with the same leader. It kills that leader, reads back
// what is left, and prints a Markdown table.
func BenchmarkProfiles(b *testing.B) {
	if !*measureProfiles {
		b.Skip("starts three real brokers, with Java and Maven: ask for it with -profiles")
	}
	cluster, parts := startThreeBrokers(b)
	perPhase := int(profilePhase.Seconds() * float64(*profileRate))
	require.Positive(b, perPhase, "-profiles.rate times -profiles.phase")
	durable, quick := newTrial("durable", 3*perPhase), newTrial("logs", 3*perPhase)
	createLedByBrokerOne(b, cluster, durable.topic, quick.topic)

	client := testenv.Client(b, cluster, kgo.ProducerLinger(0), kgo.MaxBufferedRecords(3*perPhase))
	shipper := newFixture(b, cluster)
	shipper.answered = func(r *kgo.Record, err error) {
		shipper.settle(r, err)
		quick.answered(r, err)
	}
	shipper.start()

	var killing sync.WaitGroup
	start := time.Now()
	for n := range 3 * perPhase {
		time.Sleep(time.Until(start.Add(time.Duration(n) * time.Second / time.Duration(*profileRate))))
		if n == 2*perPhase {
			killing.Go(func() { assert.NoError(b, parts("kill", "kafka-1")) })
		}
		client.Produce(context.Background(), &kgo.Record{Topic: durable.topic, Value: durable.hand(n)}, durable.answered)
		_, _ = shipper.Write(quick.hand(n))
	}
	killing.Wait()
	testenv.Eventually(b, "an answer for every record", func() bool {
		return durable.answers() == 3*perPhase && quick.answers()+shipper.count("buffer_full") == 3*perPhase
	})

	fmt.Printf("\n%d records a second of %d bytes for each profile, %s before and after the leader is killed.\n\n", *profileRate, recordBytes, *profilePhase)
	fmt.Println("| profile | leader | sent | p50 ms | p99 ms | p99.9 ms | max ms | dropped | failed | acknowledged but gone | repeated |")
	fmt.Println("|---|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|")
	cluster.Brokers = cluster.Brokers[1:]
	for _, t := range []*trial{durable, quick} {
		t.readBack(b, cluster)
		t.printRow("alive", t.fates[perPhase:2*perPhase])
		t.printRow("killed", t.fates[2*perPhase:])
	}
	fmt.Println()
	b.ReportMetric(0, "ns/op")
}

// trial follows each record of one profile.
type trial struct {
	topic string

	mu    sync.Mutex
	fates []fate
	total int // of answers
}

// fate is neither acknowledged nor failed when the buffer dropped the record.
type fate struct {
	handed               time.Time
	latency              time.Duration
	acknowledged, failed bool
	copies               int
}

func newTrial(topic string, records int) *trial {
	return &trial{topic: topic, fates: make([]fate, records)}
}

func (t *trial) hand(n int) []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.fates[n].handed = time.Now()
	return fmt.Appendf(nil, "%0*d", recordBytes, n)
}

func (t *trial) fateOf(r *kgo.Record) *fate {
	n, _ := strconv.Atoi(string(r.Value)) // hand wrote it
	return &t.fates[n]
}

func (t *trial) answered(r *kgo.Record, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f := t.fateOf(r)
	f.latency, f.acknowledged, f.failed = time.Since(f.handed), err == nil, err != nil
	t.total++
}

func (t *trial) answers() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.total
}

func (t *trial) readBack(b *testing.B, cluster kafka.Config) {
	// Once every replica has a last record, readers see all before it, and none of those is merely late.
	testenv.Produce(b, cluster, &kgo.Record{Topic: t.topic})
	for _, r := range testenv.ReadAll(b, cluster, t.topic) {
		if len(r.Value) > 0 {
			t.fateOf(r).copies++
		}
	}
}

func (t *trial) printRow(leader string, fates []fate) {
	var latencies []time.Duration
	var dropped, failed, gone, repeated int
	for _, f := range fates {
		switch {
		case f.failed:
			failed++
		case !f.acknowledged:
			dropped++
		default:
			if latencies = append(latencies, f.latency); f.copies == 0 {
				gone++
			}
		}
		repeated += max(f.copies-1, 0)
	}
	slices.Sort(latencies)
	ms := func(quantile float64) string {
		if len(latencies) == 0 {
			return "-"
		}
		return fmt.Sprintf("%.1f", latencies[int(quantile*float64(len(latencies)-1))].Seconds()*1000)
	}
	fmt.Printf("| %s | %s | %d | %s | %s | %s | %s | %d | %d | %d | %d |\n",
		t.topic, leader, len(fates), ms(0.5), ms(0.99), ms(0.999), ms(1), dropped, failed, gone, repeated)
}

func createLedByBrokerOne(b *testing.B, cluster kafka.Config, topics ...string) {
	request := kmsg.NewPtrCreateTopicsRequest()
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.CreateTopicsRequestTopic{
			Topic: topic, NumPartitions: -1, ReplicationFactor: -1,
			ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{1, 2, 3}}},
		})
	}
	response, err := request.RequestWith(b.Context(), testenv.Client(b, cluster))
	require.NoError(b, err)
	for _, topic := range response.Topics {
		require.NoError(b, kerr.ErrorForCode(topic.ErrorCode))
	}
	testenv.Topics(b, cluster, 1, topics...) // waits for their leader
}

// startThreeBrokers also returns scripts/parts.sh for them.
func startThreeBrokers(b *testing.B) (cluster kafka.Config, parts func(...string) error) {
	var port int
	testenv.Eventually(b, "nine free ports", func() bool {
		port = 15_500 + rand.IntN(3_000)
		for n := range 9 {
			if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port+n)); err != nil || listener.Close() != nil {
				return false
			}
		}
		return true
	})
	env := append(os.Environ(), "PARTS_DIR="+b.TempDir(), "PARTS_BROKERS=3", fmt.Sprint("PARTS_KAFKA_PORT=", port), "PARTS_ADVERTISED_PORT=")
	parts = func(args ...string) error { return testenv.RunParts(env, args...) }

	testenv.CleanPartsAtEnd(b, env)
	require.NoError(b, parts("start", "kafka"))
	for n := range 3 {
		cluster.Brokers = append(cluster.Brokers, fmt.Sprint("127.0.0.1:", port+n))
	}
	return cluster, parts
}
