package avrocodec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
)

// valueBudget bounds the work for a record of that many bytes. Nulls and empty
// records take no bytes, so its length alone does not bound an array of them.
func valueBudget(bytes int) int64 { return 1<<16 + 8*int64(bytes) }

// namedLevels is how far down an error names the way to its value.
const namedLevels = 8

// ErrTooMany marks a record that is over its budget of values.
var ErrTooMany = errors.New("the record claims more values than its length allows")

var (
	errCutOff  = errors.New("the record is cut off")
	errTooDeep = fmt.Errorf("a value nests deeper than %d levels", maxDepth)
)

// Validate demands that data be exactly one value of the schema. The Avro library sees
// only what has passed it: left alone, it reads a missing field as zero, ignores
// trailing bytes and believes any count.
func (s *Schema) Validate(data []byte) error {
	w := newWalker(data)
	if err := w.value(s.Root); err != nil {
		return err
	}
	return w.end()
}

// walker steps over Avro values without building them.
type walker struct {
	rest   []byte
	budget int64 // values that may still be visited
	depth  int
}

func newWalker(data []byte) walker { return walker{rest: data, budget: valueBudget(len(data))} }

func (w *walker) end() error {
	if len(w.rest) > 0 {
		return fmt.Errorf("the record has %d trailing bytes", len(w.rest))
	}
	return nil
}

// InField says in which field an error arose, at that depth.
func InField(name string, depth int, err error) error {
	if depth > namedLevels {
		return err
	}
	return fmt.Errorf("field %.64s: %w", OneLine(name), err)
}

func (w *walker) value(schema *Type) error {
	if w.budget--; w.budget < 0 {
		return ErrTooMany
	}
	if w.depth == maxDepth {
		return errTooDeep
	}
	w.depth++
	err := w.parts(schema)
	w.depth--
	return err
}

func (w *walker) parts(schema *Type) error {
	switch schema.Kind {
	case KindRecord:
		for i := range schema.Fields {
			if err := w.value(schema.Fields[i].Type); err != nil {
				return InField(schema.Fields[i].Name, w.depth, err)
			}
		}
		return nil
	case KindUnion:
		branch, err := w.int("union branch", 0, int64(len(schema.Branches))-1)
		if err != nil {
			return err
		}
		return w.value(schema.Branches[branch])
	case KindEnum:
		_, err := w.int("enum symbol", 0, int64(len(schema.Symbols))-1)
		return err
	case KindArray:
		return w.blocks(schema.Items, false)
	case KindMap:
		return w.blocks(schema.Items, true)
	case KindFixed:
		return w.skip(schema.Size)
	default:
		return w.primitive(schema.Kind)
	}
}

func (w *walker) primitive(k Kind) (err error) {
	switch k {
	case KindBoolean:
		if len(w.rest) > 0 && w.rest[0] > 1 {
			return fmt.Errorf("boolean %d is out of range", w.rest[0])
		}
		err = w.skip(1)
	case KindInt:
		_, err = w.int("int", math.MinInt32, math.MaxInt32)
	case KindLong:
		_, err = w.long()
	case KindFloat:
		err = w.skip(4)
	case KindDouble:
		err = w.skip(8)
	case KindString, KindBytes:
		var length int64
		if length, err = w.long(); err == nil {
			err = w.skip(length)
		}
	}
	return err
}

// blocks steps over an array, or a map when keyed.
func (w *walker) blocks(item *Type, keyed bool) error {
	for {
		count, err := w.long()
		if err != nil || count == 0 {
			return err
		}
		if count > w.budget || count < -w.budget {
			return ErrTooMany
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

func (w *walker) items(count int64, item *Type, keyed bool) error {
	for range count {
		if keyed {
			if err := w.primitive(KindString); err != nil {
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
