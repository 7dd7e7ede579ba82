package retrytopic

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/telemetry"
)

// policy is the pure part of one topic's consumer. Its topics are full names.
type policy struct {
	here, next  Step
	deadLetters string
}

// dueAt is when a record may be handled. Its header is believed only up to the
// topic's delay, so that a wrong clock cannot park a record for years.
func (p policy) dueAt(record *kgo.Record, now time.Time) time.Time {
	written := record.Timestamp.Add(time.Millisecond) // Kafka rounds it down
	if written.After(now) {
		written = now
	}
	latest := written.Add(p.here.Delay)
	if due := parseTime(string(Header(record.Headers, dueHeader))); !due.IsZero() && due.Before(latest) {
		return due
	}
	return latest
}

// hop is the copy of a failed record for the topic that its error picks.
func (p policy) hop(record *kgo.Record, failure error, traceParent string, now time.Time) (_ *kgo.Record, cause string) {
	route, cause := Classify(failure)
	to := p.next
	if route == RouteDeadLetter {
		to = Step{Topic: p.deadLetters}
	}

	before := TrailOf(record.Headers)
	if before.Origin == "" {
		before.Origin = fmt.Sprintf("%s/%d/%d", record.Topic, record.Partition, record.Offset)
	}
	before.DueAt = time.Time{}
	trail := before.failed(Failure{Topic: record.Topic, At: now, Cause: cause}, describe(failure))
	if to.Topic != p.deadLetters {
		trail.DueAt = now.Add(to.Delay + time.Millisecond) // the header rounds it down
	}

	out := &kgo.Record{Topic: to.Topic, Key: record.Key, Value: record.Value, Headers: trail.replace(record.Headers)}
	if traceParent != "" {
		out.Headers = withHeader(out.Headers, telemetry.TraceHeader, traceParent)
	}
	return out, cause
}
