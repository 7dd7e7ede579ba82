package txkafka_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/testenv"
	"example.com/payonce/txkafka"
)

func TestOptionsThatWouldMakeEveryClientAConsumerOrAProducerAreRefused(t *testing.T) {
	for _, option := range []kgo.Opt{kgo.ConsumerGroup("g"), kgo.ConsumeTopics("in"), kgo.TransactionalID("id")} {
		_, err := txkafka.New(txkafka.Config{Client: []kgo.Opt{kgo.SeedBrokers("127.0.0.1:1"), option}, Group: "g"})
		require.ErrorContains(t, err, "must name no consumer group")
	}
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
