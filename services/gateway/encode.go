package gateway

import (
	"context"
	"errors"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/avrocodec"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/schemas"
	"example.com/payonce/services/gateway/internal/avrojson"
)

// subjectFor makes sure that what is written to one of the pipeline's topics can be decoded by its consumers.
func subjectFor(registry *schemas.Registry, name, fullName string) *avrojson.Subject {
	var record *avrocodec.RecordType
	switch name {
	case kafka.OrdersTopic:
		record = avrocodec.NewRecordType[schemas.OrderCreated](schemas.Text[schemas.OrderCreated]())
	case kafka.PaymentsTopic:
		record = avrocodec.NewRecordType[schemas.PaymentCompleted](schemas.Text[schemas.PaymentCompleted]())
	}
	return avrojson.NewSubject(registry.RegistryClient, fullName, record)
}

// encoder turns the records of one produce request into Kafka's.
type encoder struct {
	topic     *topic
	format    format
	version   *avrojson.Version // nil when the topic has no schema
	keyField  string
	partition int32 // from the path, or anyPartition
}

// record also reports whether the caller's record named its partition.
func (e encoder) record(ctx context.Context, text jsontext.Value) (record *kgo.Record, chosen bool, err error) {
	var given struct {
		Key       jsontext.Value `json:"key"`
		Value     jsontext.Value `json:"value"`
		Partition *int32         `json:"partition"`
	}
	if text.Kind() != '{' {
		return nil, false, refuse(codeInvalid, "expected an object with a value")
	}
	if err := decode(text, &given); err != nil {
		return nil, false, err
	}
	record = &kgo.Record{Topic: e.topic.fullName, Partition: e.partition}
	if chosen = given.Partition != nil && e.partition == anyPartition; chosen {
		record.Partition = *given.Partition
	}
	if record.Key, err = e.key(given.Key); err != nil {
		return nil, false, err
	}
	var asJSON []byte
	if record.Value, asJSON, err = e.value(ctx, given.Value); err != nil {
		return nil, false, err
	}
	return record, chosen, e.matchKey(record, asJSON)
}

func (e encoder) key(given jsontext.Value) ([]byte, error) {
	switch {
	case isNull(given):
		return nil, nil
	case e.format == formatBinary:
		return fromBase64("key", given)
	case e.version == nil:
		err := given.Compact()
		return given, err
	}
	var key string
	if json.Unmarshal(given, &key) != nil {
		return nil, refuse(codeConversion, "the key must be a string")
	}
	return []byte(key), nil
}

// value returns the bytes to write and, under a schema, their JSON.
func (e encoder) value(ctx context.Context, given jsontext.Value) (value, asJSON []byte, err error) {
	switch {
	case isNull(given) && e.version == nil:
		return nil, nil, nil
	case isNull(given):
		return nil, nil, refuse(codeConversion, "the value is missing, and topic %s has a schema", e.topic.name)
	case e.format == formatBinary:
		if value, err = fromBase64("value", given); err != nil || e.version == nil {
			return value, nil, err
		}
		asJSON, err = e.topic.subject.Check(ctx, value)
		if errors.Is(err, schemas.ErrUndecodable) || errors.Is(err, avrocodec.ErrNotRegistered) {
			err = refuse(codeConversion, "the value is not Avro under a schema of topic %s: %v", e.topic.name, err)
		}
		return value, asJSON, err
	case e.version == nil:
		err = given.Compact()
		return given, nil, err
	}
	if value, err = e.version.FromJSON(given); err != nil {
		return nil, nil, refuse(codeConversion, "the value does not fit schema %d: %v", e.version.ID(), err)
	}
	return value, given, nil
}

// matchKey keeps all records of one order in one partition, and refuses now what
// the payment service would later put in the dead-letter queue.
func (e encoder) matchKey(record *kgo.Record, asJSON []byte) error {
	var fields map[string]jsontext.Value
	var want string
	if json.Unmarshal(asJSON, &fields) == nil {
		want = stringIn(fields[e.keyField])
	}
	if want == "" {
		return nil // these values hold no key
	}
	if len(record.Key) > 0 && string(record.Key) != want {
		return refuse(codeConversion, "the key must be the value's %s as plain text, or be left out", e.keyField)
	}
	record.Key = []byte(want)
	return nil
}

// stringIn also finds the string of a nullable field, which Avro's JSON wraps in its type's name.
func stringIn(value jsontext.Value) (text string) {
	var wrapped map[string]jsontext.Value
	if value.Kind() == '{' && json.Unmarshal(value, &wrapped) == nil && len(wrapped) == 1 {
		value = wrapped["string"]
	}
	_ = json.Unmarshal(value, &text) // any other value holds no key
	return text
}

func isNull(v jsontext.Value) bool { return len(v) == 0 || v.Kind() == 'n' }

func fromBase64(what string, given jsontext.Value) ([]byte, error) {
	data := []byte{}
	if json.Unmarshal(given, &data) != nil {
		return nil, refuse(codeInvalid, "the %s must be a string in base64", what)
	}
	return data, nil
}
