package gateway_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/testenv"
	"example.com/payonce/schemas"
	"example.com/payonce/services/gateway"
)

// avroOrder is order(id) as the pipeline's own codec writes it.
func (f *fixture) avroOrder(id string) []byte {
	var event schemas.OrderCreated
	text := strings.Replace(f.orderAsRead(id), "1700000000000", quote(time.UnixMilli(1700000000000)), 1)
	require.NoError(f, json.Unmarshal([]byte(text), &event))
	value, err := f.orders.Encode(event)
	require.NoError(f, err)
	return value
}

// orderAsRead is order(id) as a consumer gets it back: with the defaults of any fields that
// were added since the first released version, in the schema's order.
func (f *fixture) orderAsRead(id string) string {
	text := strings.TrimSuffix(order(id), "}")
	for _, field := range parse[struct{ Fields []map[string]any }](f, schemas.Text[schemas.OrderCreated]()).Fields {
		if value, ok := field["default"]; ok {
			text += "," + quote(field["name"]) + ":" + quote(value)
		}
	}
	return text + "}"
}

func TestEveryFormatWritesTheBytesThatThePipelineWould(t *testing.T) {
	f := start(t)
	text, id := quote(schemas.Text[schemas.OrderCreated]()), f.orders.ID()
	requests := map[string][2]string{
		"by-text": {asAvro, `{"value_schema":` + text + `,"key_schema":"\"string\"","records":[{"key":"by-text","value":` + order("by-text") + `}]}`},
		"by-id":   {asAvro + "; charset=utf-8", fmt.Sprintf("\ufeff"+`{"value_schema_id":%d,"records":[{"value":%s}]}`+"\r\n", id, order("by-id"))},
		"json":    {strings.ToUpper(asJSON), `{"records":[{"key":"json","value":` + order("json") + `}]}`},
		"binary":  {asBinary, `{"records":[{"value":` + quote(f.avroOrder("binary")) + `}]}`},
	}
	answers := map[string]string{}
	for key, request := range requests {
		answers[key] = f.must("POST", "/topics/orders", request[0], request[1])
	}

	javaLike := kgo.StickyKeyPartitioner(nil).ForTopic("orders")
	stored := f.stored("orders")
	require.Len(t, stored, len(requests))
	for _, r := range stored {
		key, schemaID := string(r.Key), any(id)
		if key == "binary" {
			schemaID = nil
		}
		require.Equal(t, f.avroOrder(key), r.Value)
		require.EqualValues(t, javaLike.Partition(r, 2), r.Partition)
		require.JSONEq(t, fmt.Sprintf(`{"offsets":[{"partition":%d,"offset":%d,"error_code":null,"error":null}],"key_schema_id":null,"value_schema_id":%s}`,
			r.Partition, r.Offset, quote(schemaID)), answers[key])
	}
}

