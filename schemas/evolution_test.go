package schemas_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/iskorotkov/avro/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/avrocodec"
	"example.com/payonce/schemas"
)

// events lists every event by the name of its .avsc file.
var events = map[string]struct {
	text   string
	goType reflect.Type
}{
	"order_created":     {schemas.Text[schemas.OrderCreated](), reflect.TypeFor[schemas.OrderCreated]()},
	"payment_completed": {schemas.Text[schemas.PaymentCompleted](), reflect.TypeFor[schemas.PaymentCompleted]()},
	"payment_command":   {schemas.Text[schemas.PaymentCommand](), reflect.TypeFor[schemas.PaymentCommand]()},
	"payment_event":     {schemas.Text[schemas.PaymentEvent](), reflect.TypeFor[schemas.PaymentEvent]()},
}

func TestOldAndNewProducersSideBySide(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	older := w.register(t, "payments-value", without(t, resultV1Text, "provider_ref", "failure_code"))
	newer := w.register(t, "payments-value", withFields(resultText, `{"name":"test_fee","type":["null","long"],"default":null}`))
	reordered := w.register(t, "payments-value", strings.Replace(resultText, `"PAID", "FAILED"`, `"FAILED", "PAID"`, 1))

	ours, err := w.results.Encode(result)
	require.NoError(t, err)
	body, at := ours[5:], long(result.CompletedAt.UnixMilli())
	bare, paid := result, result
	bare.ProviderRef, bare.FailureCode = "", ""
	paid.Status = schemas.StatusPaid

	for range 2 { // first fetched, then remembered
		for _, c := range []struct {
			value []byte
			want  schemas.PaymentCompleted
		}{
			{framed(older, str("o1"), long(1), long(1999), str("USD"), at), bare},
			{ours, result},
			{framed(newer, long(1), long(59), body), result},
			{framed(reordered, body), paid}, // the same index is the other symbol
		} {
			got, err := w.results.Decode(t.Context(), c.value, nil)
			require.NoError(t, err)
			assert.Equal(t, c.want, got)
		}
	}

	restarted, err := schemas.NewCodec[schemas.PaymentCompleted](t.Context(), w.registry, "payments")
	require.NoError(t, err)
	assert.Equal(t, w.results.ID(), restarted.ID(), "a producer writes its own version, not the latest")
}

func TestANarrowerAmountIsWidened(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	id := w.register(t, "unchecked", strings.Replace(orderText, `"amount", "type": "long"`, `"amount", "type": "int"`, 1))
	got, err := w.orders.Decode(t.Context(), framed(id, orderBody), nil)
	require.NoError(t, err)
	assert.Equal(t, order, got)
}

// checkReleased demands that a schema be among its released versions, and that
// it and each of them can read the other.
func checkReleased(released fs.FS, name, text string) error {
	current, err := avrocodec.Parse(text)
	if err != nil {
		return err
	}
	files, err := fs.Glob(released, name+".v*.avsc")
	if err != nil {
		return err
	}
	unreleased := fmt.Errorf("copy %s.avsc to released/%[1]s.v%d.avsc", name, len(files)+1)
	for _, file := range files {
		data, err := fs.ReadFile(released, file)
		if err != nil {
			return err
		}
		version, err := avrocodec.Parse(string(data))
		if err == nil {
			err = errors.Join(current.CanRead(version), version.CanRead(current), current.Resolves(version))
		}
		if err != nil {
			return fmt.Errorf("%s.avsc breaks %s: %w", name, file, err)
		}
		if reflect.DeepEqual(bytes.Fields(data), bytes.Fields([]byte(text))) {
			unreleased = nil
		}
	}
	return unreleased
}

func TestSchemasAreCompatibleWithEveryRelease(t *testing.T) {
	t.Parallel()
	files, err := fs.Glob(os.DirFS("."), "*.avsc")
	require.NoError(t, err)
	require.Len(t, files, len(events), "list every .avsc file in events")
	for name, event := range events {
		assert.NoError(t, checkReleased(os.DirFS("released"), name, event.text))
	}
}

