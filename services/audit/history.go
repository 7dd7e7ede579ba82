package audit

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/text"
)

// history is where and when one order was seen.
type history struct {
	OrderID     string       `json:"order_id"`
	Reference   string       `json:"reference,omitempty"`
	WaitingAt   string       `json:"waiting_at,omitempty"`
	Unjudged    bool         `json:"unjudged,omitempty"`
	Seen        []appearance `json:"seen"`
	ChargeCount int          `json:"charge_count"`
	Charges     []Charge     `json:"charges"`
	OpenIntents []string     `json:"open_intents"`
	Findings    []Finding    `json:"findings"`
}

type appearance struct {
	Stage     string    `json:"stage"`
	At        time.Time `json:"at"`
	Amount    int64     `json:"amount"`
	Captured  int64     `json:"amount_captured,omitempty"` // if that is not the amount
	Currency  string    `json:"currency"`
	Status    string    `json:"status,omitempty"`
	Intent    string    `json:"intent,omitempty"`
	Partition *int32    `json:"partition,omitempty"`
	Offset    *int64    `json:"offset,omitempty"`
}

// spellings are the ids that a pasted text may mean, the likeliest first. The order API's ids are UUIDs in
// lower case, but another producer's may be any text.
func spellings(pasted string) []string {
	bare := text.PastedID(pasted)
	return slices.Compact([]string{pasted, bare, strings.ToLower(bare)})
}

func (s *Service) getOrder(_ http.ResponseWriter, r *http.Request) (any, error) {
	for _, id := range spellings(r.PathValue("id")) {
		if !usableID(id) {
			continue
		}
		rows, err := s.store.rows(r.Context(), []string{id})
		if err != nil {
			return nil, err
		}
		if len(rows) > 0 && !rows[0].isForeign() {
			findings, err := findOfOrder(s.store.db.WithContext(r.Context()), id)
			return rows[0].history(findings), err
		}
	}
	return nil, &httpserve.Problem{Status: http.StatusNotFound, Field: "id", Detail: "the audit has not seen this order yet, or has pruned it"}
}

func (o *orderRecord) history(findings []Finding) history {
	charges := o.charges()
	h := history{
		OrderID: o.id, Reference: o.reference(), Seen: []appearance{}, OpenIntents: []string{},
		ChargeCount: len(charges), Charges: namedCharges(charges),
		Findings: slices.DeleteFunc(findings, func(f Finding) bool { return f.Kind == unjudged }),
	}
	if h.Unjudged = o.waitingAt == unjudged; !h.Unjudged {
		h.WaitingAt = o.waitingAt
	}
	slices.SortStableFunc(o.events, func(a, b event) int {
		return cmp.Or(cmp.Compare(a.stage.rank(), b.stage.rank()), cmp.Compare(a.step, b.step), cmp.Compare(a.at, b.at))
	})
	for _, e := range o.events {
		seen := appearance{Stage: e.stage.String(), At: e.at.Time(), Amount: e.amount, Captured: e.captured, Currency: e.currency, Status: e.status, Intent: e.intent}
		if e.stage != accepted && e.stage != charged {
			seen.Partition, seen.Offset = &e.partition, &e.offset
		}
		h.Seen = append(h.Seen, seen)
	}
	for _, in := range o.intents {
		h.OpenIntents = append(h.OpenIntents, in.id)
	}
	return h
}