func TestOneBadRecordWritesNothingAndIsNamed(t *testing.T) {
	f := start(t)
	payment, err := f.payments.Encode(schemas.PaymentCompleted{OrderID: "o", Status: schemas.StatusPaid, CompletedAt: time.Now()})
	require.NoError(t, err)
	good := map[string]string{asJSON: `{"value":` + order("good") + `}`, asBinary: `{"value":` + quote(f.avroOrder("good")) + `}`}
	changed := func(old, replacement string) string {
		return `{"value":` + strings.Replace(order("o"), old, replacement, 1) + `}`
	}
	for _, c := range []struct {
		mediaType, record string
		code              int
		says              string
	}{
		{asJSON, changed("1999", "19.99"), 42203, "field amount: must be a whole number"},
		{asJSON, changed(`"amount":1999,`, ""), 42203, "field amount: is missing"},
		{asJSON, changed(`"amount"`, `"amount":1,"amount"`), 400, "duplicate"},
		{asJSON, changed("c1", "\xff"), 400, "UTF-8"},
		{asJSON, changed("c1", strings.Repeat("c", 1_000_000)), 413, "limit"},
		{asJSON, `{"key":"other","value":` + order("o") + `}`, 42203, "order_id"},
		{asJSON, `{"key":7,"value":` + order("o") + `}`, 42203, "string"},
		{asJSON, `{"partition":2,"value":` + order("o") + `}`, 40402, "0 to 1"},
		{asJSON, `{"partition":-1,"value":` + order("o") + `}`, 40402, "0 to 1"},
		{asJSON, `{"valeu":1}`, 422, "valeu"},
		{asJSON, `{"value":null}`, 42203, "missing"},
		{asJSON, `null`, 422, "object"},
		{asBinary, `{"value":"not base64"}`, 422, "base64"},
		{asBinary, `{"value":` + quote([]byte(order("o"))) + `}`, 42203, "magic byte"},
		{asBinary, `{"value":` + quote(f.avroOrder("o")[:12]) + `}`, 42203, "cut off"},
		{asBinary, `{"value":` + quote(append(f.avroOrder("o"), 0)) + `}`, 42203, "trailing"},
		{asBinary, `{"value":` + quote(payment) + `}`, 42203, "not registered under"},
	} {
		ok := good[c.mediaType]
		r := f.refused(c.code, f.call("POST", "/topics/orders", c.mediaType, `{"records":[`+ok+`,`+c.record+`,`+ok+`]}`))
		require.Equal(t, new(1), r.Record, r.Message)
		require.Contains(t, r.Message, c.says)
		require.Equal(t, "not_written", r.Outcome)
	}
	require.JSONEq(t, `{"beginning_offset":0,"end_offset":0}`, f.must("GET", "/topics/orders/partitions/0/offsets", asPlain, ""))
	require.Empty(t, f.stored("orders"))
}

func TestARequestThatIsWrongAsAWholeIsRefused(t *testing.T) {
	f := start(t)
	records := `"records":[{"value":` + order("o") + `}]}`
	newer := strings.Replace(schemas.Text[schemas.OrderCreated](), `"fields": [`, `"fields": [{"name":"n","type":"int","default":0},`, 1)
	for _, c := range []struct {
		code                  int
		path, mediaType, body string
	}{
		{40401, "private", asJSON, `{` + records},
		{40301, "payments", asJSON, `{` + records},
		{40402, "orders/partitions/9", asJSON, `{` + records},
		{415, "orders", "application/x-www-form-urlencoded", `{` + records},
		{42202, "orders", asAvro, `{` + records},
		{42205, "orders", asAvro, `{"value_schema":"{",` + records},
		{42205, "orders", asAvro, `{"value_schema":` + quote(newer) + `,` + records},
		{42205, "orders", asAvro, `{"value_schema_id":999,` + records},
		{42205, "orders", asAvro, fmt.Sprintf(`{"value_schema_id":%d,`, f.payments.ID()) + records},
		{42205, "orders", asJSON, `{"key_schema":"\"int\"",` + records},
		{422, "orders", asJSON, `{"records":[]}`},
		{422, "notes", asJSON, `{"records":[` + strings.Repeat(`{},`, 10_000) + `{}]}`},
		{400, "orders", asJSON, `{"records":[`},
		{400, "notes", asJSON, `{"records":[{"value":` + strings.Repeat("[", 100_000)},
		{413, "notes", asJSON, strings.Repeat(" ", 1<<20+1)},
	} {
		require.Equal(t, "not_written", f.refused(c.code, f.call("POST", "/topics/"+c.path, c.mediaType, c.body)).Outcome)
	}
	f.url = f.registry.URL
	require.JSONEq(t, `[1]`, f.must("GET", "/subjects/"+f.kafka.Name("orders")+"-value/versions", "", ""), "nothing was registered")
}

func TestValuesAreNotWrittenUncheckedWhileTheRegistryIsAway(t *testing.T) {
	f := start(t)
	f.registryAway.Store(true)
	r := f.refused(50003, f.call("POST", "/topics/orders", asJSON, `{"records":[{"value":1}]}`))
	require.Equal(t, "not_written", r.Outcome)
}

