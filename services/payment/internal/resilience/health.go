package resilience

import (
	"errors"
	"time"

	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/text"
	"example.com/payonce/provider"
)

// The breaker needs five failing payments, so in a quiet shop it stays closed all through an outage. This file tells
// an operator of that outage, from the calls that are made anyway. Nothing here holds a payment up.

const (
	// failingAfter gives an answer that another instance has had the time to be shared.
	failingAfter = 2 * syncInterval
	// lately is how long a call says something of the present. It outlasts the longest Retry-After.
	lately = 2 * provider.MaxRetryAfter

	maxErrorBytes = 300
)

// ProviderState is as the operator's API shows it.
type ProviderState string

// The states of the provider.
const (
	ProviderAnswering ProviderState = "answering"
	ProviderFailing   ProviderState = "failing"
	ProviderUnknown   ProviderState = "unknown" // no call has been made lately
)

// ProviderHealth is what all instances together know of the provider.
type ProviderHealth struct {
	State ProviderState `json:"state"`
	Since *time.Time    `json:"since"` // the first failure while it is failing, and otherwise the last answer, if there was one
	Error string        `json:"error"` // the last failure, while it is failing
}

// Creates and confirms are also followed by themselves, since a provider can answer reads while nothing can be charged.
const (
	allCalls = iota
	creates
	confirms
	callGroups
)

var groupOf = map[Operation]int{Create: creates, Confirm: confirms}

// A streak is the calls of one group that have failed in this instance since the group's last answer.
type streak struct {
	answered    time.Time
	first, last time.Time // zero if none has failed
	err         error
	orderID     string // of the first
	// outage is set once the failures are more than one payment's own fault could cause.
	outage bool
}

func (s *streak) answer(at time.Time) {
	if at.After(s.answered) && !at.Before(s.first) {
		*s = streak{answered: at}
	}
}

func (s *streak) fail(now time.Time, orderID string, err error, provesOutage bool) {
	if s.first.IsZero() {
		s.first, s.orderID = now, orderID
	}
	s.last, s.err, s.outage = now, err, s.outage || provesOutage || orderID != s.orderID
}

// health is pure state, like the breaker.
type health [callGroups]streak

// answered takes any answer. One that is not usable, such as a 429, shows only that the provider is there.
func (h *health) answered(now time.Time, op Operation, usable bool) {
	if h[allCalls].answer(now); usable {
		h[groupOf[op]].answer(now)
	}
}

// failed takes an inconclusive call. A poison payment, whose confirm always fails, reads its intent between any two tries.
// So two failures in a row are an outage, and so are the creates or the confirms of two payments.
func (h *health) failed(now time.Time, op Operation, orderID string, err error) {
	keyRefused := errors.Is(err, provider.ErrKeyRefused)
	if !errors.Is(err, provider.ErrRejected) { // a provider may reject every search, and be well
		h[allCalls].fail(now, orderID, err, !h[allCalls].first.IsZero())
	}
	if group := groupOf[op]; group != allCalls {
		h[group].fail(now, orderID, err, keyRefused && op == Confirm)
	}
}

// sharedHealth is all instances' health in one, on the database's clock. It is stored as JSON.
type sharedHealth [callGroups]sharedStreak

type sharedStreak struct {
	AnsweredMs int64  `json:"answered_ms,omitempty"`
	FirstMs    int64  `json:"first_ms,omitempty"`
	LastMs     int64  `json:"last_ms,omitempty"`
	Error      string `json:"error,omitempty"`
}

// merge adds this instance's streaks to the stored ones. If two instances write at once, the loser adds its own again a second later.
func (s sharedHealth) merge(ours health, clock snapshot) sharedHealth {
	for group, our := range ours {
		shared := &s[group]
		shared.AnsweredMs = clock.newest(shared.AnsweredMs, our.answered)
		if shared.FirstMs <= shared.AnsweredMs || shared.LastMs > clock.NowMs { // it is over, or a wrong clock wrote it
			*shared = sharedStreak{AnsweredMs: shared.AnsweredMs}
		}
		if !our.outage {
			continue
		}
		// Had the last answer come after our first failure, it would have ended the streak. Rounding must not make it seem so.
		first := max(clock.toShared(our.first), shared.AnsweredMs+1)
		if shared.FirstMs == 0 {
			shared.FirstMs = first
		}
		if last := clock.toShared(our.last); last > shared.LastMs {
			shared.LastMs, shared.Error = last, text.Clean(our.err.Error(), maxErrorBytes)
		}
	}
	return s
}

func (s sharedHealth) at(nowMs int64) ProviderHealth {
	age := func(ms int64) time.Duration { return millis.Time(nowMs).Sub(millis.Time(ms)) }
	for _, group := range s {
		if group.FirstMs != 0 && age(group.FirstMs) >= failingAfter && age(group.LastMs) < lately {
			return ProviderHealth{ProviderFailing, new(millis.Time(group.FirstMs).Time()), group.Error}
		}
	}
	switch answered := s[allCalls].AnsweredMs; {
	case answered == 0:
		return ProviderHealth{State: ProviderUnknown}
	case age(answered) >= lately:
		return ProviderHealth{State: ProviderUnknown, Since: new(millis.Time(answered).Time())}
	default:
		return ProviderHealth{State: ProviderAnswering, Since: new(millis.Time(answered).Time())}
	}
}
