package schemas

import (
	"errors"
	"slices"

	"github.com/iskorotkov/avro/v2"
)

// writer reads the records of one writer's schema into our type.
type writer struct {
	record   *avro.RecordSchema
	drop     []bool      // by field, those that we do not have; nil when there are none
	resolved avro.Schema // reads the remaining fields into our type
	avro     avro.API    // caches its decoders for ever, so each writer has its own
	unusable error       // when set, no record of this schema can be read
}

// newWriter resolves their schema to ours. Fields that we do not have are cut
// out beforehand: the Avro library cannot skip a null, and skips a union by
// building a decoder for every value.
func newWriter(ours, theirs *Schema) (_ *writer, err error) {
	defer survive(&err)
	if err := ours.CanRead(theirs); err != nil {
		return nil, err
	}
	ourRecord, isRecord := ours.root.(*avro.RecordSchema)
	record, isRecordToo := theirs.root.(*avro.RecordSchema)
	if !isRecord || !isRecordToo {
		return nil, errors.New("it is not a record")
	}

	var kept []*avro.Field
	drop := make([]bool, len(record.Fields()))
	for i, field := range record.Fields() {
		drop[i] = !slices.ContainsFunc(ourRecord.Fields(), func(our *avro.Field) bool { return reads(our, field) })
		if !drop[i] {
			kept = append(kept, field)
		}
	}
	if len(kept) == len(drop) {
		drop = nil
	}

	remaining, err := avro.NewRecordSchema(record.Name(), record.Namespace(), kept)
	if err != nil {
		return nil, errors.New(oneLine(err.Error()))
	}
	resolved, err := avro.NewSchemaCompatibility().Resolve(ourRecord, remaining)
	if err != nil {
		return nil, errors.New(oneLine(err.Error()))
	}
	api := avro.Config{MaxByteSliceSize: -1}.Freeze() // guard bounds every length
	return &writer{record: record, drop: drop, resolved: resolved, avro: api}, nil
}

// reads reports whether a reader's field takes its value from a writer's.
func reads(reader, writer *avro.Field) bool {
	return reader.Name() == writer.Name() || slices.Contains(reader.Aliases(), writer.Name())
}

func (w *writer) read(body []byte, into any) (err error) {
	defer survive(&err)
	if w.unusable != nil {
		return w.unusable
	}
	kept, err := guard(w.record, w.drop, body)
	if err != nil {
		return err
	}
	return w.avro.Unmarshal(w.resolved, kept, into)
}
