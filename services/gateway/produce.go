package gateway

import (
	"bytes"
	"context"
	"errors"
	"mime"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/avrocodec"
	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/schemas"
	"example.com/payonce/services/gateway/internal/avrojson"
)

const (
	maxRecords = 10_000
	// maxRecordBytes fits a batch under Kafka's default limit.
	maxRecordBytes = 990_000
	// maxGrowth bounds how much a schema's defaults may inflate a request.
	maxGrowth = 4
	// costlyBytes is the size from which records are parsed one at a time. As a
	// tree, JSON can take fifty times its size.
	costlyBytes = 32 << 10
	// maxRecordTokens bounds that tree.
	maxRecordTokens = 100_000
)

type produceRequest struct {
	KeySchema     string     `json:"key_schema"`
	KeySchemaID   *int       `json:"key_schema_id"`
	ValueSchema   string     `json:"value_schema"`
	ValueSchemaID *int       `json:"value_schema_id"`
	Records       recordList `json:"records"`
}

// recordList stops at the first record too many, since a megabyte holds 350,000 empty ones.
type recordList []jsontext.Value

var errTooManyRecords = refuse(codeInvalid, "records must hold from 1 to %d records, and has more", maxRecords)

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (list *recordList) UnmarshalJSONFrom(in *jsontext.Decoder) error {
	*list = nil
	if in.PeekKind() != '[' {
		return json.UnmarshalDecode(in, (*[]jsontext.Value)(list)) // null, or the usual error
	}
	if _, err := in.ReadToken(); err != nil {
		return err
	}
	for in.PeekKind() != ']' {
		record, err := in.ReadValue()
		if err != nil {
			return err
		}
		if len(*list) == maxRecords {
			return errTooManyRecords
		}
		*list = append(*list, record.Clone())
	}
	_, err := in.ReadToken()
	return err
}

// decodeProduce leaves each record to be decoded strictly later on, when its index is known.
func decodeProduce(body []byte) (request produceRequest, err error) {
	if err := decode(body, &request, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)); err != nil {
		return request, err
	}
	if len(request.Records) == 0 {
		return request, refuse(codeInvalid, "records must hold from 1 to %d records, not 0", maxRecords)
	}
	return request, nil
}

type produceAnswer struct {
	Offsets       []written `json:"offsets"`
	KeySchemaID   *int      `json:"key_schema_id"`
	ValueSchemaID *int      `json:"value_schema_id"`
}

// written is one record's entry in the answer. Its error is always null, because the records of a
// request fail together.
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
	if errors.Is(err, kafkaclient.ErrInDoubt) {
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

	request, err := decodeProduce(body)
	if err != nil {
		return answer, err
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
		record, chosen, err := s.encodeOne(ctx, enc, text)
		if err == nil && chosen && !exists[record.Partition] {
			_, err = s.partition(ctx, enc.topic, record.Partition)
			exists[record.Partition] = true
		}
		if err != nil {
			return nil, inRecord(i, err)
		}
		size := kafkaclient.RecordSize(record)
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

func (s *Service) encodeOne(ctx context.Context, enc encoder, text jsontext.Value) (record *kgo.Record, chosen bool, err error) {
	if len(text) > costlyBytes {
		if enc.version != nil && hasTooManyTokens(text) {
			return nil, false, refuse(codeTooLarge, "it has more than %d JSON names, values and brackets", maxRecordTokens)
		}
		s.costly.Lock()
		defer s.costly.Unlock()
	}
	return enc.record(ctx, text)
}

func hasTooManyTokens(text jsontext.Value) bool {
	in := jsontext.NewDecoder(bytes.NewBuffer(text))
	for range maxRecordTokens + 1 {
		if _, err := in.ReadToken(); err != nil {
			return false // the end, or a fault that the encoder will name
		}
	}
	return true
}

// chooseSchema returns nil only for a topic that has no schema.
func chooseSchema(ctx context.Context, t *topic, f format, request produceRequest) (version *avrojson.Version, err error) {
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
	if errors.Is(err, schemas.ErrWithheld) {
		return nil, refuse(codeBadSchema, "the value schema cannot be used: %v", err)
	}
	if errors.Is(err, avrocodec.ErrNotRegistered) {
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
