package faults

import (
	"context"
	"errors"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"gorm.io/gorm"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/outbox"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/retrytopic"
)

// topicsMadeBeforehand runs as a user who may neither create topics nor read their settings, on
// topics with Kafka's defaults. For a while that user may not write either.
func topicsMadeBeforehand(ctx context.Context, t *testing.T, brokers []string) {
	owner := signIn(kafka.Config{Brokers: brokers, Prefix: "stage.beforehand."}, admin)
	user, operator := signIn(owner, regular), kadm.NewClient(testenv.Client(t, owner))
	file, registry := filepath.Join(t.TempDir(), "payonce.db"), testenv.RegistryURL(t)
	setup := func() (string, error) {
		out, err := exec.CommandContext(ctx, soundBinary(t), "setup", "--brokers", strings.Join(brokers, ","), "--topic-prefix", user.Prefix,
			"--kafka-sasl=PLAIN", "--kafka-username", regular, "--kafka-password=test", "--registry", registry, "--database", file).CombinedOutput()
		return string(out), err
	}
	out, err := setup()
	require.Error(t, err)
	require.Contains(t, out, "grant Create")
	makeTopics(ctx, t, owner)
	out, err = setup()
	require.NoError(t, err, out)
	require.Contains(t, out, "grant DescribeConfigs")

	orders, retries, letters := user.Name(kafka.OrdersTopic), user.Name(kafka.RetryTopic(0)), user.Name(kafka.DeadLetterTopic)
	// This fits a topic with the default limit, but not with a hop's headers.
	fullSize := &kgo.Record{Topic: orders, Key: []byte("large"), Value: make([]byte, 1<<20-100)}
	producer := testenv.Client(t, owner, kgo.ProducerBatchMaxBytes(2<<20))
	require.NoError(t, producer.ProduceSync(ctx, fullSize, &kgo.Record{Topic: orders, Key: []byte("small")}).FirstErr())

	noWrites := kadm.NewACLs().Deny("User:" + regular).DenyHosts("*").Topics(user.Prefix).ResourcePatternType(kadm.ACLPatternPrefixed).Operations(kadm.OpWrite)
	_, err = operator.CreateACLs(ctx, noWrites)
	require.NoError(t, err)
	testenv.AwaitConfigs(t, owner)

	db, err := database.Open(ctx, database.Config{URL: file, Connections: 2})
	require.NoError(t, err)
	defer db.Close()
	events := outbox.New(db, "order_outbox")
	require.NoError(t, db.Write(ctx, func(tx *gorm.DB) error { return events.Add(tx, outbox.Event{Topic: orders, Key: []byte("relayed")}) }))
	consumer, err := kafka.NewChainConsumer(kafka.ConsumerConfig{Kafka: user, Group: kafka.PaymentGroup, Logger: testenv.Logger(t)},
		kafka.PaymentChain([]time.Duration{time.Hour}), kafka.OrdersTopic,
		func(*message.Message) error { return retrytopic.Retry("timeout", errors.New("no answer")) })
	require.NoError(t, err)

	running, stop := context.WithCancel(ctx)
	var parts sync.WaitGroup
	defer parts.Wait()
	defer stop()
	parts.Go(func() { assert.NoError(t, consumer.Run(running)) })
	parts.Go(func() { assert.NoError(t, events.Relay(running, outbox.RelayConfig{Kafka: user, Topic: orders})) })
	testenv.Eventually(t, "both to report the missing right", func() bool {
		return errors.Is(consumer.Ready(ctx), kerr.TopicAuthorizationFailed) && errors.Is(events.Ready(ctx), kerr.TopicAuthorizationFailed)
	})

	_, err = operator.DeleteACLs(ctx, noWrites)
	require.NoError(t, err)
	keys := func(topic string) (keys []string) {
		for _, record := range testenv.ReadAll(t, owner, topic) {
			keys = append(keys, string(record.Key))
		}
		return keys
	}
	testenv.Eventually(t, "every record to move on", func() bool {
		return len(keys(retries))+len(keys(letters)) >= 3 && consumer.Ready(ctx) == nil && events.Ready(ctx) == nil
	})
	require.ElementsMatch(t, []string{"small", "relayed"}, keys(retries))
	require.Equal(t, []string{"large"}, keys(letters))
}

func makeTopics(ctx context.Context, t *testing.T, owner kafka.Config) {
	operator := kadm.NewClient(testenv.Client(t, owner))
	for _, topic := range kafka.PipelineTopics(2) {
		_, err := operator.CreateTopic(ctx, 1, 1, nil, owner.Name(topic.Name))
		require.NoError(t, err)
	}
	testenv.AwaitConfigs(t, owner)
}

// refundWithFewRights takes a refund through payment-commands and payment-events, and their groups, as that same user.
func refundWithFewRights(ctx context.Context, t *testing.T, brokers []string) {
	owner := signIn(kafka.Config{Brokers: brokers, Prefix: "stage.refund."}, admin)
	makeTopics(ctx, t, owner)
	demo := rig.ExecProgram(t, soundBinary(t), nil, "demo", "--listen=127.0.0.1:0", "--brokers", strings.Join(brokers, ","),
		"--topic-prefix", owner.Prefix, "--kafka-sasl=PLAIN", "--kafka-username", regular, "--kafka-password=test").AwaitReady()

	var order check.Order
	content := check.Content{CustomerID: "customer", Amount: 1999, Currency: "USD", PaymentMethod: check.Healthy}
	require.NoError(t, call(ctx, http.MethodPost, demo.URL()+"/v1/orders", content, &order, "Idempotency-Key", "order"))
	address := demo.URL() + "/v1/orders/" + order.ID
	testenv.Eventually(t, "the order to be paid", func() bool { return rig.Get[check.Order](t, address).Status == "paid" })
	require.NoError(t, call(ctx, http.MethodPost, address+"/refunds", nil, nil, "Idempotency-Key", "refund"))
	testenv.Eventually(t, "the refund", func() bool { return rig.Get[check.Order](t, address).AmountRefunded == content.Amount })
}
