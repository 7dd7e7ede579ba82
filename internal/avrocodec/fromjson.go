package avrocodec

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
)

// MaxConvertedBytes bounds one value that is converted to or from JSON. Field names and
// defaults can make it far larger than what it came from.
const MaxConvertedBytes = 8 << 20

// ErrTooLarge marks a value that is over [MaxConvertedBytes].
var ErrTooLarge = fmt.Errorf("the value takes more than %d MiB once converted", MaxConvertedBytes>>20)

// AppendFromJSON appends the Avro bytes of a value that is given in Avro's JSON encoding.
func (s *Schema) AppendFromJSON(out, text []byte) ([]byte, error) {
	tree, err := jsonTree(text)
	if err != nil {
		return nil, fmt.Errorf("it is not JSON: %w", err)
	}
	b := builder{out: out, budget: valueBudget(len(text))}
	if err := b.value(s.Root, tree); err != nil {
		return nil, err
	}
	return b.out, nil
}

// builder writes JSON values as Avro bytes. Decoding needs it too, because a schema gives
// the defaults of its fields in JSON.
type builder struct {
	out       []byte
	budget    int64 // values that may still be written
	depth     int
	inDefault bool // a default gives a union's value without the name of its type
}

func (b *builder) value(schema *Type, value any) error {
	switch b.budget--; {
	case b.budget < 0:
		return ErrTooMany
	case len(b.out) > MaxConvertedBytes:
		return ErrTooLarge
	case b.depth == maxDepth:
		return errTooDeep
	}
	b.depth++
	defer func() { b.depth-- }()
	switch schema.Kind {
	case KindRecord:
		return b.record(schema, value)
	case KindUnion:
		return b.union(schema.Branches, value)
	case KindEnum:
		symbol, _ := value.(string)
		index := slices.Index(schema.Symbols, symbol)
		if index < 0 {
			return fmt.Errorf("must be one of %.200s", strings.Join(schema.Symbols, ", "))
		}
		b.long(index)
		return nil
	case KindArray:
		return b.array(schema.Items, value)
	case KindMap:
		return b.entries(schema.Items, value)
	case KindFixed:
		data, ok := bytesOf(value)
		if !ok || int64(len(data)) != schema.Size {
			return fmt.Errorf("must be a string of %d characters up to U+00FF", schema.Size)
		}
		b.out = append(b.out, data...)
		return nil
	default:
		return b.primitive(schema.Kind, value)
	}
}

func (b *builder) record(schema *Type, value any) error {
	object, ok := value.(map[string]any)
	if !ok {
		return errors.New("must be an object")
	}
	used := 0
	for _, f := range schema.Fields {
		var err error
		if given, ok := object[f.Name]; ok {
			used++
			err = b.value(f.Type, given)
		} else {
			err = b.defaultOf(f)
		}
		if err != nil {
			return InField(f.Name, b.depth, err)
		}
	}
	if used == len(object) || b.inDefault {
		return nil
	}
	unknown := maps.Clone(object)
	for _, f := range schema.Fields {
		delete(unknown, f.Name)
	}
	if len(unknown) == 0 {
		return errors.New("its schema lists a field twice")
	}
	return fmt.Errorf("field %.64q is not in the schema", slices.Min(slices.Collect(maps.Keys(unknown))))
}

func (b *builder) defaultOf(f Field) error {
	if f.defaultJSON == nil {
		return errors.New("is missing")
	}
	b.budget -= int64(len(f.defaultJSON) / 8) // for parsing it
	value, _ := jsonTree(f.defaultJSON)       // the parser wrote it
	outer := b.inDefault
	b.inDefault = true
	err := b.value(f.Type, value)
	if b.inDefault = outer; err != nil && !outer {
		return fmt.Errorf("its default: %w", err)
	}
	return err
}

// unionDefault writes a default as the first type that it fits, as Avro 1.12 says.
func (b *builder) unionDefault(branches []*Type, value any) error {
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

func (b *builder) union(branches []*Type, value any) error {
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

func (b *builder) array(schema *Type, value any) error {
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

func (b *builder) entries(schema *Type, value any) error {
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

func (b *builder) primitive(k Kind, value any) error {
	switch k {
	case KindBoolean:
		switch value {
		case false:
			b.out = append(b.out, 0)
		case true:
			b.out = append(b.out, 1)
		default:
			return errors.New("must be true or false")
		}
	case KindInt:
		return b.integer(value, 32)
	case KindLong:
		return b.integer(value, 64)
	case KindFloat:
		return b.float(value, 32)
	case KindDouble:
		return b.float(value, 64)
	case KindString:
		text, ok := value.(string)
		if !ok {
			return errors.New("must be a string")
		}
		b.sized([]byte(text))
	case KindBytes:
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

// bytesOf reads bytes as Avro's JSON writes them: one character for each.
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
