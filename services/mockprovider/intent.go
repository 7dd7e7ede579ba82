package mockprovider

import (
	"encoding/binary"
	"encoding/hex"
	"math"
	"strings"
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

var reasonNames = []string{"", "duplicate", "fraudulent", "requested_by_customer", "abandoned"}

// A verdict is how a call ended.
type verdict uint8

const (
	accepted verdict = iota
	refusedByIssuer
	unexpectedState
	serverError
	replyLost // the caller never hears, however often it asks
)

// An intent is a PaymentIntent. Only its state ever changes.
type intent struct {
	Index    uint32   `json:"index"` // its place in creation order
	Amount   uint32   `json:"amount"`
	Nonce    uint64   `json:"nonce"` // keeps ids from different runs apart
	Created  int64    `json:"created"`
	Currency string   `json:"currency"`
	OrderID  string   `json:"order_id,omitempty"`
	Metadata string   `json:"metadata,omitempty"` // the other entries, as JSON members
	Options  *options `json:"options,omitempty"`  // nil for plainOptions
	Millis   uint16   `json:"ms,omitempty"`       // past Created

	state state // guarded by store.mu
}

// options are the parameters that an intent shows and that have no effect here.
type options struct {
	Description   string `json:"description,omitempty"`
	Customer      string `json:"customer,omitempty"`
	CaptureMethod string `json:"capture_method"`
	MethodTypes   string `json:"method_types,omitempty"` // as JSON elements; empty leaves the choice to the provider
}

// plainOptions are those of the pipeline's own intents, which need not be stored.
var plainOptions = options{CaptureMethod: "automatic_async", MethodTypes: `"card"`}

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
}

// open reports whether money has neither moved nor begun to move.
func (s state) open() bool {
	return s.Status == requiresPaymentMethod || s.Status == requiresConfirmation
}

// confirm tries to charge m, or the attached method when m is noMethod.
func (s state) confirm(m method, healed bool) (state, verdict) {
	if m == noMethod {
		m = s.Method
	}
	if !s.open() || m == noMethod {
		return s, unexpectedState
	}
	f := &fates[m]
	switch {
	case f.slow:
		return state{Status: processing, Method: m}, accepted
	case f.refuses(s.Declines, healed):
		return s.decline(m), refusedByIssuer
	case f.loseReply:
		return state{Status: succeeded, Method: m}, replyLost
	}
	return state{Status: succeeded, Method: m}, accepted
}

// decline detaches the method, as Stripe does, so the next confirm must name one.
func (s state) decline(m method) state {
	return state{Status: requiresPaymentMethod, DeclinedBy: m, Declines: min(s.Declines, math.MaxUint8-1) + 1}
}

func (s state) cancel(why reason) (state, verdict) {
	if !s.open() {
		return s, unexpectedState
	}
	return state{Status: canceled, Method: s.Method, Reason: why}, accepted
}

// land ends a charge that is processing.
func (s state) land() (state, verdict) {
	if fates[s.Method].refuses(s.Declines, false) {
		return s.decline(s.Method), refusedByIssuer
	}
	return state{Status: succeeded, Method: s.Method}, accepted
}

// idBytes is the size of a nonce and an index. An id holds both, so finding an
// intent needs no map.
const idBytes = 12

func (in *intent) appendID(b []byte, prefix string) []byte {
	var raw [idBytes]byte
	binary.BigEndian.PutUint64(raw[:], in.Nonce)
	binary.BigEndian.PutUint32(raw[8:], in.Index)
	return hex.AppendEncode(append(b, prefix...), raw[:])
}

func parseID(id string) (nonce uint64, index uint32, ok bool) {
	digits, ok := strings.CutPrefix(id, "pi_")
	if !ok || len(digits) != 2*idBytes {
		return 0, 0, false
	}
	var raw [idBytes]byte
	if _, err := hex.Decode(raw[:], []byte(digits)); err != nil {
		return 0, 0, false
	}
	return binary.BigEndian.Uint64(raw[:]), binary.BigEndian.Uint32(raw[8:]), true
}
