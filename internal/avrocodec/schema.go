package avrocodec

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// Limits on a schema. Whoever can register a schema chooses what our consumers parse.
const (
	maxSchemaBytes = 1 << 20 // with the schemas that it refers to
	maxReferences  = 100     // direct and indirect ones together
	maxDepth       = 1000    // of a schema's types, and of a value
)

// Schema is a parsed Avro schema. The Avro library never sees another writer's:
// it refuses a whole schema for a name or a default that reading does not need,
// and takes exponential time on some.
type Schema struct {
	Root    *Type
	records []*Type
	bytes   int   // of its text and that of its references
	flaw    error // a rule of Avro that it breaks, although its values can be read
}

// Kind is the name that Avro gives to a type.
type Kind string

// The kinds of type in Avro.
const (
	KindNull    Kind = "null"
	KindBoolean Kind = "boolean"
	KindInt     Kind = "int"
	KindLong    Kind = "long"
	KindFloat   Kind = "float"
	KindDouble  Kind = "double"
	KindBytes   Kind = "bytes"
	KindString  Kind = "string"
	KindRecord  Kind = "record"
	KindEnum    Kind = "enum"
	KindArray   Kind = "array"
	KindMap     Kind = "map"
	KindUnion   Kind = "union"
	KindFixed   Kind = "fixed"
)

// Type is one type of a schema. All uses of a named type share it, so a recursive type is a cycle.
type Type struct {
	Kind     Kind
	Name     string   // in full, of a record, an enum or a fixed
	Fields   []Field  // of a record
	Symbols  []string // of an enum
	Items    *Type    // of an array or a map
	Branches []*Type  // of a union
	Size     int64    // of a fixed

	logical  string
	aliases  []string
	fallback string // an enum's default
}

// Field is one field of a record.
type Field struct {
	Name string
	Type *Type

	aliases     []string
	defaultJSON []byte // nil when it has none
}

// String is how Avro's JSON encoding names the type as a branch of a union.
func (t *Type) String() string {
	if t.Name != "" {
		return t.Name
	}
	return string(t.Kind)
}

// Parse parses an Avro schema as a registry does, and so refuses one that breaks
// any rule of Avro. references are the texts of the schemas whose types it uses.
func Parse(text string, references ...string) (*Schema, error) {
	schema, err := ParseLayout(text, references...)
	if err != nil {
		return nil, err
	}
	if schema.flaw != nil {
		return nil, schema.flaw
	}
	if err := schema.CheckDefaults(); err != nil {
		return nil, err
	}
	return schema, nil
}

// CheckDefaults demands that each default be a value of its field's type.
func (s *Schema) CheckDefaults() error {
	b := builder{budget: valueBudget(s.bytes)}
	for _, record := range s.records {
		for _, f := range record.Fields {
			if b.out = b.out[:0]; f.defaultJSON == nil {
				continue
			}
			if err := b.defaultOf(f); err != nil {
				return notAvro("field %s: %s", f.Name, err)
			}
		}
	}
	return nil
}

func notAvro(format string, args ...any) error {
	return fmt.Errorf("the schema is not Avro: %s", OneLine(fmt.Sprintf(format, args...)))
}

// jsonTree keeps numbers as text, since a float64 would round a long.
func jsonTree(text []byte) (tree any, err error) {
	if !json.Valid(text) {
		return nil, json.Unmarshal(text, &tree) // for its words
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	err = decoder.Decode(&tree)
	return tree, err
}
