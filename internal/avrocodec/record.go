package avrocodec

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/iskorotkov/avro/v2"
)

// maxMapEntries bounds a map of ours. An entry can take a few bytes in a record and a hundred in memory.
const maxMapEntries = 100

// RecordType is a Go struct together with the schema that we write it with.
type RecordType struct {
	Text   string
	Schema *Schema

	goType  reflect.Type
	library avro.Schema
	api     avro.API
}

// NewRecordType panics if text is not an Avro schema, so give it only one that is compiled in.
func NewRecordType[T any](text string) *RecordType {
	// Text needs no limit, since every length is checked before the library sees one.
	limits := avro.Config{MaxByteSliceSize: -1, MaxMapAllocSize: maxMapEntries}
	r := &RecordType{Text: text, goType: reflect.TypeFor[T](), api: limits.Freeze()}
	var err error
	if r.Schema, err = Parse(text); err == nil {
		r.library, err = avro.ParseWithCache(text, "", &avro.SchemaCache{})
	}
	if err != nil {
		panic(fmt.Errorf("%s: %w", r.goType.Name(), err))
	}
	return r
}

// Marshal takes a pointer to the struct. It refuses what Unmarshal would refuse.
func (r *RecordType) Marshal(from any) ([]byte, error) {
	if err := checkFields(from); err != nil {
		return nil, err
	}
	return r.api.Marshal(r.library, from)
}

// Unmarshal takes only bytes that have passed [Schema.Validate] or come from [Version.Convert].
func (r *RecordType) Unmarshal(body []byte, into any) error {
	if err := r.api.Unmarshal(r.library, body, into); err != nil {
		return err
	}
	// The library makes an empty map where a struct that was never encoded has nil, and the two should be equal.
	fields := reflect.ValueOf(into).Elem()
	for i := range fields.NumField() {
		if field := fields.Field(i); field.Kind() == reflect.Map && field.Len() == 0 {
			field.SetZero()
		}
	}
	return checkFields(into)
}

// Check returns the error that Unmarshal would.
func (r *RecordType) Check(body []byte) error {
	return r.Unmarshal(body, reflect.New(r.goType).Interface())
}

// checkFields refuses values that Avro can carry but SQL or JSON cannot. It uses
// reflection so that a new field is checked with no change here.
func checkFields(record any) error {
	fields := reflect.ValueOf(record).Elem()
	for i := range fields.NumField() {
		if problem := problemWith(fields.Field(i)); problem != "" {
			return fmt.Errorf("field %s %s", fields.Type().Field(i).Tag.Get("avro"), problem)
		}
	}
	return nil
}

func problemWith(field reflect.Value) string {
	field = reflect.Indirect(field) // an optional field is a pointer
	switch field.Kind() {
	case reflect.String:
		if !utf8.ValidString(field.String()) {
			return "is not valid UTF-8"
		}
		if strings.IndexByte(field.String(), 0) >= 0 {
			return "contains NUL"
		}
	case reflect.Map:
		if field.Len() > maxMapEntries {
			return fmt.Sprintf("has more than %d entries", maxMapEntries)
		}
		for entries := field.MapRange(); entries.Next(); {
			if problem := cmp.Or(problemWith(entries.Key()), problemWith(entries.Value())); problem != "" {
				return problem
			}
		}
	case reflect.Struct:
		if at, ok := reflect.TypeAssert[time.Time](field); ok && (at.Year() < 1 || at.Year() > 9999) {
			return "is outside the years 1 to 9999"
		}
	}
	return ""
}
