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
	requiresAction
	requiresCapture
)

var statusNames = []string{
	"requires_payment_method", "requires_confirmation", "processing", "succeeded", "canceled", "requires_action", "requires_capture",
}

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
	notCapturable
	refundShown
	disputeShown
	notCharged
	alreadyRefunded
	refundTooLarge
	chargeDisputed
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

// options are the parameters that an intent shows.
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

func (in *intent) manual() bool { return in.Options != nil && in.Options.CaptureMethod == "manual" }

func (in *intent) created() int64 { return in.Created }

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
	// ChallengeFailed says that the decline was the customer's failure to authenticate.
	ChallengeFailed bool   `json:"challenge_failed,omitempty"`
	Card            uint32 `json:"card,omitempty"`   // 1 + the index of the card whose fate is Method, or 0 for a token
	Detail          uint32 `json:"detail,omitempty"` // 1 + the index of its detail, or 0
}

// A detail is what only a few states need. It is kept apart because every idempotency key holds a state. It never changes.
type detail struct {
	identity

	Intent    uint32 `json:"intent"`
	Since     int64  `json:"since,omitempty"`    // when a wait began, in Unix milliseconds
	Captured  uint64 `json:"captured,omitempty"` // by a partial capture
	ReturnURL string `json:"return_url,omitempty"`
	MockURL   string `json:"mock_url,omitempty"` // where the confirm reached the mock
}

// An attempt is what decides a confirm, besides the payment method.
type attempt struct {
	manual, onSession, healed bool
}

// open reports whether money has neither moved nor begun to move.
func (s state) open() bool {
	return s.Status == requiresPaymentMethod || s.Status == requiresConfirmation || s.Status == requiresAction
}

// debiting reports whether the intent waits for the customer's bank.
func (s state) debiting() bool { return s.Status == processing && fates[s.Method].debit }

// slow reports whether the intent is in the middle of a confirm.
func (s state) slow() bool { return s.Status == processing && fates[s.Method].slow }

// confirm tries to charge the intent's method.
func (s state) confirm(try attempt) (state, verdict) {
	if !s.open() || s.Method == noMethod {
		return s, unexpectedState
	}
	f := &fates[s.Method]
	switch {
	case f.slow || f.debit:
		return state{Status: processing, Method: s.Method, Card: s.Card, Declines: s.Declines}, accepted
	case f.challenges && try.onSession:
		return state{Status: requiresAction, Method: s.Method, Card: s.Card, Declines: s.Declines}, accepted
	case f.refuses(s.Declines, try.healed):
		return s.decline(), refusedByIssuer
	case f.loseReply:
		return s.approve(try.manual), replyLost
	}
	return s.approve(try.manual), accepted
}

// approve is the issuer's yes. With manual capture it only holds the money.
func (s state) approve(manual bool) state {
	if manual {
		return state{Status: requiresCapture, Method: s.Method, Card: s.Card}
	}
	return s.charge()
}

func (s state) capture() (state, verdict) {
	if s.Status != requiresCapture {
		return s, notCapturable
	}
	return s.charge(), accepted
}

// authenticate ends the challenge of an intent that requires action.
func (s state) authenticate(passed, manual bool) state {
	if passed {
		return s.approve(manual)
	}
	next := s.decline()
	next.ChallengeFailed = true
	return next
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
	if !s.open() && s.Status != requiresCapture {
		return s, unexpectedState
	}
	return state{Status: canceled, Method: s.Method, Card: s.Card, Reason: why}, accepted
}

// land ends a charge that is processing.
func (s state) land(manual bool) (state, verdict) {
	if fates[s.Method].refuses(s.Declines, false) {
		return s.decline(), refusedByIssuer
	}
	return s.approve(manual), accepted
}
