package mockprovider

import (
	"math"
	"time"
)

// The journal stores statuses, reasons and verdicts as numbers, so add only at the end.
type status uint8

const (
	requiresPaymentMethod status = iota
	requiresConfirmation
	processing
	succeeded
	canceled
)

var statusNames = []string{"requires_payment_method", "requires_confirmation", "processing", "succeeded", "canceled"}

// A reason is a position in reasonNames, which says why an intent was cancelled.
type reason uint8

var reasonNames = []string{"", "duplicate", "fraudulent", "requested_by_customer", "abandoned", automatic: "automatic"}

// automatic is Stripe's own reason. A caller may give only those before it.
const automatic reason = 5

// A verdict is how a call ended.
type verdict uint8

const (
	accepted verdict = iota
	refusedByIssuer
	unexpectedState
	serverError
	replyLost // the caller never hears, however often it asks
	customerShown
	cardShown
	savedCardShown
)

// An intent is a PaymentIntent. Only its state ever changes.
type intent struct {
	identity

	Amount   uint64   `json:"amount"`
	Created  int64    `json:"created"`
	Currency string   `json:"currency"`
	OrderID  string   `json:"order_id,omitempty"`
	Metadata string   `json:"metadata,omitempty"` // the other entries, as JSON members
	Options  *options `json:"options,omitempty"`  // nil for plainOptions
	Millis   uint16   `json:"ms,omitempty"`       // past Created

	state state // guarded by store.mu
}

// options are the parameters that an intent shows. Only Customer has an effect here.
type options struct {
	Description   string `json:"description,omitempty"`
	Customer      string `json:"customer,omitempty"`
	CaptureMethod string `json:"capture_method"`
	MethodTypes   string `json:"method_types,omitempty"` // as JSON elements; empty leaves the choice to the provider
}

// plainOptions are those of the pipeline's own intents, which need not be stored.
var plainOptions = options{CaptureMethod: "automatic_async", MethodTypes: `"card"`}

func (in *intent) customer() string {
	if in.Options == nil {
		return ""
	}
	return in.Options.Customer
}

func (in *intent) createdAt() time.Time {
	return time.UnixMilli(in.Created*1000 + int64(in.Millis))
}

// state is the changing part of an intent, with its rules and without any I/O.
type state struct {
	Status     status `json:"status"`
	Method     method `json:"method,omitempty"`
	DeclinedBy method `json:"declined_by,omitempty"` // the source of last_payment_error
	Declines   uint8  `json:"declines,omitempty"`
	Reason     reason `json:"reason,omitempty"`
	Card       uint32 `json:"card,omitempty"` // 1 + the index of the card whose fate is Method, or 0 for a token
}

// open reports whether money has neither moved nor begun to move.
func (s state) open() bool {
	return s.Status == requiresPaymentMethod || s.Status == requiresConfirmation
}

// confirm tries to charge the intent's method.
func (s state) confirm(healed bool) (state, verdict) {
	if !s.open() || s.Method == noMethod {
		return s, unexpectedState
	}
	f := &fates[s.Method]
	switch {
	case f.slow:
		return state{Status: processing, Method: s.Method, Card: s.Card, Declines: s.Declines}, accepted
	case f.refuses(s.Declines, healed):
		return s.decline(), refusedByIssuer
	case f.loseReply:
		return s.charge(), replyLost
	}
	return s.charge(), accepted
}

func (s state) charge() state { return state{Status: succeeded, Method: s.Method, Card: s.Card} }

// maxDeclines is how many failed confirms Stripe allows before it cancels an intent. Tokens
// are spared, so that a dead letter with pm_mock_broken can be replayed any number of times.
const maxDeclines = 10

// decline takes the method off the intent, as Stripe does, so the next confirm must name one.
func (s state) decline() state {
	next := state{Status: requiresPaymentMethod, DeclinedBy: s.Method, Declines: min(s.Declines, math.MaxUint8-1) + 1}
	if s.Card != 0 && next.Declines >= maxDeclines {
		next.Status, next.Reason = canceled, automatic
	}
	return next
}

func (s state) cancel(why reason) (state, verdict) {
	if !s.open() {
		return s, unexpectedState
	}
	return state{Status: canceled, Method: s.Method, Card: s.Card, Reason: why}, accepted
}

// land ends a charge that is processing.
func (s state) land() (state, verdict) {
	if fates[s.Method].refuses(s.Declines, false) {
		return s.decline(), refusedByIssuer
	}
	return s.charge(), accepted
}
