package schemas

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/iskorotkov/avro/v2"
)

// ErrUndecodable marks a record that no retry can decode: it belongs in the
// dead-letter queue. After any other error from Decode, a later try may work.
var ErrUndecodable = errors.New("undecodable record")

// ErrWithheld marks a record whose schema the registry does not give us, although
// it answers for others: it denies us that id, or fails on it. The record may be
// good, so set it aside and try it later, and go on with the records behind it.
//
// When the registry says that it has no such schema, the error is this and also
// [ErrUndecodable]: a follower says so too, until it has caught up with its leader.
var ErrWithheld = errors.New("the registry withholds the record's schema")

// OneRecord reports whether an error from Decode concerns that record alone, and
// so must not hold up the others. Any other error is an outage of the registry.
func OneRecord(err error) bool { return errors.Is(err, ErrUndecodable) || errors.Is(err, ErrWithheld) }

func undecodable(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrUndecodable, fmt.Errorf(format, args...))
}

// Codec writes E with our schema, and reads it from any compatible one. It is
// safe for concurrent use.
type Codec[E Event] struct {
	id      uint32
	event   *eventType
	subject *Subject
}

// NewCodec looks up the id of E's schema for a topic, given by its full name.
// It registers nothing: that is for [Register].
func NewCodec[E Event](ctx context.Context, r *Registry, topic string) (*Codec[E], error) {
	subject := NewSubjectOf[E](r, topic)
	found, err := subject.findOurs(ctx)
	if err != nil {
		return nil, err
	}
	subject.noGUIDs = found.GUID == ""
	return &Codec[E]{id: found.ID, event: subject.event, subject: subject}, nil
}

// ID returns the registry's id for the schema that Encode writes with.
func (c *Codec[E]) ID() int { return int(c.id) }

// Encode returns e in the Confluent wire format, with times cut to
// milliseconds. It refuses what Decode would refuse, and uses no network.
func (c *Codec[E]) Encode(e E) ([]byte, error) {
	if err := checkFields(&e); err != nil {
		return nil, fmt.Errorf("encode %T: %w", e, err)
	}
	body, err := c.event.api.Marshal(c.event.library, &e)
	if err != nil {
		return nil, fmt.Errorf("encode %T: %w", e, err)
	}
	return frame(c.id, body), nil
}

// Decode reads a record's value. schemaIDHeader is the value of the record's
// [SchemaIDHeader], or nil. Only a schema not seen before costs a request.
func (c *Codec[E]) Decode(ctx context.Context, value, schemaIDHeader []byte) (E, error) {
	var event, none E
	ref, body, err := unframe(value, schemaIDHeader)
	if err != nil {
		return none, err
	}
	if ref == (schemaRef{id: c.id}) {
		err = guard(c.event.schema.root, body)
	} else {
		var version *Version
		if version, err = c.subject.fetch(ctx, ref); err != nil {
			return none, err
		}
		body, err = version.reader.convert(body)
	}
	if err == nil {
		err = c.event.unmarshal(body, &event)
	}
	if err != nil {
		return none, undecodable("%s: %w", ref, err)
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
	_, body, err := unframe(value, schemaIDHeader)
	if err != nil {
		return none, false
	}
	for _, r := range c.event.ourReaders() {
		var event E
		if ours, err := r.convert(body); err == nil && c.event.unmarshal(ours, &event) == nil {
			return event, true
		}
	}
	return none, false
}

// eventType is one of our events. Its schema is the only kind that the Avro library is given.
type eventType struct {
	goType  reflect.Type
	text    string
	schema  *Schema
	library avro.Schema
	api     avro.API
}

// newEventType panics if E's schema is not Avro. It is compiled in, so no input can cause that.
func newEventType[E Event]() *eventType {
	// guard bounds every length.
	e := &eventType{goType: reflect.TypeFor[E](), text: Text[E](), api: avro.Config{MaxByteSliceSize: -1}.Freeze()}
	var err error
	if e.schema, err = Parse(e.text); err == nil {
		e.library, err = avro.ParseWithCache(e.text, "", &avro.SchemaCache{})
	}
	if err != nil {
		panic(fmt.Errorf("%s: %w", e.goType.Name(), err))
	}
	return e
}

// unmarshal takes bytes that are known to be one whole record of our schema.
func (e *eventType) unmarshal(body []byte, into any) error {
	if err := e.api.Unmarshal(e.library, body, into); err != nil {
		return err
	}
	return checkFields(into)
}

// ourReaders reads today's version of the event, and then each released one.
func (e *eventType) ourReaders() []*reader {
	readers := []*reader{newReader(e, e.schema)}
	files, _ := released.ReadDir("released") // it is embedded, so it is there
	for _, file := range files {
		text, _ := released.ReadFile("released/" + file.Name())
		// The reader for another event's version refuses every record.
		if schema, err := parse(string(text)); err == nil {
			readers = append(readers, newReader(e, schema))
		}
	}
	return readers
}

// checkFields refuses values that Avro can carry but SQL or JSON cannot. It
// reflects so that a field added to an event is covered without a thought.
func checkFields(event any) error {
	fields := reflect.ValueOf(event).Elem()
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
	case reflect.Struct:
		if at, ok := reflect.TypeAssert[time.Time](field); ok && (at.Year() < 1 || at.Year() > 9999) {
			return "is outside the years 1 to 9999"
		}
	}
	return ""
}
