package gateway_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/embedded"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/schemas"
	"example.com/payonce/services/gateway"
)

const (
	asAvro   = "application/vnd.kafka.avro.v2+json"
	asJSON   = "application/vnd.kafka.json.v2+json"
	asBinary = "application/vnd.kafka.binary.v2+json"
	asPlain  = "application/vnd.kafka.v2+json"
)

// fixture is a gateway under /gateway. It reads and writes orders and notes,
// which has no schema; it reads payments; it does not serve private.
type fixture struct {
	*testing.T
	url      string
	client   *http.Client // closing any httptest server disturbs the default one
	routes   http.Handler
	kafka    kafka.Config
	registry *httptest.Server
	orders   *schemas.Codec[schemas.OrderCreated]
	payments *schemas.Codec[schemas.PaymentCompleted]

	registryAway atomic.Bool // closing it instead would free its port for another test's registry
	deniedID     atomic.Int64
}

func start(t *testing.T, changes ...func(*gateway.Config)) *fixture {
	t.Helper()
	t.Parallel()
	f := &fixture{T: t, kafka: testenv.Kafka(t)}
	testenv.Topics(t, f.kafka, 2, "orders", "payments", "notes", "private")

	store, err := embedded.NewRegistry("")
	require.NoError(t, err)
	f.registry = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if f.registryAway.Load() {
			panic(http.ErrAbortHandler)
		}
		if path := r.URL.Path + "/"; strings.HasPrefix(path, fmt.Sprintf("/schemas/ids/%d/", f.deniedID.Load())) {
			http.Error(w, `{"error_code":40301,"message":"User is denied operation Read on this schema"}`, http.StatusForbidden)
			return
		}
		store.ServeHTTP(w, r)
	}))
	t.Cleanup(f.registry.Close)
	registry, err := schemas.NewRegistry(schemas.RegistryConfig{URL: f.registry.URL})
	require.NoError(t, err)
	f.orders = register[schemas.OrderCreated](t, registry, f.kafka.Name("orders"))
	f.payments = register[schemas.PaymentCompleted](t, registry, f.kafka.Name("payments"))

	cfg := testenv.Defaults[gateway.Config](t)
	cfg.WriteTopics, cfg.ReadTopics = []string{"orders", " notes"}, []string{"orders", "notes", "payments"}
	for _, change := range changes {
		change(&cfg)
	}
	service, err := gateway.New(t.Context(), cfg, gateway.Deps{
		Kafka: f.kafka, Registry: registry, Logger: testenv.Logger(t), Metrics: prometheus.NewRegistry(),
	})
	require.NoError(t, err)
	routes := httpserve.New(httpserve.Config{}, testenv.Logger(t), nil)
	service.Mount(routes.Under("/gateway"))
	server := httptest.NewServer(routes)
	f.url, f.client, f.routes = server.URL+"/gateway", server.Client(), routes

	ctx, stop := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- service.Run(ctx) }()
	t.Cleanup(func() {
		stop()
		require.NoError(t, <-done)
		server.Close()
	})
	return f
}

func register[E schemas.Event](t *testing.T, registry *schemas.Registry, topic string) *schemas.Codec[E] {
	require.NoError(t, schemas.Register[E](t.Context(), registry, topic))
	codec, err := schemas.NewCodec[E](t.Context(), registry, topic)
	require.NoError(t, err)
	return codec
}

type answer struct {
	status      int
	contentType string
	body        string
}

// call uses mediaType as both Content-Type and Accept.
func (f *fixture) call(method, path, mediaType, body string) answer {
	f.Helper()
	request, err := http.NewRequest(method, f.url+path, strings.NewReader(body))
	require.NoError(f, err)
	request.Header.Set("Content-Type", mediaType)
	request.Header.Set("Accept", mediaType)
	response, err := f.client.Do(request)
	require.NoError(f, err)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	require.NoError(f, err)
	return answer{response.StatusCode, response.Header.Get("Content-Type"), string(content)}
}

// must returns the body of a request that has to succeed.
func (f *fixture) must(method, path, mediaType, body string) string {
	f.Helper()
	got := f.call(method, path, mediaType, body)
	require.Less(f, got.status, 300, got.body)
	return got.body
}

type refusal struct {
	Code     int `json:"error_code"`
	Message  string
	Outcome  string
	Record   *int
	Position *record
}

