package schemas_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"example.com/payonce/schemas"
)

// serve answers every request with one schema, which a registry may hold although it would not take it today.
func (w *world) serve(t testing.TB, schema sr.Schema) {
	answer, err := json.Marshal(schema)
	require.NoError(t, err)
	w.answerWith(reply(200, string(answer)))
}

func TestNothingAboutAFieldThatWeDoNotReadStopsAnOrder(t *testing.T) {
	t.Parallel()
	w, id := newWorld(t), 100
	var wide []string
	for i := range 20_000 {
		wide = append(wide, fmt.Sprintf(`{"name":"f%d","type":["null","string"]}`, i))
	}
	for name, c := range map[string]struct {
		field string
		value []byte
	}{
		"a default of a later branch": {`{"name":"x","type":["string","null"],"default":null}`, long(1)},
		"a default of no branch":      {`{"name":"x","type":["null","long"],"default":"none"}`, long(0)},
		"a wrong default":             {`{"name":"x","type":"long","default":null}`, long(5)},
		"a wrong default of an enum":  {`{"name":"x","type":{"type":"enum","name":"E","symbols":["A"],"default":"B"}}`, long(0)},
		"a bad decimal":               {`{"name":"x","type":{"type":"bytes","logicalType":"decimal","precision":"x","scale":-1}}`, str("1")},
		"a logical type of no name":   {`{"name":"x","type":{"type":"long","logicalType":7}}`, long(5)},
		"two times in a union": {
			`{"name":"x","type":[{"type":"long","logicalType":"timestamp-nanos"},{"type":"long","logicalType":"timestamp-micros"}]}`,
			join(long(1), long(5)),
		},
		"odd names":            {`{"name":"größe-1 $","type":{"type":"enum","name":"1-a","namespace":"my-team","symbols":["n/a"]}}`, long(0)},
		"odd attributes":       {`{"name":"x","type":"long","aliases":["a b",3],"doc":{"en":"?"},"order":"UP","Type":"int"}`, long(5)},
		"an alias of our name": {`{"name":"x","aliases":["amount"],"type":"long"}`, long(5)},
		"a type in a type":     {`{"name":"x","type":{"type":{"type":"long"}}}`, long(5)},
		"a type in no namespace": {
			`{"name":"x","type":{"type":"fixed","name":"F","namespace":"","size":1}},{"name":"y","type":"F"}`, []byte("ab"),
		},
		"a recursive type": {
			`{"name":"x","type":{"type":"record","name":"Node","fields":[{"name":"next","type":["null","Node"]}]}}`,
			join(bytes.Repeat(long(1), 400), long(0)),
		},
		"an order in an order": {`{"name":"x","type":["null","OrderCreated"]}`, join(long(1), long(0), orderBody)},
		"a large fixed":        {`{"name":"x","type":{"type":"fixed","name":"F","size":500000}}`, make([]byte, 500_000)},
		"broken text":          {`{"name":"x","type":"string"}`, str("\xff\x00")},
		"a big map":            {`{"name":"x","type":{"type":"map","values":"null"}}`, join(long(500_000), make([]byte, 500_001))},
		"a long doc":           {`{"name":"x","type":"null","doc":"` + strings.Repeat("d", 900_000) + `"}`, nil},
		"many fields":          {strings.Join(wide, ","), make([]byte, len(wide))},
		"a deep type":          {`{"name":"x","type":` + strings.Repeat(`{"type":"array","items":`, 990) + `"long"` + strings.Repeat("}", 991), long(0)},
		"doubling defaults": {
			strings.Join(doubling(40, `{"name":"a","type":{"type":"array","items":"PREVIOUS"},"default":[{},{},{},{}]}`), ","), make([]byte, 40),
		},
	} {
		w.serve(t, sr.Schema{Schema: withFields(orderText, c.field)})
		id++
		got, err := w.orders.Decode(t.Context(), framed(id, c.value, orderBody), nil)
		if assert.NoError(t, err, name) {
			assert.Equal(t, order, got, name)
		}
	}
}

// retyped returns our order schema with another type for one field.
func retyped(t testing.TB, name, fieldType string) string {
	var record map[string]any
	require.NoError(t, json.Unmarshal([]byte(orderText), &record))
	for _, field := range record["fields"].([]any) {
		if field := field.(map[string]any); field["name"] == name {
			field["type"] = json.RawMessage(fieldType)
		}
	}
	text, err := json.Marshal(record)
	require.NoError(t, err)
	return string(text)
}

