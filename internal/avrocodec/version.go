package avrocodec

import (
	"cmp"
	"fmt"

	"github.com/twmb/franz-go/pkg/sr"
)

// Version is a schema that some writer has registered.
type Version struct {
	ID     uint32
	Source sr.Schema
	Schema *Schema
	// Unusable says why there is no Schema: it is not Avro, or is past a limit.
	Unusable error
	// Unreadable says why none of its records can be converted to one of ours.
	Unreadable error

	convert conversion
}

// NewVersion parses a writer's schema, and prepares to convert its records to ours,
// unless that is nil. references are the texts of the schemas whose types it uses.
func NewVersion(ours *RecordType, text string, references ...string) *Version {
	v := &Version{}
	if v.Schema, v.Unusable = ParseLayout(text, references...); v.Unusable != nil || ours == nil {
		return v
	}
	var err error
	if v.convert, err = resolve(ours.Schema.Root, v.Schema.Root); err != nil {
		v.Unreadable = fmt.Errorf("it does not resolve to ours: %w", err)
	}
	return v
}

// Convert demands that body be exactly one of the writer's records, and returns it as one of ours.
// The version must have been made with a [RecordType].
func (v *Version) Convert(body []byte) ([]byte, error) {
	if err := cmp.Or(v.Unusable, v.Unreadable); err != nil {
		return nil, err
	}
	w := newWalker(body)
	ours, err := v.convert(&w, nil)
	if err != nil {
		return nil, err
	}
	return ours, w.end()
}
