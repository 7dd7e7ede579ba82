package avrojson

import (
	"errors"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"

	"example.com/payonce/internal/avrocodec"
)

// Version is a registered schema that values may be written with.
type Version struct {
	registered *avrocodec.Version
	record     *avrocodec.RecordType // what the topic's consumers read; nil when we do not know
}

// forWriting refuses a version that is not Avro, or that the topic's consumers could not read.
func (s *Subject) forWriting(v *avrocodec.Version) (*Version, error) {
	if v.Unusable != nil {
		return nil, fmt.Errorf("%w: schema %d: %w", avrocodec.ErrNotRegistered, v.ID, v.Unusable)
	}
	if v.Unreadable != nil {
		return nil, fmt.Errorf("%w: payonce could not read what is written with schema %d: %w", avrocodec.ErrNotRegistered, v.ID, v.Unreadable)
	}
	return &Version{registered: v, record: s.versions.Record}, nil
}

// ID returns the registry's id for the schema.
func (v *Version) ID() int { return int(v.registered.ID) }

// FromJSON turns a value in Avro's JSON encoding into the Confluent wire format.
// Beyond that encoding, a field with a default may be left out, and an optional
// value need not be wrapped in its type's name. Unknown fields are refused, and
// so is a value that the topic's consumers could not decode.
func (v *Version) FromJSON(text []byte) ([]byte, error) {
	// AppendFromJSON would hide a repeated name, and repair bad UTF-8.
	if !jsontext.Value(text).IsValid() {
		return nil, errors.New("it is not well-formed JSON in UTF-8 with each name given once")
	}
	prefix := avrocodec.Frame(v.registered.ID, nil)
	value, err := v.registered.Schema.AppendFromJSON(prefix, text)
	if err != nil {
		return nil, err
	}
	if v.record != nil {
		if _, err := v.asConsumersRead(value[len(prefix):]); err != nil {
			return nil, err
		}
	}
	return value, nil
}

// asConsumersRead converts Avro bytes to the consumers' schema, and fails where they would.
func (v *Version) asConsumersRead(body []byte) ([]byte, error) {
	converted, err := v.registered.Convert(body)
	if err != nil {
		return nil, err
	}
	return converted, v.record.Check(converted)
}
