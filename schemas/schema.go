package schemas

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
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
	root    *avroType
	records []*avroType
	bytes   int   // of its text and that of its references
	flaw    error // a rule of Avro that it breaks, although its values can be read
}

// kind is the name that Avro gives to a type.
type kind string

const (
	kindNull    kind = "null"
	kindBoolean kind = "boolean"
	kindInt     kind = "int"
	kindLong    kind = "long"
	kindFloat   kind = "float"
	kindDouble  kind = "double"
	kindBytes   kind = "bytes"
	kindString  kind = "string"
	kindRecord  kind = "record"
	kindEnum    kind = "enum"
	kindArray   kind = "array"
	kindMap     kind = "map"
	kindUnion   kind = "union"
	kindFixed   kind = "fixed"
)

// avroType is one type of a schema. All uses of a named type share it, so a recursive type is a cycle.
type avroType struct {
	kind     kind
	logical  string
	name     string // in full, of a record, an enum or a fixed
	aliases  []string
	fields   []field
	symbols  []string
	fallback string    // an enum's default
	items    *avroType // of an array or a map
	branches []*avroType
	size     int64
}

type field struct {
	name        string
	aliases     []string
	of          *avroType
	defaultJSON []byte // nil when it has none
}

// String is how Avro's JSON encoding names the type as a branch of a union.
func (t *avroType) String() string {
	if t.name != "" {
		return t.name
	}
	return string(t.kind)
}

// Parse parses an Avro schema as a registry does, and so refuses one that breaks
// any rule of Avro. references are the texts of the schemas whose types it uses.
func Parse(text string, references ...string) (*Schema, error) {
	schema, err := parse(text, references...)
	if err != nil {
		return nil, err
	}
	if schema.flaw != nil {
		return nil, schema.flaw
	}
	if err := schema.checkDefaults(); err != nil {
		return nil, err
	}
	return schema, nil
}

// checkDefaults demands that each default be a value of its field's type.
func (s *Schema) checkDefaults() error {
	b := builder{budget: valueBudget(s.bytes)}
	for _, record := range s.records {
		for _, f := range record.fields {
			if b.out = b.out[:0]; f.defaultJSON == nil {
				continue
			}
			if err := b.defaultOf(f); err != nil {
				return notAvro("field %s: %s", f.name, err)
			}
		}
	}
	return nil
}

func notAvro(format string, args ...any) error {
	return fmt.Errorf("the schema is not Avro: %s", oneLine(fmt.Sprintf(format, args...)))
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

// oneLine makes text from outside fit for an error message.
func oneLine(s string) string {
	quoted := fmt.Sprintf("%.300q", s)
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}
