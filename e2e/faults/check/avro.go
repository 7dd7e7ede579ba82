package check

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"
)

// avroReader reads the fields of a record in the Confluent wire format. The first error sticks.
//
// The checker reads the fields of each event's first released version, and each must be whole
// and valid. It ignores what follows them, which is where later versions add their fields.
type avroReader struct {
	rest []byte
	err  error
}

func newAvroReader(value []byte) *avroReader {
	if len(value) < 5 || value[0] != 0 {
		return &avroReader{err: errors.New("no magic byte and schema id")}
	}
	return &avroReader{rest: value[5:]}
}

// long reads Avro's zigzag varint, which is also Go's.
func (r *avroReader) long() int64 {
	if r.err != nil {
		return 0
	}
	value, n := binary.Varint(r.rest)
	if n <= 0 {
		r.err = errors.New("a number is cut off or too long")
		return 0
	}
	r.rest = r.rest[n:]
	return value
}

func (r *avroReader) string() string {
	n := r.long()
	if n < 0 || n > int64(len(r.rest)) {
		r.err = fmt.Errorf("a string of %d bytes where %d are left", n, len(r.rest))
		return ""
	}
	s := string(r.rest[:n])
	r.rest = r.rest[n:]
	return s
}

func (r *avroReader) enum(symbols ...string) string {
	i := r.long()
	if i < 0 || i >= int64(len(symbols)) {
		r.err = fmt.Errorf("no symbol %d in %v", i, symbols)
		return ""
	}
	return symbols[i]
}

func decodeEvent(value []byte) (Event, error) {
	r := newAvroReader(value)
	event := Event{
		OrderID: r.string(),
		Content: Content{CustomerID: r.string(), Amount: r.long(), Currency: r.string(), PaymentMethod: r.string()},
	}
	r.long() // created_at
	return event, r.err
}

func decodeResult(value []byte) (Result, error) {
	r := newAvroReader(value)
	result := Result{OrderID: r.string(), Status: r.enum("paid", "failed"), Amount: r.long(), Currency: r.string()}
	r.string() // provider_ref
	r.string() // failure_code
	r.long()   // completed_at
	return result, r.err
}

// bodyFor reads a result that decodeResult has passed. A field that its version lacks is empty.
func bodyFor(value []byte) Body {
	r := newAvroReader(value)
	data := Data{
		OrderID: r.string(), Status: r.enum("paid", "failed"), Amount: r.long(), Currency: r.string(),
		ProviderRef: r.string(), FailureCode: r.string(),
	}
	completedAt := time.UnixMilli(r.long()).UTC()
	data.Reference, data.AdviceCode = r.string(), r.string()
	return Body{"order." + data.Status, completedAt, data}
}
