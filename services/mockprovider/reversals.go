package mockprovider

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"
)

// An outcome is the status of a refund or a dispute. The journal stores it, so add only at the end.
type outcome uint8

const (
	refundSucceeded outcome = iota
	refundPending
	refundFailed
	needsResponse
	underReview
	won
	lost
)

var outcomeNames = []string{"succeeded", "pending", "failed", "needs_response", "under_review", "won", "lost"}

// A reversal takes money back from a charge: it is a refund or a dispute. Only its outcome ever changes.
type reversal struct {
	identity

	Intent   identity `json:"intent"`
	Amount   uint64   `json:"amount"`
	Currency string   `json:"currency"`
	Since    int64    `json:"since"`             // when it was made, in Unix milliseconds
	Outcome  outcome  `json:"outcome,omitempty"` // guarded by store.mu
	Reason   string   `json:"reason,omitempty"`
	Metadata string   `json:"metadata,omitempty"`  // as JSON members
	RefundID string   `json:"refund_id,omitempty"` // from the metadata
}

func (v *reversal) created() int64 { return v.Since / 1000 }

func (v *reversal) with(o outcome) *reversal {
	changed := *v
	changed.Outcome = o
	return &changed
}

func (v *reversal) answer(shown verdict) answer {
	return answer{Verdict: shown, Index: v.Index, Outcome: v.Outcome}
}

// reversals holds all refunds, or all disputes, in creation order. It is guarded by store.mu.
type reversals struct {
	object, prefix string
	render         func([]byte, *reversal) []byte

	all      []*reversal
	byIntent map[uint32][]*reversal
}

// next returns the one that comes next.
func (vs *reversals) next(in *intent, amount uint64, o outcome) *reversal {
	v := &reversal{
		identity: newIdentity(len(vs.all)), Intent: in.identity,
		Amount: amount, Currency: in.Currency, Since: time.Now().UnixMilli(), Outcome: o,
	}
	if v.Index > 0 {
		// The list searches by time, so a clock that steps back must not show.
		v.Since = max(v.Since, vs.all[v.Index-1].Since)
	}
	return v
}

func (vs *reversals) has(v *reversal) bool { return int(v.Index) < len(vs.all) }

func (vs *reversals) find(id string) *reversal { return lookUp(vs.all, id, vs.prefix) }

func (vs *reversals) put(v *reversal) {
	if vs.has(v) {
		vs.all[v.Index].Outcome = v.Outcome
		return
	}
	if vs.byIntent == nil {
		vs.byIntent = map[uint32][]*reversal{}
	}
	vs.all = append(vs.all, v)
	vs.byIntent[v.Intent.Index] = append(vs.byIntent[v.Intent.Index], v)
}

// countWith says how many there are once v, which may be nil, is put, and whether it can be put.
func (vs *reversals) countWith(v *reversal, intents int) (count int, ok bool) {
	if v == nil {
		return len(vs.all), true
	}
	return max(len(vs.all), int(v.Index)+1),
		int(v.Index) <= len(vs.all) && int(v.Intent.Index) < intents && int(v.Outcome) < len(outcomeNames)
}

// shown returns a refund or a dispute as it was at the time of an answer.
func (st *store) shown(vs *reversals, a answer) *reversal {
	st.mu.Lock()
	defer st.mu.Unlock()
	return vs.all[a.Index].with(a.Outcome)
}

// namedIntent returns the intent that the parameter payment_intent or charge names, or nil if neither is there.
func (s *Service) namedIntent(form url.Values) (*intent, *apiError) {
	param, prefix := "payment_intent", "pi_"
	switch {
	case form.Has("charge") && form.Has(param):
		return nil, badRequest("parameters_exclusive", param, "Give payment_intent or charge, not both.")
	case form.Has("charge"):
		param, prefix = "charge", "ch_"
	case !form.Has(param):
		return nil, nil
	}
	if in := lookUp(s.store.all(), form.Get(param), prefix); in != nil {
		return in, nil
	}
	return nil, noSuch(http.StatusBadRequest, param, param, form.Get(param))
}

func (s *Service) retrieveReversal(vs *reversals) stripeHandler {
	return func(re *reply, r *http.Request, _ *faults) *apiError {
		s.store.mu.Lock()
		defer s.store.mu.Unlock()
		v := vs.find(r.PathValue("id"))
		if v == nil {
			return noSuch(http.StatusNotFound, "id", vs.object, r.PathValue("id"))
		}
		re.body = vs.render(re.body, v)
		return nil
	}
}

// listReversals gives a page of one intent's or the whole account's, newest first.
func (s *Service) listReversals(vs *reversals) stripeHandler {
	return func(re *reply, r *http.Request, _ *faults) *apiError {
		query := r.URL.Query()
		in, e := s.namedIntent(query)
		if e != nil {
			return e
		}
		s.store.mu.Lock()
		defer s.store.mu.Unlock()
		all := vs.all
		if in != nil {
			all = vs.byIntent[in.Index]
		}
		page, more, e := pageOf(all, query, vs.object, vs.find)
		if e != nil {
			return e
		}
		b := appendMember(append(re.body, `{"object":"list"`...), "url", r.URL.Path)
		b = append(strconv.AppendBool(append(b, `,"has_more":`...), more), `,"data":[`...)
		for i, v := range slices.Backward(page) {
			if b = vs.render(b, v); i > 0 {
				b = append(b, ',')
			}
		}
		re.body = append(b, "]}"...)
		return nil
	}
}

// appendMembers appends the members that refunds and disputes share.
func (v *reversal) appendMembers(b []byte) []byte {
	b = strconv.AppendUint(append(b, `,"amount":`...), v.Amount, 10)
	b = v.Intent.appendID(v.Intent.appendID(b, `,"charge":"ch_`), `","payment_intent":"pi_`)
	b = strconv.AppendInt(append(b, `","created":`...), v.created(), 10)
	b = appendMember(b, "currency", v.Currency)
	b = append(append(append(b, `,"metadata":{`...), v.Metadata...), '}')
	return appendMember(b, "status", outcomeNames[v.Outcome])
}
