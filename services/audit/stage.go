package audit

import "example.com/payonce/internal/kafka"

// A stage is a place where an order can be seen. Its number is stored.
type stage int

const (
	accepted stage = iota
	ordered
	deadLettered
	completed
	charged
	orderCopied
	resultCopied
	// An order has no events at these four. They name what else is read, and where a finding is.
	updated               // payment-events
	refunded              // the provider's refunds
	referenced            // any stage may show a reference
	lettered              // the dead-letter store
	firstRetry stage = 16 // and one more for each further retry topic
)

var stageNames = [...]string{
	"accepted", kafka.OrdersTopic, kafka.DeadLetterTopic, kafka.PaymentsTopic, "charged",
	"aggregate-orders", "aggregate-payments", kafka.EventsTopic, "refunded", "reference", lettersSource,
}

func (s stage) String() string {
	if s >= firstRetry {
		return kafka.RetryTopic(int(s - firstRetry))
	}
	return stageNames[s]
}

// isHop reports whether s is a retry topic or the dead-letter topic. An order can be there many times.
func (s stage) isHop() bool { return s == deadLettered || s >= firstRetry }

// copies pairs each mirrored stage with its copy in the aggregate cluster.
var copies = [...]struct{ original, copy stage }{{ordered, orderCopied}, {completed, resultCopied}}

// originalOf is the regional stage of which s is the copy, if it is one.
func originalOf(s stage) (stage, bool) {
	for _, pair := range copies {
		if pair.copy == s {
			return pair.original, true
		}
	}
	return s, false
}

// rank orders the stages as the pipeline does, with all hops as one.
func (s stage) rank() stage {
	if s.isHop() {
		return deadLettered
	}
	return s
}
