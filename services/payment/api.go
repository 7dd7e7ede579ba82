package payment

import (
	"cmp"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"example.com/payonce/internal/activity"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/text"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
	"example.com/payonce/services/payment/internal/resilience"
)

const maxReasonBytes = 1000

var activityLog = activity.Log{Table: "payment_activity", Path: "/v1/activity/payments"}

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
	activityLog.Serve(srv, a.ledger.db, a.databaseAway)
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

	Phase           schemas.Phase          `json:"phase"`
	CancelRequested bool                   `json:"cancel_requested"`
	CaptureAmount   int64                  `json:"capture_amount"`
	AmountCaptured  int64                  `json:"amount_captured"`
	AmountRefunded  int64                  `json:"amount_refunded"`
	DisputeStatus   provider.DisputeStatus `json:"dispute_status"`
	Refunds         []refundDetail         `json:"refunds"`
	Disputes        []dispute              `json:"disputes"`
}

func (g aggregate) detail() paymentDetail {
	p := g.payment
	s := paymentDetail{
		OrderID: p.OrderID, Status: p.Status, Amount: p.Amount, Currency: p.Currency, IntentID: p.IntentID, Reference: p.Reference,
		InDoubt: p.inDoubt(), ReceivedAt: p.ReceivedAt, SettledAt: p.SettledAt,
		Attempts: p.attempts(), Omitted: p.failedAttempts().Omitted,
		Phase: p.Phase, CancelRequested: p.CancelRequested, CaptureAmount: p.CaptureAmount, AmountCaptured: p.captured(),
		AmountRefunded: g.refunded(), DisputeStatus: g.disputeStatus(), Refunds: refundDetails(g.refunds...), Disputes: append([]dispute{}, g.disputes...),
	}
	if p.settled() {
		s.FailureCode, s.AdviceCode = p.FailureCode, p.result().AdviceCode
	}
	return s
}

func (a api) getPayment(_ http.ResponseWriter, r *http.Request) (any, error) {
	g, err := loadNamed(r, a.ledger)
	if err != nil {
		return nil, err
	}
	return g.detail(), nil
}

// loadNamed reads the payment that a request's path names.
func loadNamed(r *http.Request, l *ledger) (aggregate, error) {
	if id := r.PathValue("order_id"); text.Check(id, maxFieldBytes) == nil {
		if g, err := l.load(r.Context(), id); !errors.Is(err, errVanished) {
			return g, err
		}
	}
	return aggregate{}, &httpserve.Problem{Status: http.StatusNotFound, Field: "order_id", Detail: "no order with this id has reached the payment service"}
}

// checkActor puts who acts, and why, in the form in which they are stored.
func checkActor(by, reason *string) *httpserve.Problem {
	if err := text.Check(*by, maxFieldBytes); err != nil {
		return httpserve.FieldProblem(http.StatusUnprocessableEntity, "by", err)
	}
	if err := text.Check(*reason, maxReasonBytes); err != nil {
		return httpserve.FieldProblem(http.StatusUnprocessableEntity, "reason", err)
	}
	*by, *reason = cmp.Or(strings.TrimSpace(*by), "operator"), strings.TrimSpace(*reason)
	return nil
}

func (a api) databaseAway(r *http.Request, err error) *httpserve.Problem {
	a.log.WarnContext(r.Context(), "cannot answer an operator", "error", err)
	return &httpserve.Problem{Status: http.StatusServiceUnavailable, Detail: "the payments database is not answering: try again shortly"}
}
