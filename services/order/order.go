package order

import (
	"encoding/binary"
	"time"

	"github.com/google/uuid"
)

type status string

const (
	pending status = "pending"
	paid    status = "paid"
	failed  status = "failed"
)

// content is what a client asks for, in normal form: two requests under one
// Idempotency-Key are the same order when their contents are equal.
type content struct {
	CustomerID    string `json:"customer_id"`
	Amount        int64  `json:"amount"`
	Currency      string `json:"currency"`
	PaymentMethod string `json:"payment_method"`
}

// firstDifference names a field in which c and other differ, or is "".
func (c content) firstDifference(other content) string {
	switch {
	case c.CustomerID != other.CustomerID:
		return "customer_id"
	case c.Amount != other.Amount:
		return "amount"
	case c.Currency != other.Currency:
		return "currency"
	case c.PaymentMethod != other.PaymentMethod:
		return "payment_method"
	}
	return ""
}

// order is a row of the orders table, and the API's answer.
type order struct {
	ID string `json:"id"`
	content
	Status      status     `json:"status"`
	FailureCode string     `json:"failure_code"`
	CreatedAt   timestamp  `json:"created_at"`
	CompletedAt *timestamp `json:"completed_at"`

	key string // the Idempotency-Key
}

// newOrder takes created_at from the UUIDv7, so that the order of ids is the
// order of times and one index serves both.
func newOrder(key string, c content) order {
	id := uuid.Must(uuid.NewV7()) // its only error is from crypto/rand, which never returns one
	return order{
		ID:        id.String(),
		content:   c,
		Status:    pending,
		CreatedAt: timestamp(time.Unix(id.Time().UnixTime()).UTC()),
		key:       key,
	}
}

// firstIDAt sorts after the ids of orders created before t, and before the rest.
func firstIDAt(t time.Time) string {
	millis := max(t.Add(time.Millisecond-time.Nanosecond).UnixMilli(), 0)
	var id uuid.UUID
	binary.BigEndian.PutUint64(id[:], uint64(millis)<<16)
	return id.String()
}

// timestamp is written as RFC 3339 in UTC, always with three decimals.
type timestamp time.Time

func (t timestamp) MarshalText() ([]byte, error) {
	const layout = "2006-01-02T15:04:05.000Z"
	return time.Time(t).UTC().AppendFormat(make([]byte, 0, len(layout)), layout), nil
}
