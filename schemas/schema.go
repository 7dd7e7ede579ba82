package schemas

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/iskorotkov/avro/v2"
)

// Limits on a schema. Whoever can register a schema chooses what our consumers
// parse, and the Avro library sets no limits of its own.
const (
	maxSchemaBytes = 64 << 10
	maxSchemaTypes = 4096 // counted as if every named type were written out where it is used
	maxSchemaDepth = 32
	maxFixedBytes  = 1024 // the parser allocates this much for each default value
)

// Schema is a parsed Avro schema: finite, and within this package's limits.
type Schema struct {
	root avro.Schema
}

// Parse parses an Avro schema. It refuses one that is recursive, too large or
// too deep.
func Parse(text string) (_ *Schema, err error) {
	defer survive(&err)
	if len(text) > maxSchemaBytes {
		return nil, fmt.Errorf("the schema has %d bytes; the limit is %d", len(text), maxSchemaBytes)
	}
	var tree any
	if err := json.Unmarshal([]byte(text), &tree); err != nil {
		return nil, fmt.Errorf("the schema is not JSON: %w", err)
	}
	// This comes first because the library's parser expands default values,
	// which takes exponential time on types that each use the last one twice.
	if _, err := (extents{}).measure(tree, ""); err != nil {
		return nil, err
	}
	// The library's default cache is global, and would let one schema's names
	// leak into the next.
	root, err := avro.ParseWithCache(text, "", &avro.SchemaCache{})
	if err != nil {
		return nil, fmt.Errorf("the schema is not Avro: %s", oneLine(err.Error()))
	}
	return &Schema{root: root}, nil
}

// CanRead returns nil when a reader with s can read all that a writer with the
// other schema may write, and otherwise says why not.
func (s *Schema) CanRead(writer *Schema) error {
	if err := avro.NewSchemaCompatibility().Compatible(s.root, writer.root); err != nil {
		return errors.New(oneLine(err.Error()))
	}
	return sameUnits(s.root, writer.root)
}

// sameUnits refuses a field whose logical type differs between two otherwise
// compatible records. Avro alone would read microseconds as milliseconds.
func sameUnits(reader, writer avro.Schema) error {
	r, isRecord := deref(reader).(*avro.RecordSchema)
	w, isRecordToo := deref(writer).(*avro.RecordSchema)
	if !isRecord || !isRecordToo {
		if ours, theirs := logicalType(reader), logicalType(writer); ours != "" && theirs != "" && ours != theirs {
			return fmt.Errorf("%s is not %s", theirs, ours)
		}
		return nil
	}
	for _, ours := range r.Fields() {
		for _, theirs := range w.Fields() {
			if !reads(ours, theirs) {
				continue
			}
			if err := sameUnits(ours.Type(), theirs.Type()); err != nil {
				return fmt.Errorf("field %s: %w", ours.Name(), err)
			}
		}
	}
	return nil
}

func logicalType(schema avro.Schema) avro.LogicalType {
	if typed, ok := schema.(avro.LogicalTypeSchema); ok && typed.Logical() != nil {
		return typed.Logical().Type()
	}
	return ""
}

func deref(schema avro.Schema) avro.Schema {
	if ref, ok := schema.(*avro.RefSchema); ok {
		return ref.Schema()
	}
	return schema
}

// survive, when deferred, turns a panic into an error. The Avro library panics
// on some odd schemas, such as an empty union with a default, and one record
// must not stop every consumer that meets it.
func survive(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("the Avro library cannot handle the schema: %s", oneLine(fmt.Sprint(cause)))
	}
}

// oneLine makes text from outside fit for an error message.
func oneLine(s string) string {
	quoted := fmt.Sprintf("%.300q", s)
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}
