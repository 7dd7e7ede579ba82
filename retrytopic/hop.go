package retrytopic

import (
	"cmp"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/tracing"
	"example.com/payonce/txkafka"
)

// dueAt is when a record in this retry topic may be handled. A due time later than the
// topic's delay is capped at that delay, so that a wrong clock cannot park a record for years.
func (s Step) dueAt(record *kgo.Record, now time.Time) time.Time {
	written := record.Timestamp.Add(time.Millisecond) // Kafka rounds it down
	if written.After(now) {
		written = now
	}
	latest := written.Add(s.Delay)
	if due := parseTime(string(Header(record.Headers, dueHeader))); !due.IsZero() && due.Before(latest) {
		return due
	}
	return latest
}

// hop is the copy of a failed record for the topic that its error picks.
func (c Chain) hop(record *kgo.Record, failure error, traceParent string, now time.Time) *kgo.Record {
	route, cause := Classify(failure)
	_, to, _ := c.locate(record.Topic)
	if route == RouteDeadLetter {
		to = Step{Topic: c.DeadLetters}
	}

	position := fmt.Sprintf("%s/%d/%d", record.Topic, record.Partition, record.Offset)
	retry := ParseHeaders(record.Headers).failed(Failure{Topic: record.Topic, At: now, Cause: cause}, Describe(failure))
	retry.Origin, retry.DueAt = cmp.Or(retry.Origin, position), time.Time{}
	if to.Topic != c.DeadLetters {
		retry.DueAt = now.Add(to.Delay + time.Millisecond) // the header rounds it down
	}

	headers := retry.Apply(record.Headers)
	if traceParent != "" {
		headers = withHeader(headers, tracing.Header, traceParent)
	}
	// Without the header, a message's UUID is its position, which a hop would change.
	if len(Header(headers, txkafka.UUIDHeader)) == 0 {
		headers = withHeader(headers, txkafka.UUIDHeader, position)
	}
	return &kgo.Record{Topic: to.Topic, Key: record.Key, Value: record.Value, Headers: headers}
}
