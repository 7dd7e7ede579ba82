package logship

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alecthomas/kong"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/telemetry"
	"example.com/payonce/internal/testenv"
)

type fixture struct {
	*Shipper
	t       testing.TB
	metrics *prometheus.Registry
}

func newFixture(t testing.TB, cluster kafka.Config, change ...func(*Config)) fixture {
	cfg := testenv.Defaults[Config](t)
	cfg.Brokers, cfg.Topic = cluster.Brokers, cluster.Name(cfg.Topic)
	for _, f := range change {
		f(&cfg)
	}
	metrics := prometheus.NewRegistry()
	s, err := New(cfg, testenv.Logger(t), metrics)
	require.NoError(t, err)
	t.Cleanup(s.client.Close)
	return fixture{s, t, metrics}
}

func (f fixture) start() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(f.t, f.Run(ctx)) })
	stop = func() { cancel(); running.Wait() }
	f.t.Cleanup(stop)
	return stop
}

// count is the entries that were dropped for a reason, or "shipped".
func (f fixture) count(outcome string) int {
	families, err := f.metrics.Gather()
	require.NoError(f.t, err)
	for _, family := range families {
		for _, m := range family.Metric {
			if family.GetName() == "payonce_logs_"+outcome+"_total" || len(m.Label) > 0 && m.Label[0].GetValue() == outcome {
				return int(m.Counter.GetValue())
			}
		}
	}
	f.t.Fatalf("no counter for %s", outcome)
	return 0
}

func (f fixture) await(outcome string, n int) {
	f.t.Helper()
	testenv.Eventually(f.t, fmt.Sprint(n, " ", outcome), func() bool { return f.count(outcome) >= n })
}

// logUntilShipped goes on logging until one more entry is acknowledged.
func (f fixture) logUntilShipped() {
	f.t.Helper()
	before := f.count("shipped")
	testenv.Eventually(f.t, "shipping to work", func() bool {
		fmt.Fprintln(f, "later")
		return f.count("shipped") > before
	})
}

// clusterWithTopic is for counting entries: the shipper drops those that come while the topic is slow to appear.
func clusterWithTopic(t *testing.T) kafka.Config {
	cluster := testenv.Kafka(t)
	testenv.Topics(t, cluster, 1, "logs")
	return cluster
}

func fakeCluster(t *testing.T, opts ...kfake.Opt) (*kfake.Cluster, kafka.Config) {
	cluster, err := kfake.NewCluster(append([]kfake.Opt{kfake.NumBrokers(1)}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return cluster, kafka.Config{Brokers: cluster.ListenAddrs()}
}

// silentCluster takes connections and never answers.
func silentCluster(t testing.TB) kafka.Config {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return kafka.Config{Brokers: []string{listener.Addr().String()}}
}

func TestAnEntryArrivesAsJSONForLogstash(t *testing.T) {
	t.Parallel()
	cluster := clusterWithTopic(t)
	f := newFixture(t, cluster)
	var local strings.Builder
	f.local = telemetry.NewLogger(telemetry.Config{}, &local)
	log := f.Tee(telemetry.Config{}, "payonce-test")

	log.Debug("below the level")
	log.WarnContext(telemetry.WithOrderID(t.Context(), "o-1"), "two\nlines \"quoted\"", "attempt", 2, slog.Group("call", "msg", "kept"))
	require.Contains(t, local.String(), "order_id=o-1")
	f.start()
	f.await("shipped", 1)

	var entry map[string]any
	testenv.Eventually(t, "the record", func() bool { return len(testenv.ReadAll(t, cluster, f.cfg.Topic)) > 0 })
	records := testenv.ReadAll(t, cluster, f.cfg.Topic)
	require.Len(t, records, 1)
	require.NotContains(t, string(records[0].Value), "\n")
	require.NoError(t, json.Unmarshal(records[0].Value, &entry))
	require.Regexp(t, `^\d{4}-\d\d-\d\dT[\d:.]+Z$`, entry["@timestamp"])
	host, _ := os.Hostname()
	require.Equal(t, map[string]any{
		"@timestamp": entry["@timestamp"], "level": "WARN", "message": "two\nlines \"quoted\"",
		"program": "payonce-test", "hostname": host, "pid": float64(os.Getpid()),
		"order_id": "o-1", "attempt": 2.0, "call": map[string]any{"msg": "kept"},
	}, entry)
}

func TestTheBufferDropsAndCountsWhatDoesNotFit(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		size, kept int
		reason     string
	}{
		"records": {10, 20, "buffer_full"},
		"bytes":   {maxEntryBytes / 4, 4, "buffer_full"},
		"entry":   {maxEntryBytes + 1, 0, "too_large"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, clusterWithTopic(t), func(c *Config) { c.BufferRecords, c.BufferBytes = 20, maxEntryBytes })
			for range 100 {
				fmt.Fprintln(f, strings.Repeat("x", c.size))
			}
			require.Equal(t, 100-c.kept, f.count(c.reason))

			f.start()
			f.await("shipped", c.kept)
			f.logUntilShipped() // the room is free again
		})
	}
}

