package kafkaclient

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A record past one of these limits reaches its consumer as a placeholder.
const (
	MaxReadBytes   = MaxBatchBytes // of a record, unpacked; any that we write fits
	MaxReadHeaders = 10_000
)

// What a client allocates for a record and for a header, beside their bytes.
const (
	recordWeight = 200
	HeaderWeight = 100
)

const (
	// placeholderHeader marks a placeholder. Its value, like the placeholder's own, says what is missing and where.
	placeholderHeader = "payonce-unread"
	// recordHeadBytes is enough for a record's offset, and for its key if that could be an order's id.
	recordHeadBytes = 1 << 10
	codecMask       = 0b111
)

var errMalformedRecord = errors.New("a record is malformed")

// CheckReadable returns an error if the record is a placeholder for one that is too large to read, or for the
// part of a batch that cannot be unpacked. A placeholder has the offset, the timestamp and the key of
// its record. Its value is a sentence, so a consumer that does not call CheckReadable finds it undecodable.
func CheckReadable(record *kgo.Record) error {
	for _, header := range record.Headers {
		if header.Key == placeholderHeader && bytes.Equal(header.Value, record.Value) {
			return errors.New(string(header.Value))
		}
	}
	return nil
}

// batchReader unpacks a batch one record at a time.
type batchReader struct {
	id     batchID
	header kmsg.RecordBatch
	in     *unpacker

	left     int32 // records
	next     int64 // the offset after the last record read
	skip     int   // what is left of that record
	unpacked int64
}

func openBatch(id batchID, batch kmsg.RecordBatch) *batchReader {
	return &batchReader{
		id: id, header: batch, in: unpack(kgo.CompressionCodecType(batch.Attributes&codecMask), batch.Records),
		left: batch.NumRecords, next: batch.FirstOffset,
	}
}

func (r *batchReader) done() bool { return r.left <= 0 }

func (r *batchReader) close() { r.in.close() }

// appendBatch appends an uncompressed batch of the next records, from an offset on, until they weigh
// as much as the budget. It keeps the producer and the first offset, by which a client knows an aborted batch.
func (r *batchReader) appendBatch(out []byte, from int64, budget int) (_ []byte, weight int) {
	start, header := len(out), r.header
	header.Attributes &^= codecMask
	header.NumRecords = 0
	out = append(out, make([]byte, batchHeaderSize)...)
	for !r.done() && weight < budget {
		before := r.unpacked
		longer, headers, err := r.appendRecord(out, from)
		if err != nil {
			longer = r.giveUp(out, err)
		}
		if len(longer) > len(out) {
			header.NumRecords++
			// A placeholder weighs as much as its record, which bounds the time that a response takes.
			weight += int(min(r.unpacked-before, MaxReadBytes)) + recordWeight + headers*HeaderWeight
		}
		out = longer
	}
	if !r.done() {
		header.LastOffsetDelta = int32(r.next - 1 - header.FirstOffset) // the client goes on from here
	}
	sealBatch(out[start:], header)
	return out, weight
}

// appendRecord appends the next record or its placeholder, unless its offset is below from.
func (r *batchReader) appendRecord(out []byte, from int64) (_ []byte, headers int, err error) {
	if _, err := r.in.Discard(r.skip); err != nil {
		return nil, 0, err
	}
	size, err := binary.ReadVarint(r.in)
	if err != nil {
		return nil, 0, err
	}
	if size < 0 || size != int64(int32(size)) {
		return nil, 0, errMalformedRecord
	}
	head, err := r.in.Peek(int(min(size, recordHeadBytes)))
	if err != nil {
		return nil, 0, err
	}
	fields := kbin.Reader{Src: head}
	record := kmsg.Record{Attributes: fields.Int8(), TimestampDelta64: fields.Varlong(), OffsetDelta: fields.Varint()}
	offset := r.header.FirstOffset + int64(record.OffsetDelta)
	if !fields.Ok() || offset < r.next || record.OffsetDelta > r.header.LastOffsetDelta {
		return nil, 0, errMalformedRecord
	}
	keyAt := len(head) - len(fields.Src)

	r.skip = int(size)
	switch {
	case offset < from:
	case size > MaxReadBytes:
		record.Key = fields.VarintBytes()
		out = r.appendPlaceholder(out, record, fmt.Sprintf("has %d bytes, and the limit is %d", size, MaxReadBytes))
	default:
		whole := slices.Grow(binary.AppendVarint(out, size), r.skip)
		body := whole[len(whole) : len(whole)+r.skip]
		if _, err := io.ReadFull(r.in, body); err != nil {
			return nil, 0, err
		}
		r.skip = 0
		if record.Key, headers, err = keyAndHeaderCount(body[keyAt:]); err != nil {
			return nil, 0, err
		}
		if headers <= MaxReadHeaders {
			out = whole[:len(whole)+len(body)]
			break
		}
		out, headers = r.appendPlaceholder(out, record, fmt.Sprintf("has %d headers, and the limit is %d", headers, MaxReadHeaders)), 0
	}
	r.left, r.next, r.unpacked = r.left-1, offset+1, r.unpacked+size
	return out, headers, nil
}

func keyAndHeaderCount(encoded []byte) (key []byte, headers int, err error) {
	fields := kbin.Reader{Src: encoded}
	key = fields.VarintBytes()
	fields.VarintBytes() // the value
	headers = int(fields.Varint())
	for i := 0; i < headers && fields.Ok(); i++ {
		fields.VarintBytes()
		fields.VarintBytes()
	}
	if !fields.Ok() || headers < 0 || len(fields.Src) > 0 {
		return nil, 0, errMalformedRecord
	}
	return key, headers, nil
}

// giveUp appends one placeholder for all the offsets that are left, since nothing shows where the next record starts.
func (r *batchReader) giveUp(out []byte, cause error) []byte {
	r.left = 0
	if r.next > r.header.FirstOffset+int64(r.header.LastOffsetDelta) {
		return out
	}
	return r.appendPlaceholder(out, kmsg.Record{OffsetDelta: r.header.LastOffsetDelta},
		fmt.Sprintf("ends a batch that cannot be unpacked from offset %d on (%v)", r.next, cause))
}

func (r *batchReader) appendPlaceholder(out []byte, record kmsg.Record, problem string) []byte {
	if len(record.Key) > recordHeadBytes {
		record.Key = nil
	}
	record.Value = fmt.Appendf(nil, "not read: the record at offset %d of partition %d %s",
		r.header.FirstOffset+int64(record.OffsetDelta), r.id.number, problem)
	record.Headers = []kmsg.Header{{Key: placeholderHeader, Value: record.Value}}
	body := record.AppendTo(nil)[1:] // without its length of 0
	return append(binary.AppendVarint(out, int64(len(body))), body...)
}
