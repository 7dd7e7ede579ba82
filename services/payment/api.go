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
	"example.com/payonce/schemas"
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
	failed := p.failedAttempts()
	s := paymentDetail{
		OrderID: p.OrderID, Status: p.Status, Amount: p.Amount, Currency: p.Currency, IntentID: p.IntentID, Reference: p.Reference,
		InDoubt: p.inDoubt(), ReceivedAt: p.ReceivedAt, SettledAt: p.SettledAt,
		Attempts: append([]attemptEntry{}, failed.Entries...), Omitted: failed.Omitted,
		Phase: p.Phase, CancelRequested: p.CancelRequested, CaptureAmount: p.CaptureAmount, AmountCaptured: p.captured(),
		AmountRefunded: g.refunded(), DisputeStatus: g.disputeStatus(), Refunds: refundDetails(g.refunds...), Disputes: append([]dispute{}, g.disputes...),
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
	if problem := checkActor(&body.By, &body.Reason); problem != nil {
		return nil, problem
	}
	if err := a.shared.SetPause(r.Context(), *body.Paused, body.By, body.Reason); err != nil {
		return nil, err
	}
	a.ledger.monitor.Wrote()
	return a.getCharging(w, r)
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