func TestAFieldThatWeReadIsReadRightlyOrRefusedByName(t *testing.T) {
	t.Parallel()
	w, id := newWorld(t), 100
	ours := map[string][]byte{"customer_id": str("c1"), "amount": long(1999), "created_at": long(order.CreatedAt.UnixMilli())}
	micros := long(order.CreatedAt.UnixMicro())
	for _, c := range []struct {
		field, fieldType string
		value            []byte
		refusal          string
	}{
		{"customer_id", `["null","string"]`, join(long(1), str("c1")), ""},
		{"customer_id", `["null","string"]`, long(0), "it is null"},
		{"customer_id", `["long","string"]`, join(long(0), long(7)), "long is not string"},
		{"customer_id", `{"type":"string","avro.java.string":"String"}`, str("c1"), ""},
		{"customer_id", `{"type":"string","logicalType":"uuid"}`, str("c1"), ""},
		{"customer_id", `"bytes"`, str("c1"), ""},
		{"customer_id", `{"type":"bytes","logicalType":"decimal","precision":4}`, str("c1"), "decimal is not string"},
		{"amount", `["int","null"]`, join(long(0), long(1999)), ""},
		{"amount", `"double"`, make([]byte, 8), "double is not long"},
		{"created_at", `"long"`, ours["created_at"], ""},
		{"created_at", `["null",{"type":"long","logicalType":"timestamp-millis"}]`, join(long(1), ours["created_at"]), ""},
		{"created_at", `["null",{"type":"long","logicalType":"timestamp-micros"}]`, join(long(1), micros), "timestamp-micros is not"},
		{"created_at", `{"type":"long","logicalType":"timestamp-micros"}`, micros, "timestamp-micros is not"},
		{"created_at", `{"type":"long","logicalType":"timestamp-nanos"}`, micros, "timestamp-nanos is not"},
		{"created_at", `{"type":"long","logicalType":"local-timestamp-millis"}`, micros, "local-timestamp-millis is not"},
		{"created_at", `{"type":"int","logicalType":"date"}`, long(19_000), "date is not"},
	} {
		w.serve(t, sr.Schema{Schema: retyped(t, c.field, c.fieldType)})
		id++
		got, err := w.orders.Decode(t.Context(), framed(id, bytes.Replace(orderBody, ours[c.field], c.value, 1)), nil)
		if c.refusal != "" {
			assert.ErrorIs(t, err, schemas.ErrUndecodable, c.fieldType)
			assert.ErrorContains(t, err, "field "+c.field+": "+c.refusal)
		} else if assert.NoError(t, err, c.fieldType) {
			assert.Equal(t, order, got, c.fieldType)
		}
	}
}

func TestANullTakesOurDefaultAndFieldsMayComeInAnyOrder(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	text := strings.Replace(without(t, resultV1Text, "provider_ref", "failure_code"), `"fields":[`,
		`"fields":[{"name":"failure_code","type":"string"},{"name":"provider_ref","type":["null","string"]},`, 1)
	body := join(str("card_declined"), long(0), str("o1"), long(1), long(1999), str("USD"), long(result.CompletedAt.UnixMilli()))
	got, err := w.results.Decode(t.Context(), framed(w.register(t, "unchecked", text), body), nil)
	require.NoError(t, err)
	want := result
	want.ProviderRef = ""
	assert.Equal(t, want, got)
}

func TestAFieldsTypeMayComeFromAnotherSubject(t *testing.T) {
	t.Parallel()
	w, ctx := newWorld(t), t.Context()
	w.register(t, "geo/country", `{"type":"enum","name":"geo.Country","symbols":["DE","FR"]}`)
	country := sr.SchemaReference{Name: "geo.Country", Subject: "geo/country", Version: 1}
	_, err := w.admin.CreateSchema(ctx, "address", sr.Schema{
		Schema: `{"type":"record","name":"geo.Address","fields":[{"name":"country","type":"Country"}]}`, References: []sr.SchemaReference{country},
	})
	require.NoError(t, err)
	created, err := w.admin.CreateSchema(ctx, "orders-value", sr.Schema{
		Schema:     withFields(orderText, `{"name":"test_address","type":["null","geo.Address"],"default":null}`),
		References: []sr.SchemaReference{{Name: "geo.Address", Subject: "address", Version: 1}},
	})
	require.NoError(t, err)
	value := framed(created.ID, long(1), long(1), orderBody)

	w.deny("/subjects/address/", reply(403, `{"error_code":40301}`))
	_, err = w.orders.Decode(ctx, value, nil)
	require.ErrorIs(t, err, schemas.ErrWithheld)
	w.heal()

	got, err := w.orders.Decode(ctx, value, nil)
	require.NoError(t, err)
	assert.Equal(t, order, got)
}

func TestReferencesAreBounded(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		next    func(version int) int
		padding int
		refusal string
	}{
		"a cycle":          {func(v int) int { return v%100 + 1 }, 0, ""},
		"an endless chain": {func(v int) int { return v + 1 }, 0, "more than 100 others"},
		"too much text":    {func(v int) int { return v + 1 }, 300_000, "larger than 1 MiB"},
	} {
		w := newWorld(t)
		w.answerWith(func(rw http.ResponseWriter, req *http.Request) {
			var version int
			schema := sr.Schema{Schema: withFields(orderText, `{"name":"x","type":"t.T1"}`)}
			if _, err := fmt.Sscanf(req.URL.Path, "/subjects/t/versions/%d", &version); err == nil {
				schema.Schema = fmt.Sprintf(`{"type":"record","name":"t.T%d","fields":[{"name":"next","type":["null","T%d"]}]}%*s`,
					version, c.next(version), c.padding, "")
			}
			schema.References = []sr.SchemaReference{{Name: "next", Subject: "t", Version: c.next(version)}}
			rw.Header().Set("Content-Type", "application/json")
			assert.NoError(t, json.NewEncoder(rw).Encode(schema))
		})
		before := w.requests.Load()
		_, err := w.orders.Decode(t.Context(), framed(77, long(1), long(0), orderBody), nil)
		if c.refusal == "" {
			assert.NoError(t, err, name)
		} else {
			requireUndecodable(t, err, c.refusal)
		}
		assert.LessOrEqual(t, w.requests.Load()-before, int64(101), name)
	}
}
