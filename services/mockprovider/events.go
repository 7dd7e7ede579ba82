package mockprovider

import (
	"strconv"
)

// eventVersion is the API version in which events are written.
const eventVersion = "2026-03-25.dahlia"

// An event is a change to tell the account's owner about. Its object is shown as it was then, however late it is sent.
type event struct {
	identity

	kind    string
	created int64
	object  answer
}

var intentEvents = map[status]string{
	processing:      "payment_intent.processing",
	succeeded:       "payment_intent.succeeded",
	canceled:        "payment_intent.canceled",
	requiresAction:  "payment_intent.requires_action",
	requiresCapture: "payment_intent.amount_capturable_updated",
}

// announceEvents announces the events of a record that is about to be applied. The caller holds st.mu.
func (st *store) announceEvents(r record) {
	if a := r.Update; a != nil {
		if a.State.DeclinedBy != noMethod {
			st.announce("payment_intent.payment_failed", *a)
		}
		if kind, ok := intentEvents[a.State.Status]; ok {
			st.announce(kind, *a)
		}
	}
	if v := r.Refund; v != nil {
		kind := "refund.created"
		if st.refunds.has(v) {
			kind = "refund.updated"
		}
		st.announce(kind, v.answer(refundShown))
		if v.Outcome == refundFailed {
			st.announce("refund.failed", v.answer(refundShown))
		}
	}
	if v := r.Dispute; v != nil {
		kind := "charge.dispute.created"
		switch {
		case v.Outcome.closed():
			kind = "charge.dispute.closed"
		case st.disputes.has(v):
			kind = "charge.dispute.updated"
		}
		st.announce(kind, v.answer(disputeShown))
	}
}

func (st *store) renderEvent(e event) []byte {
	b := append(e.appendID(nil, `{"id":"evt_`), `","object":"event","api_version":"`+eventVersion+`","created":`...)
	b = appendMember(strconv.AppendInt(b, e.created, 10), "type", e.kind)
	re := reply{body: append(b, `,"livemode":false,"pending_webhooks":1,"request":{"id":null,"idempotency_key":null},"data":{"object":`...)}
	re.answer(e.object, st)
	return append(re.body, "}}"...)
}
