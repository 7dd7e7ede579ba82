package payment

import (
	"cmp"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/text"
	"example.com/payonce/provider"
	"example.com/payonce/services/payment/internal/resilience"
)

const maxReasonBytes = 1000

// api is the operator's routes.
type api struct {
	ledger *ledger
	shared resilience.Shared
	log    *slog.Logger
}

func (a api) mount(srv *httpserve.Server) {
	srv.Handle(httpserve.Operator, "GET /v1/payments/{order_id}", http.HandlerFunc(a.getPayment))
	srv.Handle(httpserve.Operator, "GET /v1/charging", http.HandlerFunc(a.getCharging))
	srv.Handle(httpserve.Operator, "PUT /v1/charging", http.HandlerFunc(a.putCharging))
}

// paymentDetail is the answer to GET /v1/payments/{order_id}.
type paymentDetail struct {
	OrderID     string         `json:"order_id"`
	Status      status         `json:"status"`
	Amount      int64          `json:"amount"`
	Currency    string         `json:"currency"`
	IntentID    string         `json:"intent_id"`
	FailureCode string         `json:"failure_code"`
	InDoubt     bool           `json:"in_doubt"`
	ReceivedAt  time.Time      `json:"received_at"`
	SettledAt   *time.Time     `json:"settled_at"`
	Attempts    []attemptEntry `json:"attempts"`
	Omitted     int            `json:"attempts_omitted"`
}

func (p payment) detail() paymentDetail {
	failed := p.failedAttempts()
	s := paymentDetail{
		OrderID: p.OrderID, Status: p.Status, Amount: p.Amount, Currency: p.Currency, IntentID: p.IntentID,
		InDoubt: p.inDoubt(), ReceivedAt: p.ReceivedAt, SettledAt: p.SettledAt,
		Attempts: append([]attemptEntry{}, failed.Entries...), Omitted: failed.Omitted,
	}
	if p.settled() {
		s.FailureCode = p.FailureCode
		s.Attempts = append(s.Attempts, attemptEntry{
			Topic: p.SettledTopic, At: *p.SettledAt, Answer: cmp.Or(p.FailureCode, string(provider.IntentSucceeded)),
		})
	}
	return s
}

func (a api) getPayment(w http.ResponseWriter, r *http.Request) {
	var p payment
	var found bool
	var err error
	if id := r.PathValue("order_id"); text.Check(id, maxFieldBytes) == nil {
		p, found, err = a.ledger.find(r.Context(), id)
	}
	switch {
	case err != nil:
		a.databaseAway(w, r, err)
	case !found:
		httpserve.WriteProblem(w, httpserve.Problem{
			Status: http.StatusNotFound, Field: "order_id", Detail: "no order with this id has reached the payment service",
		})
	default:
		httpserve.WriteJSON(w, http.StatusOK, p.detail())
	}
}

func (a api) databaseAway(w http.ResponseWriter, r *http.Request, err error) {
	a.log.WarnContext(r.Context(), "cannot answer an operator", "error", err)
	httpserve.WriteProblem(w, httpserve.Problem{
		Status: http.StatusServiceUnavailable, Detail: "the payments database is not answering: try again shortly",
	})
}

// charging is the answer of /v1/charging. The breaker and the count of waiting
// payments are those of the instance that answers.
type charging struct {
	Paused  bool                    `json:"paused"`
	By      string                  `json:"by"`
	Reason  string                  `json:"reason"`
	Since   *time.Time              `json:"since"`
	Breaker resilience.BreakerState `json:"breaker"`
	Waiting int                     `json:"waiting"`
}

func (a api) getCharging(w http.ResponseWriter, r *http.Request) {
	pause, err := a.shared.Read(r.Context())
	if err != nil {
		a.databaseAway(w, r, err)
		return
	}
	guard := a.shared.Guard.Status()
	httpserve.WriteJSON(w, http.StatusOK, charging{
		Paused: pause.Paused, By: pause.ChangedBy, Reason: pause.Reason, Since: pause.ChangedAt, Breaker: guard.Breaker, Waiting: guard.Waiting,
	})
}

func (a api) putCharging(w http.ResponseWriter, r *http.Request) {
	var body struct {
		Paused *bool  `json:"paused"`
		By     string `json:"by"`
		Reason string `json:"reason"`
	}
	if problem := httpserve.DecodeJSON(w, r, &body); problem != nil {
		httpserve.WriteProblem(w, *problem)
		return
	}
	refuse := func(field, detail string) {
		httpserve.WriteProblem(w, httpserve.Problem{Status: http.StatusUnprocessableEntity, Field: field, Detail: field + " " + detail})
	}
	if body.Paused == nil {
		refuse("paused", "is required: true to pause charging, false to resume it")
		return
	}
	if err := text.Check(body.By, maxFieldBytes); err != nil {
		refuse("by", err.Error())
		return
	}
	if err := text.Check(body.Reason, maxReasonBytes); err != nil {
		refuse("reason", err.Error())
		return
	}

	by := cmp.Or(strings.TrimSpace(body.By), "operator")
	if err := a.shared.SetPause(r.Context(), *body.Paused, by, strings.TrimSpace(body.Reason)); err != nil {
		a.databaseAway(w, r, err)
		return
	}
	a.getCharging(w, r)
}
