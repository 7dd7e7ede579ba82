package mockprovider

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strconv"

	"example.com/payonce/internal/text"
)

// Replies are appended by hand, because the mock shares its CPU with the
// pipeline that it helps to measure.

// A reply is an HTTP answer in the making.
type reply struct {
	status   int
	body     []byte
	replayed bool
	lost     bool
}

func (re *reply) fail(e *apiError) {
	re.status, re.body = e.status, append(appendErrorMembers(append(re.body[:0], `{"error":{`...), e), "}}"...)
}

// failWithIntent is fail for an error that holds the intent.
func (re *reply) failWithIntent(e *apiError, a answer, st *store) {
	b := append(appendErrorMembers(append(re.body[:0], `{"error":{`...), e), `,"payment_intent":`...)
	re.status, re.body = e.status, append(st.appendIntent(b, st.all()[a.Index], a.State), "}}"...)
}

func (re *reply) answer(a answer, st *store) {
	re.status = http.StatusOK
	switch a.Verdict {
	case accepted:
		re.body = st.appendIntent(re.body, st.all()[a.Index], a.State)
	case customerShown:
		re.body = appendCustomer(re.body, st.allCustomers()[a.Index])
	case cardShown, savedCardShown:
		re.body = appendCard(re.body, st.cardAt(a.Index), a.Verdict == savedCardShown)
	case refusedByIssuer:
		re.failWithIntent(declineError(a.State), a, st)
	case unexpectedState:
		re.failWithIntent(stateError(a.State), a, st)
	case notCapturable:
		re.failWithIntent(captureError(a.State), a, st)
	case refundShown:
		re.body = appendRefund(re.body, st.shown(&st.refunds, a))
	case disputeShown:
		re.body = appendDispute(re.body, st.shown(&st.disputes, a))
	case notCharged:
		re.fail(errNotCharged)
	case alreadyRefunded:
		re.fail(errAlreadyRefunded)
	case refundTooLarge:
		re.fail(errRefundTooLarge)
	case chargeDisputed:
		re.fail(errChargeDisputed)
	case serverError:
		re.fail(errInternal)
	case replyLost:
		re.lost = true
	}
}

func appendErrorMembers(b []byte, e *apiError) []byte {
	b = appendString(append(b, `"type":`...), e.kind)
	b = appendMember(b, "code", e.code)
	b = appendMember(b, "decline_code", e.declineCode)
	b = appendMember(b, "advice_code", e.advice)
	b = appendMember(b, "param", e.param)
	return appendMember(b, "message", e.message)
}

func (st *store) appendIntent(b []byte, in *intent, s state) []byte {
	var received, capturable uint64
	if s.Status == succeeded {
		received = cmp.Or(st.detailOf(s).Captured, in.Amount)
	}
	if s.Status == requiresCapture {
		capturable = in.Amount
	}
	b = in.appendID(b, `{"id":"pi_`)
	b = strconv.AppendUint(append(b, `","object":"payment_intent","amount":`...), in.Amount, 10)
	b = strconv.AppendUint(append(b, `,"amount_capturable":`...), capturable, 10)
	b = strconv.AppendUint(append(b, `,"amount_received":`...), received, 10)
	b = append(in.appendID(b, `,"client_secret":"pi_`), `_secret_mock"`...)
	b = strconv.AppendInt(append(b, `,"created":`...), in.Created, 10)
	b = appendMember(b, "currency", in.Currency)
	b = appendNullable(b, "cancellation_reason", reasonNames[s.Reason])
	b = appendOptions(b, cmp.Or(in.Options, &plainOptions))

	b = append(b, `,"last_payment_error":`...)
	if s.DeclinedBy == noMethod {
		b = append(b, "null"...)
	} else {
		b = append(appendErrorMembers(append(b, '{'), declineError(s)), '}')
	}

	b = append(b, `,"latest_charge":`...)
	if s.Status == succeeded || s.Status == requiresCapture || s.debiting() {
		b = append(in.appendID(b, `"ch_`), '"')
	} else {
		b = append(b, "null"...)
	}

	b = append(b, `,"next_action":`...)
	if s.Status == requiresAction {
		b = st.appendNextAction(b, st.detailOf(s))
	} else {
		b = append(b, "null"...)
	}

	b = append(append(b, `,"livemode":false,"metadata":{`...), in.Metadata...)
	if in.OrderID != "" {
		if in.Metadata != "" {
			b = append(b, ',')
		}
		b = appendString(append(b, `"order_id":`...), in.OrderID)
	}

	b = appendNullable(append(b, '}'), "payment_method", st.methodID(s))
	return append(appendMember(b, "status", statusNames[s.Status]), '}')
}

func appendOptions(b []byte, o *options) []byte {
	b = appendMember(b, "capture_method", o.CaptureMethod)
	b = appendNullable(b, "customer", o.Customer)
	b = appendNullable(b, "description", o.Description)
	if o.MethodTypes == "" {
		return append(b, `,"automatic_payment_methods":{"enabled":true},"payment_method_types":["card"]`...)
	}
	b = append(b, `,"automatic_payment_methods":null,"payment_method_types":[`...)
	return append(append(b, o.MethodTypes...), ']')
}

// appendNullable appends a comma and a member, which is null when the value is empty.
func appendNullable(b []byte, name, value string) []byte {
	if value == "" {
		return append(append(append(b, `,"`...), name...), `":null`...)
	}
	return appendMember(b, name, value)
}

// appendElement appends a string to a list, after a comma unless it is the first.
func appendElement(list []byte, s string) []byte {
	if len(list) > 0 {
		list = append(list, ',')
	}
	return appendString(list, s)
}

// appendMember appends a comma and a member, unless the value is empty.
func appendMember(b []byte, name, value string) []byte {
	if value == "" {
		return b
	}
	b = append(append(append(b, `,"`...), name...), `":`...)
	return appendString(b, value)
}

func appendString(b []byte, s string) []byte {
	for i := range len(s) {
		if c := s[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			quoted, _ := json.Marshal(s) // a string always marshals
			return append(b, text.SafeJSON(quoted)...)
		}
	}
	return append(append(append(b, '"'), s...), '"')
}
