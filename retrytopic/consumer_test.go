package retrytopic_test

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/retrytopic"
	"example.com/payonce/txkafka"
)

func config(t *testing.T, cluster kafka.Config) retrytopic.Config {
	return retrytopic.Config{Client: cluster.ClientOptions(), Group: cluster.Name("group"), Logger: testenv.Logger(t)}
}

func TestEachKindOfFailureTakesItsWayThroughTheChain(t *testing.T) {
	cfg := testenv.Kafka(t)
	delays := []time.Duration{100 * time.Millisecond, 300 * time.Millisecond}
	chain := kafka.PaymentChain(delays)
	testenv.Topics(t, cfg, 1, chain.Topics()...)

	var mu sync.Mutex
	topics, times := map[string][]string{}, map[string][]time.Time{}
	handler := func(msg *message.Message) error {
		record := txkafka.RecordOf(msg)
		key := string(record.Key)
		mu.Lock()
		defer mu.Unlock()
		topics[key], times[key] = append(topics[key], record.Topic), append(times[key], time.Now())
		switch tries := len(topics[key]); {
		case key == "panics":
			panic("boom")
		case key == "poison":
			return retrytopic.DeadLetter("undecodable", errors.New("bad bytes"))
		case key == "waits" && tries < 3:
			return retrytopic.Wait(errors.New("database away"))
		case key == "broken", key == "flaky" && tries < 2:
			return retrytopic.Retry("timeout", errors.New("no answer"))
		}
		return nil
	}

	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { assert.NoError(t, retrytopic.Run(ctx, config(t, cfg), chain.WithPrefix(cfg.Prefix), handler)) })

	value := bytes.Repeat([]byte{0, 0xff}, 1000)
	for _, key := range []string{"fine", "flaky", "waits", "broken", "panics", "poison"} {
		testenv.Produce(t, cfg, &kgo.Record{Topic: cfg.Name(chain.Source), Key: []byte(key), Value: value})
	}
	var letters []*kgo.Record
	testenv.Eventually(t, "every record to come to rest", func() bool {
		letters = testenv.ReadAll(t, cfg, cfg.Name(chain.DeadLetters))
		mu.Lock()
		defer mu.Unlock()
		return len(letters) == 3 && len(topics["waits"]) == 3 && len(topics["flaky"]) == 2
	})
	stop()
	running.Wait()

	source, retry0, retry1 := cfg.Name("orders"), cfg.Name("payment-retry-0"), cfg.Name("payment-retry-1")
	require.Equal(t, map[string][]string{
		"fine": {source}, "poison": {source}, "flaky": {source, retry0}, "waits": {source, source, source},
		"broken": {source, retry0, retry1}, "panics": {source, retry0, retry1},
	}, topics)
	for i, delay := range delays {
		require.GreaterOrEqual(t, times["broken"][i+1].Sub(times["broken"][i]), delay)
	}
	causes := map[string]string{}
	for _, letter := range letters {
		past := retrytopic.ParseHeaders(letter.Headers)
		causes[string(letter.Key)] = past.Cause + ": " + past.Error
		require.Equal(t, value, letter.Value)
		require.Len(t, past.History, len(topics[string(letter.Key)]))
	}
	require.Equal(t, map[string]string{"broken": "timeout: no answer", "panics": "panic: panic: boom", "poison": "undecodable: bad bytes"}, causes)
}

