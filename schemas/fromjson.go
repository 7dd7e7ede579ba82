package schemas

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// FromJSON turns a value in Avro's JSON encoding into the Confluent wire format.
// Beyond that encoding, a field with a default may be left out, and an optional
// value need not be wrapped in its type's name. Unknown fields are refused, and
// so is a value that the topic's consumers could not decode.
func (v *Version) FromJSON(text []byte) ([]byte, error) {
	// The decoder below would hide a repeated name, and repair bad UTF-8.
	if !jsontext.Value(text).IsValid() {
		return nil, errors.New("it is not well-formed JSON in UTF-8 with each name given once")
	}
	tree, err := jsonTree(text)
	if err != nil {
		return nil, fmt.Errorf("it is not JSON: %w", err)
	}
	b := builder{out: frame(v.id, nil), budget: valueBudget(len(text))}
	if err := b.value(v.schema.root, tree); err != nil {
		return nil, err
	}
	if v.reader != nil {
		if _, err := v.reader.check(b.out[idBytes:]); err != nil {
			return nil, err
		}
	}
	return b.out, nil
}

// builder writes Avro bytes.
type builder struct {
	out       []byte
	budget    int64 // values that may still be written
	depth     int
	inDefault bool // a default gives a union's value without the name of its type
}

func (b *builder) value(schema *avroType, value any) error {
	switch b.budget--; {
	case b.budget < 0:
		return errTooMany
	case len(b.out) > maxConvertedBytes:
		return errTooLarge
	case b.depth == maxDepth:
		return errTooDeep
	}
	b.depth++
	defer func() { b.depth-- }()
	switch schema.kind {
	case kindRecord:
		return b.record(schema, value)
	case kindUnion:
		return b.union(schema.branches, value)
	case kindEnum:
		symbol, _ := value.(string)
		index := slices.Index(schema.symbols, symbol)
		if index < 0 {
			return fmt.Errorf("must be one of %.200s", strings.Join(schema.symbols, ", "))
		}
		b.long(index)
		return nil
	case kindArray:
		return b.array(schema.items, value)
	case kindMap:
		return b.entries(schema.items, value)
	case kindFixed:
		data, ok := bytesOf(value)
		if !ok || int64(len(data)) != schema.size {
			return fmt.Errorf("must be a string of %d characters up to U+00FF", schema.size)
		}
		b.out = append(b.out, data...)
		return nil
	default:
		return b.primitive(schema.kind, value)
	}
}

func (b *builder) record(schema *avroType, value any) error {
	object, ok := value.(map[string]any)
	if !ok {
		return errors.New("must be an object")
	}
	used := 0
	for _, f := range schema.fields {
		var err error
		if given, ok := object[f.name]; ok {
			used++
			err = b.value(f.of, given)
		} else {
			err = b.defaultOf(f)
		}
		if err != nil {
			return inField(f.name, b.depth, err)
		}
	}
	if used == len(object) || b.inDefault {
		return nil
	}
	unknown := maps.Clone(object)
	for _, f := range schema.fields {
		delete(unknown, f.name)
	}
	if len(unknown) == 0 {
		return errors.New("its schema lists a field twice")
	}
	return fmt.Errorf("field %.64q is not in the schema", slices.Min(slices.Collect(maps.Keys(unknown))))
}

func (b *builder) defaultOf(f field) error {
	if f.defaultJSON == nil {
		return errors.New("is missing")
	}
	b.budget -= int64(len(f.defaultJSON) / 8) // for parsing it
	value, _ := jsonTree(f.defaultJSON)       // the parser wrote it
	outer := b.inDefault
	b.inDefault = true
	err := b.value(f.of, value)
	if b.inDefault = outer; err != nil && !outer {
		return fmt.Errorf("its default: %w", err)
	}
	return err
}

// unionDefault writes a default as the first type that it fits, as Avro 1.12 says.
func (b *builder) unionDefault(branches []*avroType, value any) error {
	start := len(b.out)
	for i, branch := range branches {
		b.long(i)
		if err := b.value(branch, value); err == nil || b.budget < 0 {
			return err
		}
		b.out = b.out[:start]
	}
	return errors.New("must fit one of the union's types")
}

func (b *builder) union(branches []*avroType, value any) error {
	if b.inDefault {
		return b.unionDefault(branches, value)
	}
	b.budget -= int64(len(branches) / 64) // for looking through them
	names := make([]string, len(branches))
	for i, branch := range branches {
		names[i] = branch.String()
	}
	null := slices.Index(names, "null")
	index := -1
	switch wrapped, _ := value.(map[string]any); {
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

func (b *builder) array(schema *avroType, value any) error {
	items, ok := value.([]any)
	if !ok {
		return errors.New("must be an array")
	}
	if len(items) > 0 {
		b.long(len(items))
	}
	for i, item := range items {
		if err := b.value(schema, item); err != nil && b.depth > namedLevels {
			return err
		} else if err != nil {
			return fmt.Errorf("item %d: %w", i, err)
		}
	}
	b.long(0)
	return nil
}

func (b *builder) entries(schema *avroType, value any) error {
	object, ok := value.(map[string]any)
	if !ok {
		return errors.New("must be an object")
	}
	if len(object) > 0 {
		b.long(len(object))
	}
	for _, key := range slices.Sorted(maps.Keys(object)) {
		b.sized([]byte(key))
		if err := b.value(schema, object[key]); err != nil && b.depth > namedLevels {
			return err
		} else if err != nil {
			return fmt.Errorf("entry %.64q: %w", key, err)
		}
	}
	b.long(0)
	return nil
}

func (b *builder) primitive(k kind, value any) error {
	switch k {
	case kindBoolean:
		switch value {
		case false:
			b.out = append(b.out, 0)
		case true:
			b.out = append(b.out, 1)
		default:
			return errors.New("must be true or false")
		}
	case kindInt:
		return b.integer(value, 32)
	case kindLong:
		return b.integer(value, 64)
	case kindFloat:
		return b.float(value, 32)
	case kindDouble:
		return b.float(value, 64)
	case kindString:
		text, ok := value.(string)
		if !ok {
			return errors.New("must be a string")
		}
		b.sized([]byte(text))
	case kindBytes:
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
