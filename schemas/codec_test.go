package schemas_test

import (
	"bytes"
	"encoding/json"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/schemas"
)

func TestOurOwnRecordsNeedNoRegistry(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	before := w.requests.Load()

	value, err := w.orders.Encode(order)
	require.NoError(t, err)
	assert.Equal(t, framed(w.orders.ID(), orderBody), value)
	gotOrder, err := w.orders.Decode(t.Context(), value, nil)
	require.NoError(t, err)
	assert.Equal(t, order, gotOrder)

	value, err = w.results.Encode(result)
	require.NoError(t, err)
	gotResult, err := w.results.Decode(t.Context(), value, nil)
	require.NoError(t, err)
	assert.Equal(t, result, gotResult)

	assert.Equal(t, before, w.requests.Load())
}

func TestAHeaderMayNameTheSchema(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	latest, err := w.admin.SchemaByVersion(t.Context(), "orders-value", -1)
	require.NoError(t, err)
	guid := uuid.MustParse(latest.GUID)

	for _, header := range [][]byte{join([]byte{1}, guid[:]), framed(latest.ID)} {
		got, err := w.orders.Decode(t.Context(), orderBody, header)
		require.NoError(t, err)
		assert.Equal(t, order, got)
	}
	for reason, header := range map[string][]byte{
		"neither a schema id nor a GUID": []byte("\x01\x00\xff"),
		"the registry has no schema":     bytes.Repeat([]byte{1}, 17),
	} {
		_, err := w.orders.Decode(t.Context(), orderBody, header)
		requireUndecodable(t, err, reason)
	}
}

func requireUndecodable(t *testing.T, err error, reason string) {
	t.Helper()
	require.ErrorIs(t, err, schemas.ErrUndecodable)
	require.ErrorContains(t, err, reason)
	require.NotContains(t, err.Error(), "\n")
}

func TestMalformedRecordsAreUndecodable(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	id := w.orders.ID()
	afterID := orderBody[len(str("o1")):]
	farFuture := bytes.Replace(orderBody, long(order.CreatedAt.UnixMilli()), long(math.MaxInt64), 1)
	longs := w.withExtra(t, `{"type":"array","items":"long"}`)
	nulls := w.withExtra(t, `{"type":"array","items":"null"}`)
	nested := w.withExtra(t, `{"type":"array","items":{"type":"array","items":{"type":"record","name":"Empty","fields":[]}}}`)
	innerArrays := bytes.Repeat(join(long(1000), long(0)), 1000)

	for name, c := range map[string]struct {
		value  []byte
		reason string
	}{
		"null value":         {nil, "empty"},
		"empty value":        {[]byte{}, "empty"},
		"JSON":               {[]byte(`{"order_id":"o1"}`), "magic byte"},
		"wrong magic byte":   {join([]byte{1}, framed(id, orderBody)[1:]), "magic byte"},
		"half an id":         {[]byte{0, 0, 0}, "cut off"},
		"unknown schema id":  {framed(999, orderBody), "no schema 999"},
		"schema id zero":     {framed(0, orderBody), "no schema 0"},
		"negative schema id": {framed(-1, orderBody), "no registry can have"},
		"another event":      {framed(w.results.ID(), orderBody), "does not resolve"},
		"no payload":         {framed(id), "order_id: the record is cut off"},
		"cut before amount":  {framed(id, str("o1"), str("c1")), "amount: the record is cut off"},
		"trailing bytes":     {framed(id, orderBody, []byte{0}), "1 trailing bytes"},
		"huge string":        {framed(id, long(math.MaxInt64), orderBody), "cut off"},
		"negative length":    {framed(id, long(-1), orderBody), "negative"},
		"endless number":     {framed(id, bytes.Repeat([]byte{0xff}, 11)), "overflows"},
		"NUL":                {framed(id, str("o\x001"), afterID), "order_id contains NUL"},
		"invalid UTF-8":      {framed(id, str("o\xff"), afterID), "order_id is not valid UTF-8"},
		"impossible time":    {framed(id, farFuture), "created_at is outside"},
		"huge count":         {framed(longs, long(math.MaxInt64), orderBody), "more values"},
		"lowest count":       {framed(longs, long(math.MinInt64), orderBody), "more values"},
		"wrong block size":   {framed(longs, long(-1), long(9), long(7), long(0), orderBody), "claims 9"},
		"huge map":           {framed(w.withExtra(t, `{"type":"map","values":"null"}`), long(1<<40), orderBody), "more values"},
		"zero-width items":   {framed(nulls, long(1<<40), long(0), orderBody), "more values"},
		"nested zero-width":  {framed(nested, long(1000), innerArrays, long(0), orderBody), "more values"},
		"no such branch":     {framed(w.withExtra(t, `["null","long"]`), long(2), orderBody), "union branch 2"},
		"oversized int":      {framed(w.withExtra(t, `"int"`), long(1<<31), orderBody), "out of range"},
		"third boolean":      {framed(w.withExtra(t, `"boolean"`), []byte{2}, orderBody), "out of range"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := w.orders.Decode(t.Context(), c.value, nil)
			requireUndecodable(t, err, c.reason)
			assert.Zero(t, got)
		})
	}
}

func TestNoPrefixOfARecordDecodes(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	whole := framed(w.orders.ID(), orderBody)
	for n := range whole {
		_, err := w.orders.Decode(t.Context(), whole[:n], nil)
		assert.ErrorIs(t, err, schemas.ErrUndecodable, "%d bytes", n)
	}
}