// A hop adds headers. With too many, its reader would get a placeholder, which cannot be replayed.
func TestARecordWithNoRoomForOurHeadersBecomesALetterThatCanBeRead(t *testing.T) {
	cfg := testenv.Kafka(t)
	chain := kafka.PaymentChain([]time.Duration{time.Second})
	testenv.Topics(t, cfg, 1, chain.Topics()...)
	consumer, err := retrytopic.NewConsumer(config(t, cfg), chain.WithPrefix(cfg.Prefix), cfg.Name(chain.Source),
		func(*message.Message) error { return retrytopic.Retry("timeout", errors.New("no answer")) })
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { assert.NoError(t, consumer.Run(ctx)) })

	testenv.Produce(t, cfg, &kgo.Record{
		Topic: cfg.Name(chain.Source), Key: []byte("k"), Value: []byte("v"), Headers: make([]kgo.RecordHeader, kafkaclient.MaxReadHeaders),
	})
	var moved []*kgo.Record
	testenv.Eventually(t, "the record to move on", func() bool {
		moved = append(testenv.ReadAll(t, cfg, cfg.Name(chain.Retries[0].Topic)), testenv.ReadAll(t, cfg, cfg.Name(chain.DeadLetters))...)
		return len(moved) > 0
	})
	require.NoError(t, kafkaclient.CheckReadable(moved[0]))
	require.Equal(t, []string{cfg.Name(chain.DeadLetters), "v", retrytopic.CauseTooLarge},
		[]string{moved[0].Topic, string(moved[0].Value), retrytopic.ParseHeaders(moved[0].Headers).Cause})
}

func TestARouterOfOnesOwnRetriesKeepsTheUUIDAndCommitsOutputs(t *testing.T) {
	cfg := testenv.Kafka(t)
	chain := retrytopic.Chain{Source: "in", Retries: []retrytopic.Step{{Topic: "again", Delay: 50 * time.Millisecond}}, DeadLetters: "dead"}
	testenv.Topics(t, cfg, 1, append(chain.Topics(), "out")...)
	chain = chain.WithPrefix(cfg.Prefix)
	pubSub, err := txkafka.New(txkafka.Config{
		Client: cfg.ClientOptions(), Group: cfg.Name("group"), DueAt: chain.DueAt, Fallbacks: chain.Fallbacks, Logger: testenv.Logger(t),
	})
	require.NoError(t, err)
	defer pubSub.Close()
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	require.NoError(t, err)
	router.AddMiddleware(txkafka.Transactional, chain.Middleware)
	for _, topic := range chain.Topics()[:2] {
		router.AddHandler(topic, topic, pubSub, cfg.Name("out"), pubSub, func(msg *message.Message) ([]*message.Message, error) {
			outputs := []*message.Message{message.NewMessage(watermill.NewUUID(), []byte(msg.UUID))}
			if topic == chain.Source {
				assert.NoError(t, pubSub.Publish(cfg.Name("out"), message.NewMessageWithContext(msg.Context(), "", []byte("of a failed attempt"))))
				return outputs, errors.New("not yet")
			}
			return outputs, nil
		})
	}
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { assert.NoError(t, router.Run(ctx)) })

	testenv.Produce(t, cfg, &kgo.Record{Topic: chain.Source})
	require.NoError(t, pubSub.Immediate().Publish(chain.Source, message.NewMessage("its-own", nil)))
	var uuids []string
	testenv.Eventually(t, "both retries to succeed", func() bool {
		uuids = nil
		for _, output := range testenv.ReadAll(t, cfg, cfg.Name("out")) {
			uuids = append(uuids, string(output.Value))
		}
		return len(uuids) >= 2
	})
	require.ElementsMatch(t, []string{chain.Source + "/0/0", "its-own"}, uuids)
}

func TestAChainThatCannotWorkIsRefused(t *testing.T) {
	cfg := retrytopic.Config{Client: []kgo.Opt{kgo.SeedBrokers("127.0.0.1:1")}, Group: "g"}
	for want, chain := range map[string]retrytopic.Chain{
		`not ["in" ""]`:          {Source: "in"},
		`not ["in" "in" "dead"]`: {Source: "in", Retries: []retrytopic.Step{{Topic: "in"}}, DeadLetters: "dead"},
		"again is negative":      {Source: "in", Retries: []retrytopic.Step{{Topic: "again", Delay: -1}}, DeadLetters: "dead"},
	} {
		require.ErrorContains(t, retrytopic.Run(t.Context(), cfg, chain, nil), want)
	}
}
