package mockprovider

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// barsRefunds reports whether the customer's bank has the money.
func barsRefunds(dispute *reversal) bool { return dispute.Outcome != won }

func (o outcome) closed() bool { return o == won || o == lost }

// parseEvidence knows the two texts that decide a dispute in Stripe's sandbox.
func parseEvidence(form url.Values, id string) (operation, *apiError) {
	submitted := false
	for param := range form {
		submitted = submitted || strings.HasPrefix(param, "evidence[")
	}
	if form.Has("submit") {
		submitted = strings.EqualFold(form.Get("submit"), "true")
	}
	return changeDispute(id, func(now outcome) outcome {
		switch text := form.Get("evidence[uncategorized_text]"); {
		case !submitted:
			return now
		case text == "winning_evidence":
			return won
		case text == "losing_evidence":
			return lost
		}
		return underReview
	}), nil
}

func parseCloseDispute(_ url.Values, id string) (operation, *apiError) {
	return changeDispute(id, func(outcome) outcome { return lost }), nil
}

func changeDispute(id string, decide func(now outcome) outcome) operation {
	return operation{change: func(st *store) (r record, a answer, e *apiError) {
		v := st.disputes.find(id)
		switch {
		case v == nil:
			return r, a, noSuch(http.StatusNotFound, "id", "dispute", id)
		case v.Outcome.closed():
			return r, a, badRequest("", "", "This dispute is already closed.")
		}
		next := v.with(decide(v.Outcome))
		if next.Outcome != v.Outcome {
			r.Dispute = next
		}
		return r, next.answer(disputeShown), nil
	}}
}

func appendDispute(b []byte, v *reversal) []byte {
	b = v.appendMembers(append(v.appendID(b, `{"id":"du_`), `","object":"dispute"`...))
	b = strconv.AppendBool(append(b, `,"is_charge_refundable":`...), !barsRefunds(v))
	return append(b, `,"livemode":false,"reason":"fraudulent"}`...)
}
