package notify

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/schemas"
)

var (
	secret      = "whsec_" + strings.Repeat("test", 8)
	completedAt = time.Date(2020, 1, 2, 3, 4, 5, 6e6, time.UTC)
)

// request is one that the shop has verified.
type request struct {
	id, body string
	at       time.Time
}

// fixture is the two source topics and a shop.
type fixture struct {
	t      *testing.T
	cfg    Config
	deps   Deps
	codec  *schemas.Codec[schemas.PaymentCompleted]
	events *schemas.Codec[schemas.PaymentEvent]

	mu       sync.Mutex
	requests map[string][]request // by order
}

// answer is how the shop treats an order's nth request, counting from 0.
type answer func(w http.ResponseWriter, r *http.Request, order string, n int)

func newFixture(t *testing.T, answer answer) *fixture {
	f := &fixture{t: t, cfg: testenv.Defaults[Config](t), requests: map[string][]request{}}
	verifier, err := standardwebhooks.NewWebhook(secret)
	require.NoError(t, err)
	shop := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		var e struct{ Data orderData }
		assert.NoError(t, verifier.Verify(body, r.Header))
		assert.NoError(t, json.Unmarshal(body, &e))
		order := e.Data.OrderID
		f.mu.Lock()
		n := len(f.requests[order])
		f.requests[order] = append(f.requests[order], request{r.Header.Get("webhook-id"), string(body), time.Now()})
		f.mu.Unlock()
		answer(w, r, order, n)
	}))
	t.Cleanup(shop.Close)
	f.cfg.URL, f.cfg.Secret = shop.URL, secret

	f.deps = Deps{Kafka: testenv.Kafka(t), Layout: kafka.Layout{Partitions: 1}, Logger: slog.New(slog.DiscardHandler)}
	testenv.Topics(t, f.deps.Kafka, 1, kafka.PaymentsTopic, kafka.EventsTopic)
	f.deps.Registry, err = schemas.NewRegistry(schemas.RegistryConfig{URL: testenv.RegistryURL(t)})
	require.NoError(t, err)
	f.codec, f.events = register[schemas.PaymentCompleted](f, kafka.PaymentsTopic), register[schemas.PaymentEvent](f, kafka.EventsTopic)
	return f
}

func register[E schemas.Event](f *fixture, topic string) *schemas.Codec[E] {
	require.NoError(f.t, schemas.Register[E](f.t.Context(), f.deps.Registry, f.deps.Kafka.Name(topic)))
	codec, err := schemas.NewCodec[E](f.t.Context(), f.deps.Registry, f.deps.Kafka.Name(topic))
	require.NoError(f.t, err)
	return codec
}

func (f *fixture) start() (s *Service, stop func()) {
	s, err := New(f.t.Context(), f.cfg, f.deps)
	require.NoError(f.t, err)
	ctx, cancel := context.WithCancel(f.t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(f.t, s.Run(ctx)) })
	stop = func() { cancel(); running.Wait() }
	f.t.Cleanup(stop)
	return s, stop
}

func (f *fixture) write(key string, value []byte) {
	testenv.Produce(f.t, f.deps.Kafka, &kgo.Record{Topic: f.deps.Kafka.Name(kafka.PaymentsTopic), Key: []byte(key), Value: value})
}

func (f *fixture) publish(result schemas.PaymentCompleted) {
	value, err := f.codec.Encode(result)
	require.NoError(f.t, err)
	f.write(result.OrderID, value)
}

func (f *fixture) announce(e schemas.PaymentEvent) {
	e.OccurredAt = cmp.Or(e.OccurredAt, completedAt)
	value, err := f.events.Encode(e)
	require.NoError(f.t, err)
	testenv.Produce(f.t, f.deps.Kafka, &kgo.Record{Topic: f.deps.Kafka.Name(kafka.EventsTopic), Key: []byte(e.OrderID), Value: value})
}

func (f *fixture) pay(orders ...string) {
	for _, order := range orders {
		f.publish(schemas.PaymentCompleted{OrderID: order, Status: schemas.StatusPaid, Amount: 1999, Currency: "USD", CompletedAt: completedAt})
	}
}

// await returns an order's requests once there are n, and requires that they are all the same webhook.
func (f *fixture) await(order string, n int) (got []request) {
	f.t.Helper()
	testenv.Eventually(f.t, "the webhooks of "+order, func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		got = slices.Clone(f.requests[order])
		return len(got) >= n
	})
	for _, r := range got {
		require.Equal(f.t, request{got[0].id, got[0].body, r.at}, r)
	}
	return got
}

// awaitLetters returns the dead letters, by order, once there are exactly n.
func (f *fixture) awaitLetters(n int) (letters map[string]Letter) {
	f.t.Helper()
	testenv.Eventually(f.t, "the dead letters", func() bool {
		count := 0
		letters = map[string]Letter{}
		require.NoError(f.t, EachLetter(f.t.Context(), f.deps.Kafka, func(l Letter) bool {
			letters[l.OrderID] = l
			count++
			return false
		}))
		return count == n
	})
	return letters
}
