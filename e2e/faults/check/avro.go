package check

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"time"
)

// avroReader reads the fields of a record in the Confluent wire format. The first error sticks.
//
// The checker reads the fields of each event's newest released version, and each must be whole
// and valid. It ignores what follows them, which is where a clone adds its own fields.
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

func (r *avroReader) time() time.Time { return time.UnixMilli(r.long()).UTC() }

// skipMap passes over a map of strings: blocks of pairs, up to an empty one. A negative count is followed by the block's size.
func (r *avroReader) skipMap() {
	for n := r.long(); n != 0; n = r.long() {
		if n < 0 {
			n = -n
			r.long()
		}
		for ; n > 0 && r.err == nil; n-- {
			r.string()
			r.string()
		}
	}
}

func decodeEvent(value []byte) (Event, error) {
	r := newAvroReader(value)
	event := Event{
		OrderID: r.string(),
		Content: Content{CustomerID: r.string(), Amount: r.long(), Currency: r.string(), PaymentMethod: r.string()},
	}
	r.long()    // created_at
	r.string()  // reference
	r.string()  // provider_customer
	r.skipMap() // metadata
	event.Terms = Terms{MethodType: r.string(), Mandate: r.string(), CaptureMethod: r.string(), ReturnURL: r.string()}
	if r.enum("null", "time") == "time" { // a union begins with its branch, which is written as an enum is
		event.NotBefore = r.time()
	}
	return event, r.err
}

// decodeResult also returns the webhook that must announce the result.
func decodeResult(value []byte) (Result, Body, error) {
	r := newAvroReader(value)
	data := Data{
		OrderID: r.string(), Status: r.enum("paid", "failed"), Amount: r.long(), Currency: r.string(),
		ProviderRef: r.string(), FailureCode: r.string(),
	}
	completedAt := r.time()
	data.Reference, data.AdviceCode, data.AmountCaptured = r.string(), r.string(), r.long()
	result := Result{OrderID: data.OrderID, Status: data.Status, Amount: data.Amount, Currency: data.Currency, Captured: data.AmountCaptured}
	return result, Body{"order." + data.Status, completedAt, data}, r.err
}

func decodeCommand(value []byte) (Command, error) {
	r := newAvroReader(value)
	id, action, order := r.string(), r.string(), r.string()
	r.long()   // amount
	r.string() // refund_id
	r.long()   // requested_at
	event, err := decodeEvent([]byte(order))
	if err == nil && event.OrderID != id {
		err = fmt.Errorf("a command for %q carries order %q", id, event.OrderID)
	}
	return Command{Action(action), event}, cmp.Or(r.err, err)
}

// decodeChange also returns the webhook that must announce the event. One with no type stands for none.
func decodeChange(value []byte) (Change, Body, error) {
	r := newAvroReader(value)
	c := Change{OrderID: r.string(), Sequence: r.long(), Type: r.string(), OccurredAt: r.time(), Amount: r.long(), Currency: r.string()}
	reference, providerRef := r.string(), r.string()
	c.Phase, c.Captured, c.Refunded, c.DisputeStatus = r.string(), r.long(), r.long(), r.string()
	c.Refund = Refund{ID: r.string(), Amount: r.long(), Status: r.string(), FailureCode: r.string()}
	r.string() // refund_provider_ref
	c.DisputeID, c.DisputeOutcome = r.string(), r.string()
	return c, c.webhook(reference, providerRef), r.err
}