func (f *fixture) refused(code int, got answer) refusal {
	f.Helper()
	r := parse[refusal](f, got.body)
	require.Equal(f, code, r.Code, got.body)
	require.Equal(f, fmt.Sprint(code)[:3], fmt.Sprint(got.status))
	require.Equal(f, asPlain, got.contentType)
	return r
}

func parse[T any](f *fixture, body string) (value T) {
	f.Helper()
	require.NoError(f, json.Unmarshal([]byte(body), &value), body)
	return value
}

func quote(v any) string {
	text, _ := json.Marshal(v)
	return string(text)
}

func order(id string) string {
	return `{"order_id":"` + id + `","customer_id":"c1","amount":1999,"currency":"USD","payment_method":"pm_card_visa","created_at":1700000000000}`
}

func (f *fixture) stored(topic string) []*kgo.Record {
	return testenv.ReadAll(f.T, f.kafka, f.kafka.Name(topic))
}

// write puts values on one partition, bypassing the gateway.
func (f *fixture) write(topic string, partition int32, values ...string) {
	f.Helper()
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, &kgo.Record{Topic: f.kafka.Name(topic), Partition: partition, Value: []byte(value)})
	}
	client := testenv.Client(f.T, f.kafka, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	require.NoError(f, client.ProduceSync(f.Context(), records...).FirstErr())
}

type record struct {
	Topic      string
	Key, Value json.RawMessage
	Partition  int32
	Offset     int64
}

// consumer returns the path of a new instance that starts at the earliest offset.
func (f *fixture) consumer(group, format, topic string, autoCommit bool) string {
	f.Helper()
	created := parse[map[string]string](f, f.must("POST", "/consumers/"+group, asPlain,
		fmt.Sprintf(`{"format":%q,"auto.offset.reset":"earliest","auto.commit.enable":"%t"}`, format, autoCommit)))
	path := "/consumers/" + group + "/instances/" + created["instance_id"]
	require.Equal(f, f.url+path, created["base_uri"])
	if topic != "" {
		f.must("POST", path+"/subscription", asPlain, `{"topics":["`+topic+`"]}`)
	}
	return path
}

func (f *fixture) fetch(instance, query string) []record {
	f.Helper()
	return parse[[]record](f, f.must("GET", instance+"/records?"+query, "*/*", ""))
}

// fetchAtLeast fetches until it has n records.
func (f *fixture) fetchAtLeast(n int, instance, query string) (records []record) {
	f.Helper()
	testenv.Eventually(f.T, "records", func() bool {
		records = append(records, f.fetch(instance, query)...)
		return len(records) >= n
	})
	return records
}

func values(records []record) (all []string) {
	for _, r := range records {
		all = append(all, string(r.Value))
	}
	return all
}

func numbers(from, to int) (all []string) {
	for n := from; n < to; n++ {
		all = append(all, fmt.Sprint(n))
	}
	return all
}

// registerOrderWithNote adds a version of the order with a last field "test_note", and returns its id.
func (f *fixture) registerOrderWithNote() int {
	f.Helper()
	subject := "/subjects/" + f.kafka.Name("orders") + "-value/versions"
	registry := &fixture{T: f.T, url: f.registry.URL, client: f.client}
	const asRegistry = "application/vnd.schemaregistry.v1+json"
	schema := parse[map[string]any](f, registry.must("GET", subject+"/latest/schema", asRegistry, ""))
	schema["fields"] = append(schema["fields"].([]any), map[string]any{"name": "test_note", "type": "string", "default": ""})
	return parse[struct{ ID int }](f, registry.must("POST", subject, asRegistry, `{"schema":`+quote(quote(schema))+`}`)).ID
}

// stallUpload returns once the gateway is waiting for a body that never comes.
func (f *fixture) stallUpload(path string) {
	f.Helper()
	body, sender := io.Pipe()
	request := httptest.NewRequest(http.MethodPost, f.url+path, body)
	request.Header.Set("Content-Type", asJSON)
	go func() {
		f.routes.ServeHTTP(httptest.NewRecorder(), request)
		_ = body.Close()
	}()
	f.Cleanup(func() { _ = sender.Close() })
	_, err := io.WriteString(sender, "{")
	require.NoError(f, err)
}