func TestTheReleaseCheckCanFail(t *testing.T) {
	t.Parallel()
	v1 := withFields(orderV1Text, `{"name":"note","type":"string","default":""}`)
	compatible := withFields(orderV1Text, `{"name":"coupon","type":"string","default":""}`)
	released := fstest.MapFS{"e.v1.avsc": {Data: []byte(v1)}, "e.v2.avsc": {Data: []byte(orderV1Text)}}
	require.NoError(t, checkReleased(released, "e", orderV1Text))
	assert.EqualError(t, checkReleased(released, "e", compatible), "copy e.avsc to released/e.v3.avsc")

	for change, text := range map[string]string{
		"a required field added":   withFields(orderV1Text, `{"name":"coupon","type":"string"}`),
		"a required field dropped": without(t, orderV1Text, "amount"),
		"a field renamed":          strings.Replace(orderV1Text, `"amount"`, `"total"`, 1),
		"a type widened":           strings.Replace(orderV1Text, `"amount", "type": "long"`, `"amount", "type": "double"`, 1),
		"a unit changed":           strings.Replace(orderV1Text, "timestamp-millis", "timestamp-micros", 1),
		"an old name reused":       withFields(orderV1Text, `{"name":"note","type":"long","default":0}`),
	} {
		released["e.v3.avsc"] = &fstest.MapFile{Data: []byte(text)} // releasing it must not help
		assert.ErrorContains(t, checkReleased(released, "e", text), "breaks e.v1.avsc", change)
	}
}

// checkGoType demands that a struct have a record's fields and no others.
func checkGoType(goType reflect.Type, text string) error {
	schema, err := avro.ParseWithCache(text, "", &avro.SchemaCache{})
	if err != nil {
		return err
	}
	want, got := map[string]reflect.Type{}, map[string]reflect.Type{}
	for _, field := range schema.(*avro.RecordSchema).Fields() {
		if want[field.Name()] = goTypes[field.Type().String()]; want[field.Name()] == nil {
			return fmt.Errorf("field %s: add %s to goTypes", field.Name(), field.Type())
		}
	}
	for field := range goType.Fields() {
		name := field.Tag.Get("avro")
		if got[name] = field.Type; field.Type.Kind() == reflect.String && want[name] == goTypes[`"string"`] {
			got[name] = want[name] // a string may have a named type
		}
	}
	if len(got) != goType.NumField() || !reflect.DeepEqual(want, got) {
		return fmt.Errorf("%s has %v, but its schema has %v", goType, got, want)
	}
	return nil
}

// goTypes gives the Go type for each Avro type, in its canonical form.
var goTypes = map[string]reflect.Type{
	`"string"`: reflect.TypeFor[string](),
	`"long"`:   reflect.TypeFor[int64](),
	`"int"`:    reflect.TypeFor[int32](),
	`"bytes"`:  reflect.TypeFor[[]byte](),
	`["null",{"type":"long","logicalType":"timestamp-millis"}]`: reflect.TypeFor[*time.Time](),
	`"boolean"`:                        reflect.TypeFor[bool](),
	`["null","string"]`:                reflect.TypeFor[*string](),
	`["null","long"]`:                  reflect.TypeFor[*int64](),
	`{"type":"map","values":"string"}`: reflect.TypeFor[map[string]string](),
	`{"type":"long","logicalType":"timestamp-millis"}`: reflect.TypeFor[time.Time](),
	fmt.Sprintf(`{"name":"payonce.PaymentStatus","type":"enum","symbols":[%q,%q]}`,
		schemas.StatusPaid, schemas.StatusFailed): reflect.TypeFor[schemas.PaymentStatus](),
}

func TestGoTypesMatchTheirSchemas(t *testing.T) {
	t.Parallel()
	for _, event := range events {
		assert.NoError(t, checkGoType(event.goType, event.text))
	}
}

func TestTheDriftCheckCanFail(t *testing.T) {
	t.Parallel()
	event := events["payment_completed"]
	for drift, text := range map[string]string{
		"a field only in the schema": withFields(event.text, `{"name":"test_note","type":"string","default":""}`),
		"a field only in Go":         without(t, event.text, "failure_code"),
		"another type":               strings.Replace(event.text, `"amount", "type": "long"`, `"amount", "type": "int"`, 1),
		"another symbol":             strings.Replace(event.text, `"FAILED"`, `"DECLINED"`, 1),
	} {
		assert.Error(t, checkGoType(event.goType, text), drift)
	}
}
