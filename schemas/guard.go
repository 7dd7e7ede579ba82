package schemas

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/iskorotkov/avro/v2"
)

// valuesPerByte bounds the work for one record. Nulls and empty records take no
// bytes, so the record's length alone does not bound an array of them.
const valuesPerByte = 8

var (
	errCutOff  = errors.New("the record is cut off")
	errTooMany = errors.New("the record claims more values than its length allows")
)

// guard demands that data be exactly one record, and returns it without the
// fields that are marked in drop. The Avro library sees only what guard returns:
// left alone, it reads a missing field as zero, ignores trailing bytes and
// believes any count.
func guard(record *avro.RecordSchema, drop []bool, data []byte) ([]byte, error) {
	w := walker{rest: data, budget: maxSchemaTypes + valuesPerByte*int64(len(data))}
	kept := data
	if drop != nil {
		kept = make([]byte, 0, len(data))
	}
	for i, field := range record.Fields() {
		start := w.rest
		if err := w.field(field); err != nil {
			return nil, err
		}
		if drop != nil && !drop[i] {
			kept = append(kept, start[:len(start)-len(w.rest)]...)
		}
	}
	if len(w.rest) > 0 {
		return nil, fmt.Errorf("the record has %d trailing bytes", len(w.rest))
	}
	return kept, nil
}

// walker steps over Avro values without building them. Parse bounds its depth.
type walker struct {
	rest   []byte
	budget int64 // values that may still be visited
}

func (w *walker) field(field *avro.Field) error {
	if err := w.value(field.Type()); err != nil {
		return fmt.Errorf("field %.64s: %w", field.Name(), err)
	}
	return nil
}

func (w *walker) value(schema avro.Schema) error {
	if w.budget--; w.budget < 0 {
		return errTooMany
	}
	switch schema := deref(schema).(type) {
	case *avro.RecordSchema:
		for _, field := range schema.Fields() {
			if err := w.field(field); err != nil {
				return err
			}
		}
		return nil
	case *avro.UnionSchema:
		branch, err := w.int("union branch", 0, int64(len(schema.Types()))-1)
		if err != nil {
			return err
		}
		return w.value(schema.Types()[branch])
	case *avro.EnumSchema:
		_, err := w.int("enum symbol", 0, int64(len(schema.Symbols()))-1)
		return err
	case *avro.ArraySchema:
		return w.blocks(schema.Items(), false)
	case *avro.MapSchema:
		return w.blocks(schema.Values(), true)
	case *avro.FixedSchema:
		return w.skip(int64(schema.Size()))
	default:
		return w.primitive(schema.Type())
	}
}

func (w *walker) primitive(kind avro.Type) (err error) {
	switch kind {
	case avro.Null:
	case avro.Boolean:
		if len(w.rest) > 0 && w.rest[0] > 1 {
			return fmt.Errorf("boolean %d is out of range", w.rest[0])
		}
		err = w.skip(1)
	case avro.Int:
		_, err = w.int("int", math.MinInt32, math.MaxInt32)
	case avro.Long:
		_, err = w.long()
	case avro.Float:
		err = w.skip(4)
	case avro.Double:
		err = w.skip(8)
	case avro.String, avro.Bytes:
		var length int64
		if length, err = w.long(); err == nil {
			err = w.skip(length)
		}
	default:
		err = fmt.Errorf("type %s is not supported", kind)
	}
	return err
}

// blocks steps over an array, or a map when keyed.
func (w *walker) blocks(item avro.Schema, keyed bool) error {
	for {
		count, err := w.long()
		if err != nil || count == 0 {
			return err
		}
		if count > w.budget || count < -w.budget {
			return errTooMany
		}
		// A negative count is followed by the block's size. A reader may jump
		// by it, so it has to agree with the items.
		var size int64
		if count < 0 {
			if size, err = w.long(); err != nil {
				return err
			}
		}
		before := len(w.rest)
		if err := w.items(max(count, -count), item, keyed); err != nil {
			return err
		}
		if actual := int64(before - len(w.rest)); count < 0 && actual != size {
			return fmt.Errorf("a block of %d bytes claims %d", actual, size)
		}
	}
}

func (w *walker) items(count int64, item avro.Schema, keyed bool) error {
	for range count {
		if keyed {
			if err := w.primitive(avro.String); err != nil {
				return err
			}
		}
		if err := w.value(item); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) long() (int64, error) {
	n, width := binary.Varint(w.rest) // Go's signed varint is Avro's zigzag
	if width == 0 {
		return 0, errCutOff
	}
	if width < 0 {
		return 0, errors.New("a number overflows 64 bits")
	}
	w.rest = w.rest[width:]
	return n, nil
}

func (w *walker) int(what string, lowest, highest int64) (int64, error) {
	before := len(w.rest)
	n, err := w.long()
	if err == nil && (n < lowest || n > highest || before-len(w.rest) > binary.MaxVarintLen32) {
		err = fmt.Errorf("%s %d is out of range", what, n)
	}
	return n, err
}

func (w *walker) skip(length int64) error {
	if length < 0 {
		return fmt.Errorf("length %d is negative", length)
	}
	if length > int64(len(w.rest)) {
		return errCutOff
	}
	w.rest = w.rest[length:]
	return nil
}
