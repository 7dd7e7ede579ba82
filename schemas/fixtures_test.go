package schemas_test

import (
	_ "embed"
	"encoding/binary"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/iskorotkov/avro/v2"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"example.com/payonce/internal/embedded"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/schemas"
)

// The tests spell out the fields of each event's first released version. Fields that were
// appended since have their defaults, so that adding one breaks no test. For the same reason,
// the fields that the tests make up have names that no real field is likely to take.
var (
	//go:embed released/order_created.v1.avsc
	orderV1Text string
	//go:embed released/payment_completed.v1.avsc
	resultV1Text string

	orderText  = schemas.Text[schemas.OrderCreated]()
	resultText = schemas.Text[schemas.PaymentCompleted]()

	order = withDefaultsAfter("created_at", schemas.OrderCreated{
		OrderID: "o1", CustomerID: "c1", Amount: 1999, Currency: "USD",
		PaymentMethod: "pm_card_visa", CreatedAt: time.UnixMilli(1_700_000_000_123).UTC(),
	})
	result = withDefaultsAfter("completed_at", schemas.PaymentCompleted{
		OrderID: "o1", Status: schemas.StatusFailed, Amount: 1999, Currency: "USD",
		ProviderRef: "pi_1", FailureCode: "card_declined", CompletedAt: order.CreatedAt,
	})

	// orderBody is order in Avro, written by hand so that it owes nothing to the codec.
	orderBody = join(str("o1"), str("c1"), long(1999), str("USD"), str("pm_card_visa"), long(1_700_000_000_123),
		testenv.DefaultsAfter(orderText, "created_at"))
)

// withDefaultsAfter gives their defaults to the fields that E's schema has after the named one.
func withDefaultsAfter[E schemas.Event](lastField string, event E) E {
	fields := avro.MustParse(schemas.Text[E]()).(*avro.RecordSchema).Fields()
	last := slices.IndexFunc(fields, func(f *avro.Field) bool { return f.Name() == lastField })
	later, err := avro.NewRecordSchema("Later", "", fields[last+1:])
	if err == nil {
		err = avro.Unmarshal(later, testenv.DefaultsAfter(schemas.Text[E](), lastField), &event)
	}
	if err != nil {
		panic(err)
	}
	if order, ok := any(&event).(*schemas.OrderCreated); ok {
		order.Metadata = nil // as Decode gives an empty map
	}
	return event
}

func long(n int64) []byte         { return binary.AppendVarint(nil, n) }
func str(s string) []byte         { return append(long(int64(len(s))), s...) }
func join(parts ...[]byte) []byte { return slices.Concat(parts...) }

func framed(id int, body ...[]byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(id)), join(body...)...)
}

// withFields returns a record schema with more fields in front of its own.
func withFields(text string, fields ...string) string {
	return strings.Replace(text, `"fields": [`, `"fields": [`+strings.Join(fields, ",")+",", 1)
}

// without returns a record schema less the named fields.
func without(t testing.TB, text string, names ...string) string {
	t.Helper()
	var record map[string]any
	require.NoError(t, json.Unmarshal([]byte(text), &record))
	record["fields"] = slices.DeleteFunc(record["fields"].([]any), func(field any) bool {
		return slices.Contains(names, field.(map[string]any)["name"].(string))
	})
	edited, err := json.Marshal(record)
	require.NoError(t, err)
	return string(edited)
}

// world is an embedded registry with both events set up, behind a switch that
// lets a test answer in its place.
type world struct {
	url      string
	registry *schemas.Registry
	admin    *sr.Client
	orders   *schemas.Codec[schemas.OrderCreated]
	results  *schemas.Codec[schemas.PaymentCompleted]

	real     http.Handler
	instead  atomic.Pointer[http.HandlerFunc]
	requests atomic.Int64
}

func newWorld(t testing.TB) *world {
	t.Helper()
	w, ctx := &world{}, t.Context()
	var err error
	w.real, err = embedded.NewRegistry("")
	require.NoError(t, err)
	server := httptest.NewServer(w)
	t.Cleanup(server.Close)
	w.url = server.URL

	w.admin, err = sr.NewClient(sr.URLs(w.url), sr.HTTPClient(server.Client()))
	require.NoError(t, err)
	require.NoError(t, w.admin.SetCompatibility(ctx, sr.SetCompatibility{Level: sr.CompatNone}, "unchecked")[0].Err)
	w.registry, err = schemas.NewRegistry(schemas.RegistryConfig{URL: w.url})
	require.NoError(t, err)
	require.NoError(t, schemas.Register[schemas.OrderCreated](ctx, w.registry, "orders"))
	require.NoError(t, schemas.Register[schemas.PaymentCompleted](ctx, w.registry, "payments"))
	w.orders, err = schemas.NewCodec[schemas.OrderCreated](ctx, w.registry, "orders")
	require.NoError(t, err)
	w.results, err = schemas.NewCodec[schemas.PaymentCompleted](ctx, w.registry, "payments")
	require.NoError(t, err)
	return w
}

func (w *world) ServeHTTP(rw http.ResponseWriter, req *http.Request) {
	w.requests.Add(1)
	if instead := w.instead.Load(); instead != nil {
		(*instead)(rw, req)
		return
	}
	w.real.ServeHTTP(rw, req)
}

func (w *world) answerWith(handler http.HandlerFunc) { w.instead.Store(&handler) }
func (w *world) heal()                               { w.instead.Store(nil) }

func reply(status int, body string) http.HandlerFunc {
	return func(rw http.ResponseWriter, _ *http.Request) {
		if strings.HasPrefix(body, "{") {
			rw.Header().Set("Content-Type", "application/json")
		}
		rw.WriteHeader(status)
		_, _ = rw.Write([]byte(body))
	}
}

// register adds a schema as another producer would. The subject "unchecked"
// takes incompatible ones.
func (w *world) register(t testing.TB, subject, text string) int {
	t.Helper()
	id, err := w.admin.RegisterSchema(t.Context(), subject, sr.Schema{Schema: text}, -1, -1)
	require.NoError(t, err)
	return id
}

// withExtra registers our order schema with one unknown field in front.
func (w *world) withExtra(t testing.TB, fieldType string) int {
	t.Helper()
	return w.register(t, "unchecked", withFields(orderText, `{"name":"extra","type":`+fieldType+`}`))
}