func TestARecordThatKafkaRefusesTakesTheOthersWithIt(t *testing.T) {
	if !testenv.RealKafka() {
		t.Skip("needs a broker that enforces a topic's max.message.bytes")
	}
	f := start(t)
	limit := []kadm.AlterConfig{{Name: "max.message.bytes", Value: new("1000")}}
	_, err := kadm.NewClient(testenv.Client(t, f.kafka)).AlterTopicConfigs(t.Context(), limit, f.kafka.Name("notes"))
	require.NoError(t, err)
	testenv.AwaitConfigs(t, f.kafka)
	require.Contains(t, f.must("GET", "/topics/notes", asPlain, ""), `"max.message.bytes":"1000"`)
	noise := make([]byte, 5000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)

	r := f.refused(413, f.call("POST", "/topics/notes", asJSON, `{"records":[{"partition":0,"value":1},{"partition":1,"value":`+quote(noise)+`}]}`))
	require.Equal(t, new(1), r.Record)
	require.Equal(t, "not_written", r.Outcome)
	require.Contains(t, r.Message, "max.message.bytes")
	f.must("POST", "/topics/notes/partitions/0", asJSON, `{"records":[{"value":2}]}`)
	stored := f.stored("notes")
	require.Len(t, stored, 1)
	require.Equal(t, "2", string(stored[0].Value))
}

func TestARecordWithoutAKeyIsRefusedByACompactedTopic(t *testing.T) {
	if !testenv.RealKafka() {
		require.Empty(t, os.Getenv("PAYONCE_TEST_REQUIRE_REAL"), "PAYONCE_TEST_BROKERS is not set")
		t.Skip("needs a broker that checks the keys of a compacted topic")
	}
	f := start(t)
	compact := []kadm.AlterConfig{{Name: "cleanup.policy", Value: new("compact")}}
	_, err := kadm.NewClient(testenv.Client(t, f.kafka)).AlterTopicConfigs(t.Context(), compact, f.kafka.Name("notes"))
	require.NoError(t, err)
	testenv.AwaitConfigs(t, f.kafka)

	r := f.refused(422, f.call("POST", "/topics/notes/partitions/0", asJSON, `{"records":[{"value":1}]}`))
	require.Contains(t, r.Message, "key")
	f.must("POST", "/topics/notes/partitions/0", asJSON, `{"records":[{"key":"k","value":2}]}`)
	require.Len(t, f.stored("notes"), 1)
}

func TestMoreRequestsThanProducersAllCommit(t *testing.T) {
	f := start(t, func(c *gateway.Config) { c.Transactions = 2 })
	var requests sync.WaitGroup
	for n := range 12 {
		requests.Go(func() {
			got := f.call("POST", "/topics/notes", asJSON, fmt.Sprintf(`{"records":[{"partition":0,"value":%d},{"partition":1,"value":%[1]d}]}`, n))
			assert.Equal(t, http.StatusOK, got.status, got.body)
		})
	}
	requests.Wait()
	byPartition := map[int32][]string{}
	stored := f.stored("notes")
	require.Len(t, stored, 24)
	for _, r := range stored {
		byPartition[r.Partition] = append(byPartition[r.Partition], string(r.Value))
	}
	require.ElementsMatch(t, numbers(0, 12), byPartition[0])
	require.ElementsMatch(t, numbers(0, 12), byPartition[1])
}

func TestMetadataShowsOnlyServedTopics(t *testing.T) {
	f := start(t)
	require.JSONEq(t, `["notes","orders","payments"]`, f.must("GET", "/topics", asPlain, ""))
	type partition struct {
		Partition int
		Replicas  []struct {
			Leader bool
			InSync bool `json:"in_sync"`
		}
	}
	topic := parse[struct {
		Name       string
		Configs    map[string]string
		Partitions []partition
	}](f, f.must("GET", "/topics/orders", asPlain, ""))
	require.Equal(t, "orders", topic.Name)
	require.Equal(t, "delete", topic.Configs["cleanup.policy"])
	require.Len(t, topic.Partitions, 2)
	require.True(t, topic.Partitions[1].Replicas[0].InSync)
	require.Equal(t, topic.Partitions, parse[[]partition](f, f.must("GET", "/topics/orders/partitions", asPlain, "")))
	require.Equal(t, topic.Partitions[1], parse[partition](f, f.must("GET", "/topics/orders/partitions/1", asPlain, "")))
	f.refused(40401, f.call("GET", "/topics/private", asPlain, ""))
	f.refused(404, f.call("DELETE", "/topics/orders", asPlain, ""))
}
