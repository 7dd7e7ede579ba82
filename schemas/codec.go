package schemas

import (
	"context"
	"embed"
	"errors"
	"fmt"

	"example.com/payonce/internal/avrocodec"
)

// SchemaIDHeader is the record header in which a producer may name the value's
// schema, instead of in a prefix to the value.
const SchemaIDHeader = "__value_schema_id"

// ErrUndecodable marks a record that no retry can decode: it belongs in the
// dead-letter queue. After any other error from Decode, a later try may work.
var ErrUndecodable = avrocodec.ErrUndecodable

// ErrWithheld marks a record whose schema the registry does not give us, although
// it answers for others: it denies us that id, or fails on it. The record may be
// good, so set it aside and try it later, and go on with the records behind it.
//
// When the registry says that it has no such schema, the error is this and also
// [ErrUndecodable]: a follower says so too, until it has caught up with its leader.
var ErrWithheld = avrocodec.ErrWithheld

// IsRecordFault reports whether an error from Decode concerns that record alone, and
// so must not hold up the others. Any other error is an outage of the registry.
func IsRecordFault(err error) bool {
	return errors.Is(err, ErrUndecodable) || errors.Is(err, ErrWithheld)
}

// Codec writes E with our schema, and reads it from any compatible one. It is
// safe for concurrent use.
type Codec[E Event] struct {
	id      uint32
	record  *avrocodec.RecordType
	subject *avrocodec.Subject
}

// NewCodec looks up the id of E's schema for a topic, given by its full name.
// It registers nothing: that is for [Register].
func NewCodec[E Event](ctx context.Context, r *Registry, topic string) (*Codec[E], error) {
	subject := subjectOf[E](r, topic)
	id, err := subject.FindOurs(ctx)
	if err != nil {
		return nil, err
	}
	return &Codec[E]{id: id, record: subject.Record, subject: subject}, nil
}

// ID returns the registry's id for the schema that Encode writes with.
func (c *Codec[E]) ID() int { return int(c.id) }

// Encode returns e in the Confluent wire format, with times cut to
// milliseconds. It refuses what Decode would refuse, and uses no network.
func (c *Codec[E]) Encode(e E) ([]byte, error) {
	body, err := c.record.Marshal(&e)
	if err != nil {
		return nil, fmt.Errorf("encode %T: %w", e, err)
	}
	return avrocodec.Frame(c.id, body), nil
}

// Decode reads a record's value. schemaIDHeader is the value of the record's
// [SchemaIDHeader], or nil. Only a schema not seen before costs a request.
func (c *Codec[E]) Decode(ctx context.Context, value, schemaIDHeader []byte) (E, error) {
	var event, none E
	ref, body, err := avrocodec.Unframe(value, schemaIDHeader)
	if err != nil {
		return none, err
	}
	if ref == (avrocodec.SchemaRef{ID: c.id}) {
		err = c.record.Schema.Validate(body)
	} else {
		var version *avrocodec.Version
		if version, err = c.subject.Fetch(ctx, ref); err != nil {
			return none, err
		}
		body, err = version.Convert(body)
	}
	if err == nil {
		err = c.record.Unmarshal(body, &event)
	}
	if err != nil {
		return none, avrocodec.Undecodable("%s: %w", ref, err)
	}
	return event, nil
}

//go:embed released
var released embed.FS

// DecodeAsOurs ignores which schema a value names, and reports whether its bytes
// are one whole E in any version that we have written. It is for a record whose
// schema the registry has lost. It is a guess, so start no work on its word.
func (c *Codec[E]) DecodeAsOurs(value, schemaIDHeader []byte) (E, bool) {
	var none E
	_, body, err := avrocodec.Unframe(value, schemaIDHeader)
	if err != nil {
		return none, false
	}
	for _, text := range ourSchemas[E]() {
		var event E
		ours, err := avrocodec.NewVersion(c.record, text).Convert(body)
		if err == nil && c.record.Unmarshal(ours, &event) == nil {
			return event, true
		}
	}
	return none, false
}

// ourSchemas returns today's schema of E, and then every released one. Those of other
// events do no harm, since they do not resolve to E's.
func ourSchemas[E Event]() []string {
	texts := []string{Text[E]()}
	files, _ := released.ReadDir("released") // it is embedded, so it is there
	for _, file := range files {
		text, _ := released.ReadFile("released/" + file.Name())
		texts = append(texts, string(text))
	}
	return texts
}
