package audit

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"example.com/payonce/internal/httpserve"
)

const reportPath = "/v1/audit"

// Mount adds the audit's routes to srv. The audit is ready when its database is.
// A source that is away does not make it unready: the report says so instead.
func (s *Service) Mount(srv *httpserve.Server) {
	srv.Handle(httpserve.Operator, "GET "+reportPath, http.HandlerFunc(s.getReport))
	srv.Handle(httpserve.Operator, "GET "+findingsPath, http.HandlerFunc(s.getFindings))
	srv.Handle(httpserve.Operator, "GET "+reportPath+"/orders/{id}", http.HandlerFunc(s.getOrder))
	srv.Handle(httpserve.Operator, "POST "+refreshPath, http.HandlerFunc(s.postRefresh))
	srv.AddReadyCheck("audit database", s.deps.DB.Ping)
}

func (s *Service) getReport(w http.ResponseWriter, r *http.Request) {
	report, err := s.Report(r.Context())
	if err != nil {
		s.unavailable(w, r, err)
		return
	}
	httpserve.WriteJSON(w, http.StatusOK, report)
}

// history is where and when one order was seen.
type history struct {
	OrderID     string       `json:"order_id"`
	Reference   string       `json:"reference,omitempty"`
	WaitingAt   string       `json:"waiting_at,omitempty"`
	Unjudged    bool         `json:"unjudged,omitempty"`
	Seen        []appearance `json:"seen"`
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

func (s *Service) getOrder(w http.ResponseWriter, r *http.Request) {
	var rows []row
	if id := r.PathValue("id"); usableID(id) {
		// The order API's ids are in lower case; another producer's may not be.
		for _, spelling := range slices.Compact([]string{id, strings.ToLower(strings.TrimSpace(id))}) {
			found, err := s.store.rows(r.Context(), []string{spelling})
			if err != nil {
				s.unavailable(w, r, err)
				return
			}
			rows = append(rows, slices.DeleteFunc(found, func(r row) bool { return r.isForeign() })...)
		}
	}
	if len(rows) == 0 {
		httpserve.WriteProblem(w, httpserve.Problem{
			Status: http.StatusNotFound, Field: "id", Detail: "the audit has not seen this order yet, or has pruned it",
		})
		return
	}
	httpserve.WriteJSON(w, http.StatusOK, rows[0].history())
}

func (o *orderRecord) history() history {
	h := history{OrderID: o.id, Reference: o.reference(), Seen: []appearance{}, OpenIntents: []string{}, Findings: []Finding{}}
	for _, f := range o.findings {
		if f.Kind != unjudged {
			h.Findings = append(h.Findings, f)
		}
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

func (s *Service) unavailable(w http.ResponseWriter, r *http.Request, err error) {
	s.log.DebugContext(r.Context(), "cannot answer", "route", r.Pattern, "error", err) // Run logs the outage
	httpserve.WriteProblem(w, httpserve.Problem{Status: http.StatusServiceUnavailable, Detail: "the audit's database is unavailable: ask again shortly"})
}
