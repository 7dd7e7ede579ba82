package testenv

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
)

// DefaultsAfter returns, in Avro, the defaults of the fields that a record's schema has after
// the named one. A test that spells out the first released version of an event appends them,
// and so still has a whole record once the event has gained fields.
//
// It knows the defaults of strings, integers, booleans, empty maps and ["null", ...] unions.
func DefaultsAfter(schema, lastField string) (avro []byte) {
	type field struct {
		Name    string
		Default any
	}
	var record struct{ Fields []field }
	if err := json.Unmarshal([]byte(schema), &record); err != nil {
		panic(err)
	}
	last := slices.IndexFunc(record.Fields, func(f field) bool { return f.Name == lastField })
	for _, f := range record.Fields[last+1:] {
		switch value := f.Default.(type) {
		case nil:
			avro = append(avro, 0) // the union's first branch
		case bool:
			avro = append(avro, map[bool]byte{false: 0, true: 1}[value])
		case float64:
			avro = binary.AppendVarint(avro, int64(value))
		case string:
			avro = append(binary.AppendVarint(avro, int64(len(value))), value...)
		case map[string]any:
			avro = append(avro, 0) // no entries
		default:
			panic(fmt.Sprintf("teach DefaultsAfter to write the default of field %s", f.Name))
		}
	}
	return avro
}