func TestASilentClusterHoldsUpNeitherCallersNorShutdown(t *testing.T) {
	t.Parallel()
	f := newFixture(t, silentCluster(t), func(c *Config) { c.BufferRecords = 100 })
	stop := f.start()
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for range 1000 {
				fmt.Fprintln(f, "entry")
			}
		})
	}
	callers.Wait()
	stop()
	testenv.Eventually(t, "every entry to be counted", func() bool { return f.count("buffer_full")+f.count("undelivered") == 4000 })
	require.Zero(t, f.count("shipped"))
}

func TestAnEntryIsSentOnceToTheLeaderAlone(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*kmsg.ProduceRequest) (kmsg.Response, error){
		"the answer is lost": func(*kmsg.ProduceRequest) (kmsg.Response, error) { return nil, errors.New("hang up") },
		"the answer invites a resend": func(req *kmsg.ProduceRequest) (kmsg.Response, error) {
			resp, topic := req.ResponseKind().(*kmsg.ProduceResponse), req.Topics[0]
			partition := kmsg.NewProduceResponseTopicPartition()
			partition.Partition, partition.ErrorCode = topic.Partitions[0].Partition, kerr.RequestTimedOut.Code
			resp.Topics = []kmsg.ProduceResponseTopic{{Topic: topic.Topic, TopicID: topic.TopicID, Partitions: []kmsg.ProduceResponseTopicPartition{partition}}}
			return resp, nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fake, cluster := fakeCluster(t)
			var acks atomic.Int32
			fake.ControlKey(int16(kmsg.Produce), func(req kmsg.Request) (kmsg.Response, error, bool) {
				acks.Store(int32(req.(*kmsg.ProduceRequest).Acks))
				resp, err := fault(req.(*kmsg.ProduceRequest))
				return resp, err, true
			})
			f := newFixture(t, cluster)
			f.start()
			log := f.Tee(telemetry.Config{}, "payonce-test")

			log.Info("unlucky")
			f.await("undelivered", 1)
			f.logUntilShipped()

			require.EqualValues(t, 1, acks.Load())
			records := testenv.ReadAll(t, cluster, "logs")
			require.NotEmpty(t, records)
			for _, r := range records {
				require.Equal(t, "later", string(r.Value), "neither a resend nor the shipper's own warning")
			}
		})
	}
}

func TestShippingResumesAfterTheTopicIsDeleted(t *testing.T) {
	t.Parallel()
	cluster := testenv.Kafka(t)
	f := newFixture(t, cluster)
	f.start()
	f.logUntilShipped()

	_, err := kadm.NewClient(testenv.Client(t, cluster)).DeleteTopic(t.Context(), f.cfg.Topic)
	require.NoError(t, err)
	testenv.Eventually(t, "a failure", func() bool {
		fmt.Fprintln(f, "meanwhile")
		return f.count("undelivered") > 0
	})
	f.logUntilShipped()
}

func TestShippingFollowsANewLeader(t *testing.T) {
	t.Parallel()
	fake, cluster := fakeCluster(t, kfake.NumBrokers(2), kfake.SeedTopics(1, "logs"))
	require.NoError(t, fake.MoveTopicPartition("logs", 0, 1))
	f := newFixture(t, cluster)
	f.start()
	fmt.Fprintln(f, "first")
	f.await("shipped", 1)

	require.NoError(t, fake.RemoveNode(1))
	f.logUntilShipped()
}

func TestTheLogClusterHasItsOwnLogin(t *testing.T) {
	t.Parallel()
	_, cluster := fakeCluster(t, kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-256", "shipper", "secret"))
	f := newFixture(t, cluster, func(c *Config) {
		c.Security = security{SASL: "scram-sha-256", Username: "shipper", Password: "secret"}
	})
	f.start()
	f.logUntilShipped()
}

func TestAWrongSettingIsNamed(t *testing.T) {
	t.Parallel()
	for flag, want := range map[string]string{
		"--logs-brokers=kafka://127.0.0.1:1": "--logs-brokers takes HOST:PORT",
		"--logs-topic=a b":                   "--logs-topic takes",
		"--logs-buffer-records=0":            "--logs-buffer-records must be",
		"--logs-buffer-bytes=1":              "--logs-buffer-bytes must be",
		"--logs-kafka-sasl=plain":            "--logs-kafka-sasl needs --logs-kafka-username",
		"--logs-kafka-ca-file=missing.pem":   "--logs-kafka-ca-file:",
	} {
		_, err := kong.Must(&Config{}).Parse([]string{"--logs-brokers=127.0.0.1:1", flag})
		require.ErrorContains(t, err, want)
	}
	require.False(t, testenv.Defaults[Config](t).Enabled())
}

// BenchmarkLogWithTheClusterAway is what shipping costs a caller at the worst of times.
func BenchmarkLogWithTheClusterAway(b *testing.B) {
	f := newFixture(b, silentCluster(b))
	f.local = slog.New(slog.DiscardHandler)
	f.start()
	log := f.Tee(telemetry.Config{}, "payonce-test")
	b.ReportAllocs()
	for b.Loop() {
		log.Info("charged", "amount", 1999, "took", time.Millisecond)
	}
}
