package txkafka_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/testenv"
	"example.com/payonce/txkafka"
)

func TestOptionsThatWouldBreakTheGuaranteesAreRefused(t *testing.T) {
	skipAhead := func(context.Context, map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
		return nil, nil
	}
	for name, option := range map[string]kgo.Opt{
		"ConsumerGroup":             kgo.ConsumerGroup("g"),
		"ConsumeTopics":             kgo.ConsumeTopics("in"),
		"ConsumePartitions":         kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"in": {0: kgo.NewOffset()}}),
		"ConsumeRegex":              kgo.ConsumeRegex(),
		"AdjustFetchOffsetsFn":      kgo.AdjustFetchOffsetsFn(skipAhead),
		"TransactionalID":           kgo.TransactionalID("id"),
		"DefaultProduceTopicAlways": kgo.DefaultProduceTopicAlways(),
		"DisableIdempotentWrite":    kgo.DisableIdempotentWrite(),
	} {
		client := []kgo.Opt{kgo.SeedBrokers("127.0.0.1:1"), kgo.DefaultProduceTopic("other"), option}
		_, err := txkafka.New(txkafka.Config{Client: client, Group: "g"})
		require.ErrorContains(t, err, "kgo."+name+" would break")
	}
}

type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	select {
	case l <- string(line):
	default:
	}
	return len(line), nil
}

func TestAMissingTopicIsLogged(t *testing.T) {
	r := newRig(t, 1)
	r.in = r.kafka.Name("misspelt")
	lines := make(logLines, 100)
	r.join(hang, func(cfg *txkafka.Config) { cfg.Logger = slog.New(slog.NewTextHandler(lines, nil)) })
	testenv.Eventually(t, "a warning", func() bool { return len(lines) > 0 && strings.Contains(<-lines, "the topic does not exist") })
}

func TestACallersOptionsCannotShowAbortedRecords(t *testing.T) {
	r := newRig(t, 1)
	writer := testenv.Client(t, r.kafka, kgo.TransactionalID(r.kafka.Name("aborts")))
	require.NoError(t, writer.BeginTransaction())
	require.NoError(t, writer.ProduceSync(t.Context(), &kgo.Record{Topic: r.in, Key: []byte("aborted"), Value: []byte("9")}).FirstErr())
	require.NoError(t, writer.EndTransaction(t.Context(), kgo.TryAbort))
	r.produce(1, nil)

	r.join(r.echo, func(cfg *txkafka.Config) {
		cfg.Client = append(cfg.Client, kgo.FetchIsolationLevel(kgo.ReadUncommitted()))
	})
	r.requireEachOnce()
}

func TestTheCallersTLSIsUsed(t *testing.T) {
	t.Parallel()
	web := httptest.NewTLSServer(nil) // for its certificate
	defer web.Close()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.TLS(web.TLS), kfake.SeedTopics(1, "in"))
	require.NoError(t, err)
	defer cluster.Close()
	trusting := web.Client().Transport.(*http.Transport).TLSClientConfig

	p, err := txkafka.New(txkafka.Config{Client: []kgo.Opt{kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.DialTLSConfig(trusting)}, Group: "g"})
	require.NoError(t, err)
	defer p.Close()
	require.NoError(t, p.Immediate().Publish("in", message.NewMessage("sent", nil)))
	messages, err := p.Subscribe(t.Context(), "in")
	require.NoError(t, err)
	received := <-messages
	received.Ack()
	require.Equal(t, "sent", received.UUID)
}

func TestAMessageOfNoDeliveryIsPublishedOnlyWhenAskedForByName(t *testing.T) {
	r := newRig(t, 1)
	m := r.join(hang)
	require.ErrorIs(t, m.Publish(r.out, message.NewMessage("forgotten", nil)), txkafka.ErrNoDelivery)
	require.Empty(t, testenv.ReadAll(t, r.kafka, r.out))

	require.NoError(t, m.Immediate().Publish(r.out, message.NewMessage("meant", nil)))
	require.Len(t, testenv.ReadAll(t, r.kafka, r.out), 1)
}
