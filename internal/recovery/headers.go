package recovery

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/retrytopic"
)

// resentHeader marks a copy that was made from SQL after a gap in a topic. A hop keeps it.
const resentHeader = "payonce-resent"

// ResendHeaders are the headers with which a lost order goes to the first retry topic, due at once.
func ResendHeaders() []kgo.RecordHeader {
	return append(retrytopic.RetryHeaders{DueAt: time.Unix(0, 0)}.Apply(nil), kgo.RecordHeader{Key: resentHeader, Value: []byte("true")})
}

// Resent reports whether a record was sent with ResendHeaders, and no person has replayed it since.
func Resent(headers []kgo.RecordHeader) bool {
	return retrytopic.Header(headers, resentHeader) != nil && retrytopic.ParseHeaders(headers).Replays == 0
}
