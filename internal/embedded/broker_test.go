package embedded

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const topic = "events"

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func start(t *testing.T, cfg BrokerConfig) *Broker {
	t.Helper()
	b, err := StartBroker(cfg)
	require.NoError(t, err)
	t.Cleanup(b.Close)
	return b
}

func connect(t *testing.T, addr string, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(addr), kgo.DefaultProduceTopic(topic))...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func createTopic(t *testing.T, addr string) {
	t.Helper()
	_, err := kadm.NewClient(connect(t, addr)).CreateTopic(patient(t), 1, 1, nil, topic)
	require.NoError(t, err)
}

func produce(t *testing.T, client *kgo.Client, value string) {
	t.Helper()
	require.NoError(t, client.ProduceSync(patient(t), kgo.StringRecord(value)).FirstErr())
}

// readThrough returns the committed values up to and with last.
func readThrough(t *testing.T, addr, last string) (values []string) {
	t.Helper()
	ctx := patient(t)
	client := connect(t, addr, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	for len(values) == 0 || values[len(values)-1] != last {
		fetches := client.PollFetches(ctx)
		require.NoError(t, fetches.Err(), "read so far: %q", values)
		fetches.EachRecord(func(r *kgo.Record) { values = append(values, string(r.Value)) })
	}
	return values
}

func TestBrokerListensOnlyOnLoopback(t *testing.T) {
	t.Parallel()
	for _, addr := range []string{":0", "0.0.0.0:0", "[::]:0", "9092"} {
		_, err := StartBroker(BrokerConfig{Listen: addr})
		assert.ErrorContains(t, err, "only on loopback", addr)
	}
	b := start(t, BrokerConfig{Listen: " LocalHost:0 "})
	assert.Contains(t, b.Addr(), "127.0.0.1:")
	require.NoError(t, connect(t, b.Addr()).Ping(patient(t)))

	_, err := StartBroker(BrokerConfig{Listen: b.Addr()})
	assert.ErrorContains(t, err, "choose another --kafka-listen")
}

func TestBrokerCreatesNoTopicByItself(t *testing.T) {
	t.Parallel()
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = true
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: new(topic)}}
	answer, err := request.RequestWith(patient(t), connect(t, start(t, BrokerConfig{}).Addr()))
	require.NoError(t, err)
	assert.Equal(t, kerr.UnknownTopicOrPartition.Code, answer.Topics[0].ErrorCode)
}

func TestBrokerAcceptsOneSecondSessions(t *testing.T) {
	t.Parallel()
	client := connect(t, start(t, BrokerConfig{}).Addr())
	// Being told to come back with an id is the first step of joining.
	for millis, want := range map[int32]*kerr.Error{1000: kerr.MemberIDRequired, 999: kerr.InvalidSessionTimeout} {
		join := kmsg.NewPtrJoinGroupRequest()
		join.Group, join.SessionTimeoutMillis, join.ProtocolType = "g", millis, "consumer"
		join.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "range"}}
		answer, err := join.RequestWith(patient(t), client)
		require.NoError(t, err)
		assert.Equal(t, want, kerr.TypedErrorForCode(answer.ErrorCode), millis)
	}
}

func TestBrokerKeepsItsFolderAcrossRestarts(t *testing.T) {
	t.Parallel()
	cfg := BrokerConfig{Dir: filepath.Join(t.TempDir(), "not [yet] there")}
	first := start(t, cfg)
	createTopic(t, first.Addr())
	produce(t, connect(t, first.Addr()), "a")
	first.Close()

	second := start(t, cfg)
	assert.NotEqual(t, first.BootID(), second.BootID())
	assert.Equal(t, []string{"a"}, readThrough(t, second.Addr(), "a"))
}

func TestBrokerRefusesAFolderItCannotUse(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	_, err := StartBroker(BrokerConfig{Dir: file})
	assert.ErrorContains(t, err, "choose another --data")

	cfg := BrokerConfig{Dir: t.TempDir()}
	start(t, cfg)
	_, err = StartBroker(cfg)
	assert.ErrorContains(t, err, "another broker is using it")
}
