package gateway

import (
	"context"
	"errors"
	"mime"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/schemas"
)

const (
	maxRecords = 10_000
	// maxRecordBytes fits a batch under Kafka's default limit.
	maxRecordBytes = 990_000
	// maxGrowth bounds how much a schema's defaults may inflate a request.
	maxGrowth = 4
)

type produceRequest struct {
	KeySchema     string           `json:"key_schema"`
	KeySchemaID   *int             `json:"key_schema_id"`
	ValueSchema   string           `json:"value_schema"`
	ValueSchemaID *int             `json:"value_schema_id"`
	Records       []jsontext.Value `json:"records"`
}

type produceAnswer struct {
	Offsets       []written `json:"offsets"`
	KeySchemaID   *int      `json:"key_schema_id"`
	ValueSchemaID *int      `json:"value_schema_id"`
}

// written never holds an error: records fail only together.
type written struct {
	Partition int32   `json:"partition"`
	Offset    int64   `json:"offset"`
	ErrorCode *int    `json:"error_code"`
	Error     *string `json:"error"`
}

// produce says with every failure whether the records may have been written.
func (s *Service) produce(w http.ResponseWriter, r *http.Request) error {
	answer, err := s.write(w, r)
	if err == nil {
		return reply(w, answer)
	}
	failure := classify(err)
	if errors.Is(err, kafka.ErrInDoubt) {
		failure.Message += "; either all of the records are written or none is"
		failure.Code, failure.Outcome = codeKafka, outcomeUnknown // not the code that invites a blind retry
	} else {
		failure.Message, failure.Outcome = failure.Message+"; nothing was written", outcomeNotWritten
	}
	return failure
}

func (s *Service) write(w http.ResponseWriter, r *http.Request) (answer produceAnswer, err error) {
	leave, err := s.producers.admit()
	if err != nil {
		return answer, err
	}
	defer leave()

	enc, err := s.encoderFor(r)
	if err != nil {
		return answer, err
	}
	body, err := readBody(w, r, s.cfg.MaxBodyBytes)
	if err != nil {
		return answer, err
	}
	// Decoding takes many times the body's memory, so it too waits for a producer.
	producer, err := s.producers.take(r.Context())
	if err != nil {
		return answer, err
	}
	defer s.producers.giveBack(producer)

	// Each record is decoded strictly later on, when its index is known.
	var request produceRequest
	if err := decode(body, &request, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)); err != nil {
		return answer, err
	}
	if n := len(request.Records); n == 0 || n > maxRecords {
		return answer, refuse(codeInvalid, "records must hold from 1 to %d records, not %d", maxRecords, n)
	}
	if enc.version, err = chooseSchema(r.Context(), enc.topic, enc.format, request); err != nil {
		return answer, err
	}
	records, err := s.encodeAll(r.Context(), enc, request.Records)
	if err != nil {
		return answer, err
	}
	if err := producer.commit(r.Context(), records); err != nil {
		return answer, err
	}

	s.metrics.produced.WithLabelValues(enc.topic.name).Add(float64(len(records)))
	for _, record := range records {
		answer.Offsets = append(answer.Offsets, written{Partition: record.Partition, Offset: record.Offset})
	}
	if enc.version != nil && enc.format != formatBinary {
		answer.ValueSchemaID = new(enc.version.ID())
	}
	return answer, nil
}

func (s *Service) encoderFor(r *http.Request) (enc encoder, err error) {
	enc = encoder{keyField: s.cfg.KeyField, partition: anyPartition, format: formatOf(r.Header.Get("Content-Type"))}
	if enc.topic, err = s.topic(r.PathValue("topic")); err != nil {
		return enc, err
	}
	if !enc.topic.writable {
		return enc, refuse(codeForbidden, "topic %s cannot be written here: it is not in --gateway-write", enc.topic.name)
	}
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind == mediaType {
		enc.format = formatBinary
	}
	if !enc.format.known() {
		return enc, refuse(codeMediaType, "set Content-Type to %s, where FORMAT is avro, json or binary", format("FORMAT").mediaType())
	}
	if r.PathValue("partition") != "" {
		var info partitionInfo
		_, info, err = s.partitionInPath(r)
		enc.partition = info.Partition
	}
	return enc, err
}

func (s *Service) encodeAll(ctx context.Context, enc encoder, given []jsontext.Value) ([]*kgo.Record, error) {
	records := make([]*kgo.Record, len(given))
	exists := map[int32]bool{}
	total := 0
	for i, text := range given {
		record, chosen, err := enc.record(ctx, text)
		if err == nil && chosen && !exists[record.Partition] {
			_, err = s.partition(ctx, enc.topic, record.Partition)
			exists[record.Partition] = true
		}
		if err != nil {
			return nil, inRecord(i, err)
		}
		size := kafka.RecordSize(record)
		if size > maxRecordBytes {
			return nil, inRecord(i, refuse(codeTooLarge, "it takes %d bytes, and the limit is %d", size, maxRecordBytes))
		}
		if total += len(record.Value); total > maxGrowth*s.cfg.MaxBodyBytes {
			return nil, refuse(codeTooLarge, "the values take more than %d bytes as Avro: send fewer", maxGrowth*s.cfg.MaxBodyBytes)
		}
		records[i] = record
	}
	return records, nil
}

// chooseSchema returns nil only for a topic that has no schema.
func chooseSchema(ctx context.Context, t *topic, f format, request produceRequest) (version *schemas.Version, err error) {
	if request.KeySchemaID != nil || !describesText(request.KeySchema) {
		return nil, refuse(codeBadSchema, `keys are plain text here: leave key_schema_id out, and key_schema too unless it is "string"`)
	}
	switch {
	case request.ValueSchemaID != nil:
		version, err = t.subject.ByID(ctx, *request.ValueSchemaID)
	case request.ValueSchema != "":
		version, err = t.subject.ByText(ctx, request.ValueSchema)
	case f == formatAvro:
		return nil, refuse(codeNoValueSchema, "give value_schema or value_schema_id, or send %s to use the topic's newest schema", formatJSON.mediaType())
	default:
		version, err = t.subject.Latest(ctx)
	}
	if errors.Is(err, schemas.ErrNotRegistered) {
		return nil, refuse(codeBadSchema, "the value schema is %v", err)
	}
	return version, err
}

func describesText(keySchema string) bool {
	switch strings.Join(strings.Fields(keySchema), "") {
	case "", "string", `"string"`, `{"type":"string"}`:
		return true
	}
	// Clients often add a name, which means nothing on a primitive type.
	var named struct {
		Name string `json:"name"`
		Type string `json:"type"`
	}
	return decode([]byte(keySchema), &named) == nil && named.Type == "string"
}
