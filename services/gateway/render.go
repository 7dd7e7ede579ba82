package gateway

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/internal/text"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
)

// batch is the records of one answer.
type batch struct {
	body   []byte // a JSON array without its closing bracket
	count  int
	shares map[partition]share
}

// share is one partition's part of a batch.
type share struct {
	count int
	next  int64 // the offset after its last record
}

// render moves about limit bytes of records from c.ahead into a batch. A first
// record over the limit is sent all the same, or nothing ever would be.
//
// A record that cannot be converted ends the batch. Once it comes first, which
// is when all before it have been sent, it blocks its partition.
func (c *consumer) render(ctx context.Context, limit int) (batch, error) {
	b := batch{shares: map[partition]share{}}
	for _, record := range c.ahead {
		item, err := renderOne(ctx, c.format, record)
		if err != nil && b.count == 0 {
			if !blamesRecord(err) {
				return b, err
			}
			c.block(record, err)
			return b, nil
		}
		if err != nil || b.count > 0 && len(b.body)+len(item)+len(",]\n") > limit {
			break
		}
		separator := byte(',')
		if b.count++; b.count == 1 {
			separator = '['
		}
		b.body = append(append(b.body, separator), item...)
		b.shares[record.partition] = share{b.shares[record.partition].count + 1, record.Offset + 1}
	}
	clear(c.ahead[:b.count])
	c.ahead = c.ahead[b.count:]
	return b, nil
}

// blamesRecord reports whether an error is about one record, and so blocks only its partition. An
// outage is not.
func blamesRecord(err error) bool {
	return errors.Is(err, schemas.ErrUndecodable) || errors.Is(err, schemas.ErrWithheld) || errors.Is(err, errNotText)
}

func renderOne(ctx context.Context, f format, record bufferedRecord) ([]byte, error) {
	if err := kafkaclient.CheckReadable(record.Record); err != nil {
		return nil, fmt.Errorf("%w: %w", schemas.ErrUndecodable, err) // its value is not the record's, so not even as binary
	}
	key, value, err := convert(ctx, f, record)
	if err != nil {
		return nil, err
	}
	item, err := json.Marshal(struct {
		Topic     string `json:"topic"`
		Key       any    `json:"key"`
		Value     any    `json:"value"`
		Partition int32  `json:"partition"`
		Offset    int64  `json:"offset"`
	}{record.topic.name, key, value, record.number, record.Offset}, jsontext.AllowDuplicateNames(true))
	if err != nil {
		return nil, errNotText
	}
	return text.SafeJSON(item), nil
}

var errNotText = errors.New("its key is not UTF-8, or its value is not JSON")

// convert returns a key and a value for the JSON encoder, which writes bytes in
// base64 and refuses broken text.
func convert(ctx context.Context, f format, record bufferedRecord) (key, value any, err error) {
	if f == formatBinary {
		if record.Key != nil {
			key = record.Key
		}
		if record.Value != nil {
			value = record.Value
		}
		return key, value, nil
	}

	schemaID := retrytopic.Header(record.Headers, schemas.SchemaIDHeader)
	isAvro := f == formatAvro || schemaID != nil || len(record.Value) > 0 && record.Value[0] == 0 // Avro's magic byte; no JSON starts with it
	switch {
	case record.Key == nil:
	case !isAvro && jsontext.Value(record.Key).IsValid():
		key = jsontext.Value(record.Key)
	default:
		key = string(record.Key)
	}
	switch {
	case record.Value == nil:
		return key, nil, nil
	case !isAvro:
		return key, jsontext.Value(record.Value), nil
	}
	asJSON, err := record.topic.subject.ToJSON(ctx, record.Value, schemaID)
	return key, jsontext.Value(asJSON), err
}
