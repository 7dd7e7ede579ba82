package payment

import (
	"cmp"
	"errors"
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
	srv.Handle(httpserve.Operator, "GET /v1/payments/{order_id}", httpserve.JSON(a.getPayment, a.databaseAway))
	srv.Handle(httpserve.Operator, "GET /v1/charging", httpserve.JSON(a.getCharging, a.databaseAway))
	srv.Handle(httpserve.Operator, "PUT /v1/charging", httpserve.JSON(a.putCharging, a.databaseAway))
}

// paymentDetail is the answer to GET /v1/payments/{order_id}.
type paymentDetail struct {
	OrderID     string         `json:"order_id"`
	Status      status         `json:"status"`
	Amount      int64          `json:"amount"`
	Currency    string         `json:"currency"`
	IntentID    string         `json:"intent_id"`
	FailureCode string         `json:"failure_code"`
	AdviceCode  string         `json:"advice_code"`
	Reference   string         `json:"reference"`
	InDoubt     bool           `json:"in_doubt"`
	ReceivedAt  time.Time      `json:"received_at"`
	SettledAt   *time.Time     `json:"settled_at"`
	Attempts    []attemptEntry `json:"attempts"`
	Omitted     int            `json:"attempts_omitted"`
}

func (p payment) detail() paymentDetail {
	failed := p.failedAttempts()
	s := paymentDetail{
		OrderID: p.OrderID, Status: p.Status, Amount: p.Amount, Currency: p.Currency, IntentID: p.IntentID, Reference: p.Reference,
		InDoubt: p.inDoubt(), ReceivedAt: p.ReceivedAt, SettledAt: p.SettledAt,
		Attempts: append([]attemptEntry{}, failed.Entries...), Omitted: failed.Omitted,
	}
	if p.settled() {
		s.FailureCode, s.AdviceCode = p.FailureCode, p.result().AdviceCode
		s.Attempts = append(s.Attempts, attemptEntry{
			Topic: p.SettledTopic, At: *p.SettledAt, Answer: cmp.Or(p.FailureCode, string(provider.IntentSucceeded)),
		})
	}
	return s
}

func (a api) getPayment(_ http.ResponseWriter, r *http.Request) (any, error) {
	if id := r.PathValue("order_id"); text.Check(id, maxFieldBytes) == nil {
		if p, found, err := a.ledger.find(r.Context(), id); err != nil || found {
			return p.detail(), err
		}
	}
	return nil, &httpserve.Problem{Status: http.StatusNotFound, Field: "order_id", Detail: "no order with this id has reached the payment service"}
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

func (a api) getCharging(_ http.ResponseWriter, r *http.Request) (any, error) {
	pause, err := a.shared.Read(r.Context())
	guard := a.shared.Guard.Status()
	return charging{
		Paused: pause.Paused, By: pause.ChangedBy, Reason: pause.Reason, Since: pause.ChangedAt, Breaker: guard.Breaker, Waiting: guard.Waiting,
	}, err
}

func (a api) putCharging(w http.ResponseWriter, r *http.Request) (any, error) {
	var body struct {
		Paused *bool  `json:"paused"`
		By     string `json:"by"`
		Reason string `json:"reason"`
	}
	if problem := httpserve.DecodeJSON(w, r, &body); problem != nil {
		return nil, problem
	}
	if body.Paused == nil {
		return nil, httpserve.FieldProblem(http.StatusUnprocessableEntity, "paused", errors.New("is required: true to pause charging, false to resume it"))
	}
	if err := text.Check(body.By, maxFieldBytes); err != nil {
		return nil, httpserve.FieldProblem(http.StatusUnprocessableEntity, "by", err)
	}
	if err := text.Check(body.Reason, maxReasonBytes); err != nil {
		return nil, httpserve.FieldProblem(http.StatusUnprocessableEntity, "reason", err)
	}

	by := cmp.Or(strings.TrimSpace(body.By), "operator")
	if err := a.shared.SetPause(r.Context(), *body.Paused, by, strings.TrimSpace(body.Reason)); err != nil {
		return nil, err
	}
	a.ledger.monitor.Wrote()
	return a.getCharging(w, r)
}

func (a api) databaseAway(r *http.Request, err error) *httpserve.Problem {
	a.log.WarnContext(r.Context(), "cannot answer an operator", "error", err)
	return &httpserve.Problem{Status: http.StatusServiceUnavailable, Detail: "the payments database is not answering: try again shortly"}
}
