package mockprovider

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strings"
)

func (s *Service) parseRefund(form url.Values, _ string) (operation, *apiError) {
	in, e := s.namedIntent(form)
	if in == nil {
		return operation{}, cmp.Or(e, missing("payment_intent"))
	}
	amount, e := parsePart(form, "amount", in.Currency)
	if e != nil {
		return operation{}, e
	}
	why := form.Get("reason")
	if !slices.Contains([]string{"", "duplicate", "fraudulent", "requested_by_customer"}, why) {
		return operation{}, badRequest("", "reason", "reason must be one of duplicate, fraudulent, requested_by_customer.")
	}
	metadata, e := parseMetadata(form, slices.Sorted(maps.Keys(form)), "")
	return operation{change: func(st *store) (record, answer, *apiError) {
		v, verdict := st.newRefund(in, amount)
		if v == nil {
			// The work has begun, so the key remembers this refusal.
			return record{}, answer{Verdict: verdict, Index: in.Index}, nil
		}
		v.Reason, v.Metadata, v.RefundID = strings.Clone(why), metadata, strings.Clone(form.Get("metadata[refund_id]"))
		return record{Refund: v}, v.answer(verdict), nil
	}}, e
}

// newRefund returns a refund of the amount, or of all that is left if that is 0. Like Stripe it has
// one guard against a repeat: refunds cannot exceed the charge. The caller holds st.mu.
func (st *store) newRefund(in *intent, amount uint64) (*reversal, verdict) {
	if in.state.Status != succeeded {
		return nil, notCharged
	}
	left := st.captured(in)
	for _, v := range st.refunds.byIntent[in.Index] {
		if v.Outcome != refundFailed {
			left -= v.Amount
		}
	}
	switch {
	case slices.ContainsFunc(st.disputes.byIntent[in.Index], barsRefunds):
		return nil, chargeDisputed
	case left == 0:
		return nil, alreadyRefunded
	case amount > left:
		return nil, refundTooLarge
	}
	first := refundSucceeded
	if fates[in.state.Method].debit {
		first = refundPending
	}
	return st.refunds.next(in, cmp.Or(amount, left), first), refundShown
}

func appendRefund(b []byte, v *reversal) []byte {
	b = v.appendMembers(append(v.appendID(b, `{"id":"re_`), `","object":"refund"`...))
	if v.Outcome == refundFailed {
		b = appendMember(b, "failure_reason", "expired_or_canceled_card")
	}
	return append(appendNullable(b, "reason", v.Reason), '}')
}
