package schemas

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/iskorotkov/avro/v2"
)

// FromJSON turns a value in Avro's JSON encoding into the Confluent wire format.
// Beyond that encoding, a field with a default may be left out, and an optional
// value need not be wrapped in its type's name. Unknown fields are refused.
func (v *Version) FromJSON(text []byte) ([]byte, error) {
	// The decoder below would hide a repeated name, and repair bad UTF-8.
	if !jsontext.Value(text).IsValid() {
		return nil, errors.New("it is not well-formed JSON in UTF-8 with each name given once")
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var tree any
	if err := decoder.Decode(&tree); err != nil {
		return nil, fmt.Errorf("it is not JSON: %w", err)
	}
	b := builder{out: frame(v.id, nil), budget: maxSchemaTypes + valuesPerByte*len(text)}
	if err := b.value(v.schema.root, tree); err != nil {
		return nil, err
	}
	return b.out, nil
}

// builder writes Avro bytes. Parse bounds its depth.
type builder struct {
	out       []byte
	budget    int  // values that may still be written
	inDefault bool // a default gives a union's first type, without its name
}

func (b *builder) value(schema avro.Schema, value any) error {
	if b.budget--; b.budget < 0 {
		return errTooMany
	}
	if len(b.out) > maxConvertedBytes {
		return errTooLarge
	}
	switch schema := deref(schema).(type) {
	case *avro.RecordSchema:
		return b.record(schema, value)
	case *avro.UnionSchema:
		return b.union(schema.Types(), value)
	case *avro.EnumSchema:
		symbol, _ := value.(string)
		index := slices.Index(schema.Symbols(), symbol)
		if index < 0 {
			return fmt.Errorf("must be one of %.200s", strings.Join(schema.Symbols(), ", "))
		}
		b.long(index)
		return nil
	case *avro.ArraySchema:
		return b.array(schema.Items(), value)
	case *avro.MapSchema:
		return b.entries(schema.Values(), value)
	case *avro.FixedSchema:
		data, ok := bytesOf(value)
		if !ok || len(data) != schema.Size() {
			return fmt.Errorf("must be a string of %d characters up to U+00FF", schema.Size())
		}
		b.out = append(b.out, data...)
		return nil
	default:
		return b.primitive(schema.Type(), value)
	}
}

func (b *builder) record(schema *avro.RecordSchema, value any) error {
	object, ok := value.(map[string]any)
	if !ok {
		return errors.New("must be an object")
	}
	used := 0
	for _, field := range schema.Fields() {
		var err error
		if given, ok := object[field.Name()]; ok {
			used++
			err = b.value(field.Type(), given)
		} else {
			err = b.defaultOf(field)
		}
		if err != nil {
			return fmt.Errorf("field %.64s: %w", field.Name(), err)
		}
	}
	if used == len(object) {
		return nil
	}
	unknown := maps.Clone(object)
	for _, field := range schema.Fields() {
		delete(unknown, field.Name())
	}
	return fmt.Errorf("field %.64q is not in the schema", slices.Min(slices.Collect(maps.Keys(unknown))))
}

func (b *builder) defaultOf(field *avro.Field) error {
	if !field.HasDefault() {
		return errors.New("is missing")
	}
	defer func(was bool) { b.inDefault = was }(b.inDefault)
	b.inDefault = true
	return b.value(field.Type(), asJSON(field.Default()))
}

func (b *builder) union(branches []avro.Schema, value any) error {
	names := make([]string, len(branches))
	for i, branch := range branches {
		names[i] = branchName(branch)
	}
	null := slices.Index(names, "null")
	index := -1
	switch wrapped, _ := value.(map[string]any); {
	case b.inDefault && len(branches) > 0:
		index = 0
	case value == nil:
		index = null
	case len(wrapped) == 1:
		for name, inner := range wrapped {
			if index = slices.Index(names, name); index >= 0 {
				value = inner
			}
		}
	}
	if index < 0 && null >= 0 && len(branches) == 2 {
		index = 1 - null
	}
	if index < 0 {
		return fmt.Errorf(`must be {"TYPE": value}, where TYPE is one of %.200s`, strings.Join(names, ", "))
	}
	b.long(index)
	return b.value(branches[index], value)
}

func (b *builder) array(schema avro.Schema, value any) error {
	items, ok := value.([]any)
	if !ok {
		return errors.New("must be an array")
	}
	if len(items) > 0 {
		b.long(len(items))
	}
	for i, item := range items {
		if err := b.value(schema, item); err != nil {
			return fmt.Errorf("item %d: %w", i, err)
		}
	}
	b.long(0)
	return nil
}

func (b *builder) entries(schema avro.Schema, value any) error {
	object, ok := value.(map[string]any)
	if !ok {
		return errors.New("must be an object")
	}
	if len(object) > 0 {
		b.long(len(object))
	}
	for _, key := range slices.Sorted(maps.Keys(object)) {
		b.sized([]byte(key))
		if err := b.value(schema, object[key]); err != nil {
			return fmt.Errorf("entry %.64q: %w", key, err)
		}
	}
	b.long(0)
	return nil
}

func (b *builder) primitive(kind avro.Type, value any) error {
	switch kind {
	case avro.Boolean:
		switch value {
		case false:
			b.out = append(b.out, 0)
		case true:
			b.out = append(b.out, 1)
		default:
			return errors.New("must be true or false")
		}
	case avro.Int:
		return b.integer(value, 32)
	case avro.Long:
		return b.integer(value, 64)
	case avro.Float:
		return b.float(value, 32)
	case avro.Double:
		return b.float(value, 64)
	case avro.String:
		text, ok := value.(string)
		if !ok {
			return errors.New("must be a string")
		}
		b.sized([]byte(text))
	case avro.Bytes:
		data, ok := bytesOf(value)
		if !ok {
			return errors.New("must be a string of characters up to U+00FF")
		}
		b.sized(data)
	default:
		if value != nil {
			return errors.New("must be null")
		}
	}
	return nil
}

func (b *builder) integer(value any, bits int) error {
	number, _ := value.(json.Number)
	n, err := strconv.ParseInt(string(number), 10, bits)
	if err != nil {
		return fmt.Errorf("must be a whole number that fits %d bits", bits)
	}
	b.out = binary.AppendVarint(b.out, n)
	return nil
}

func (b *builder) float(value any, bits int) error {
	number, _ := value.(json.Number)
	if word, _ := value.(string); word == "NaN" || word == "Infinity" || word == "-Infinity" {
		number = json.Number(word)
	}
	f, err := strconv.ParseFloat(string(number), bits)
	switch {
	case err != nil:
		return fmt.Errorf("must be a number that fits %d bits", bits)
	case bits == 32:
		b.out = binary.LittleEndian.AppendUint32(b.out, math.Float32bits(float32(f)))
	default:
		b.out = binary.LittleEndian.AppendUint64(b.out, math.Float64bits(f))
	}
	return nil
}

func (b *builder) long(n int) { b.out = binary.AppendVarint(b.out, int64(n)) }

func (b *builder) sized(data []byte) {
	b.long(len(data))
	b.out = append(b.out, data...)
}

// bytesOf undoes latin1.
func bytesOf(value any) (data []byte, ok bool) {
	text, ok := value.(string)
	for _, r := range text {
		if r > 0xff {
			return nil, false
		}
		data = append(data, byte(r))
	}
	return data, ok
}

// asJSON undoes what the Avro library's parser makes of a default value.
func asJSON(value any) any {
	switch value := value.(type) {
	case string, bool:
		return value
	case int, int32, int64, float32, float64:
		return json.Number(fmt.Sprint(value))
	case []byte:
		return latin1(value)
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = asJSON(item)
		}
		return items
	case map[string]any:
		object := make(map[string]any, len(value))
		for name, item := range value {
			object[name] = asJSON(item)
		}
		return object
	}
	if fixed := reflect.ValueOf(value); fixed.Kind() == reflect.Array {
		data := make([]byte, fixed.Len())
		reflect.Copy(reflect.ValueOf(data), fixed)
		return latin1(data)
	}
	return nil
}