func TestAnUnknownStatusIsNeitherPaidNorFailed(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	wider := strings.Replace(resultText, `"FAILED"]`, `"FAILED", "REFUNDED"]`, 1)
	body := join(str("o1"), long(2), long(1999), str("USD"), str(""), str(""), long(0))
	for reason, id := range map[string]int{"enum symbol 2": w.results.ID(), "REFUNDED": w.register(t, "unchecked", wider)} {
		_, err := w.results.Decode(t.Context(), framed(id, body), nil)
		requireUndecodable(t, err, reason)
	}
}

func TestEncodeRefusesWhatDecodeWould(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	for reason, spoil := range map[string]func(*schemas.PaymentCompleted){
		"failure_code contains NUL": func(p *schemas.PaymentCompleted) { p.FailureCode = "\x00" },
		"completed_at is outside":   func(p *schemas.PaymentCompleted) { p.CompletedAt = time.Unix(1<<40, 0) },
		"PENDING":                   func(p *schemas.PaymentCompleted) { p.Status = "PENDING" },
	} {
		spoiled := result
		spoil(&spoiled)
		_, err := w.results.Encode(spoiled)
		assert.ErrorContains(t, err, reason)
	}
}

// everyType holds each Avro type once, and everyValue is a value of it.
const everyType = `{"type":"record","name":"All","fields":[
	{"name":"a","type":"null"}, {"name":"b","type":"boolean"}, {"name":"c","type":"int"},
	{"name":"d","type":"float"}, {"name":"e","type":"double"}, {"name":"f","type":"bytes"},
	{"name":"g","type":{"type":"fixed","name":"Pair","size":2}},
	{"name":"h","type":{"type":"enum","name":"Side","symbols":["L","R"]}},
	{"name":"i","type":{"type":"array","items":["null","Side"]}},
	{"name":"j","type":{"type":"map","values":"string"}}]}`

var everyValue = join([]byte{1}, long(-7), make([]byte, 4+8), str("\x00\xff"), []byte("ab"), long(1),
	long(-2), long(3), long(0), long(1), long(1), long(0), long(1), str("k"), str("v"), long(0))

func TestUnknownFieldsOfEveryTypeAreSkipped(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	got, err := w.orders.Decode(t.Context(), framed(w.withExtra(t, everyType), everyValue, orderBody), nil)
	require.NoError(t, err)
	assert.Equal(t, order, got)
}

func FuzzDecode(f *testing.F) {
	w := newWorld(f)
	rich := w.withExtra(f, everyType)
	f.Add(framed(w.orders.ID(), orderBody), []byte(nil))
	f.Add(framed(rich, everyValue, orderBody), []byte(nil))
	f.Add(framed(w.withExtra(f, `{"type":"array","items":"null"}`), long(3), long(0), orderBody), []byte(nil))
	f.Add(join(everyValue, orderBody), framed(rich))
	f.Add(orderBody, bytes.Repeat([]byte{1}, 17))

	f.Fuzz(func(t *testing.T, value, header []byte) {
		event, err := w.orders.Decode(t.Context(), value, header)
		if err != nil {
			require.True(t, schemas.IsRecordFault(err), "the registry is up, so nothing else may wait: %v", err)
			return
		}
		_, err = w.orders.Decode(t.Context(), value[:len(value)-1], header)
		require.ErrorIs(t, err, schemas.ErrUndecodable, "a byte less")
		_, err = w.orders.Decode(t.Context(), join(value, []byte{0}), header)
		require.ErrorIs(t, err, schemas.ErrUndecodable, "a byte more")

		encoded, err := w.orders.Encode(event)
		require.NoError(t, err)
		again, err := w.orders.Decode(t.Context(), encoded, nil)
		require.NoError(t, err)
		require.Equal(t, event, again)
	})
}

// FuzzWriterSchema varies the writer's schema as well as the bytes.
func FuzzWriterSchema(f *testing.F) {
	w := newWorld(f)
	f.Add(withFields(orderText, `{"name":"extra","type":`+everyType+`}`), join(everyValue, orderBody))
	f.Add(withFields(orderText, `{"name":"extra","type":[],"default":null}`), orderBody)
	f.Add(strings.Replace(orderText, `"string"`, `["string"]`, 1), join(long(0), orderBody))
	f.Add(strings.Replace(orderText, `"string"`, `[]`, 1), orderBody)
	f.Add(withFields(orderText, `{"name":"parent","type":["null","OrderCreated"]}`), join(long(1), long(0), orderBody, orderBody))
	f.Add(strings.Replace(orderText, `"string"`, `"bytes"`, 1), orderBody)
	f.Add(strings.Replace(orderText, `"long"`, `["int","long"]`, 1), orderBody)

	id := 100 // a new one each time, since a schema is remembered by its id
	f.Fuzz(func(t *testing.T, text string, body []byte) {
		answer, err := json.Marshal(map[string]string{"schema": text + " "})
		require.NoError(t, err)
		w.answerWith(reply(200, string(answer)))
		id++
		event, err := w.orders.Decode(t.Context(), framed(id, body), nil)
		if err != nil {
			requireUndecodable(t, err, "schema")
			return
		}
		_, err = w.orders.Encode(event)
		require.NoError(t, err)
		_, err = w.orders.Decode(t.Context(), framed(id, body[:len(body)-1]), nil)
		require.ErrorIs(t, err, schemas.ErrUndecodable, "a byte less")
	})
}

func BenchmarkEncode(b *testing.B) {
	w := newWorld(b)
	b.ReportAllocs()
	for b.Loop() {
		if _, err := w.orders.Encode(order); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkDecode(b *testing.B) {
	w := newWorld(b)
	for name, value := range map[string][]byte{
		"our schema":   framed(w.orders.ID(), orderBody),
		"newer schema": framed(w.withExtra(b, `"string"`), str("SPRING"), orderBody),
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := w.orders.Decode(b.Context(), value, nil); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
