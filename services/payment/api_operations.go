package payment

import (
	"errors"
	"net/http"
	"strings"

	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/internal/text"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
)

// mountOperations adds the routes that concern a payment's wait, its refunds and its charges. Unlike those of api, they may call the provider.
func (s *Service) mountOperations(srv *httpserve.Server) {
	srv.Handle(httpserve.Client, "GET /v1/payments/{order_id}/next-action", httpserve.JSON(s.getNextAction, s.problemFor))
	srv.Handle(httpserve.Public, "POST /v1/provider/webhooks", httpserve.JSON(s.takeWebhook, s.problemFor))
	srv.Handle(httpserve.Operator, "GET /v1/refunds", httpserve.JSON(s.listRefunds, s.problemFor))
	srv.Handle(httpserve.Operator, "POST /v1/refunds/{id}/resolve", httpserve.JSON(s.postResolution, s.problemFor))
	srv.Handle(httpserve.Operator, "GET /v1/charges/{provider_ref}", httpserve.JSON(s.getCharge, s.problemFor))
	srv.Handle(httpserve.Operator, "POST /v1/charges/{provider_ref}/refund", httpserve.JSON(s.postChargeRefund, s.problemFor))
}

// problemFor keeps the words of the database and the provider for the log.
func (s *Service) problemFor(r *http.Request, err error) *httpserve.Problem {
	if errors.Is(err, errNoSuchCharge) {
		return &httpserve.Problem{Status: http.StatusNotFound, Field: "provider_ref", Detail: err.Error()}
	}
	if _, refused := errors.AsType[refusal](err); refused || errors.Is(err, errNotUnknown) || errors.Is(err, deadletter.ErrContradicted) {
		return &httpserve.Problem{Status: http.StatusConflict, Detail: err.Error()}
	}
	if alarm, ok := errors.AsType[*recovery.Alarm](err); ok {
		return &httpserve.Problem{Status: http.StatusServiceUnavailable, Detail: alarm.Error()}
	}
	s.routeLog.Do(func() { s.log.WarnContext(r.Context(), "answering 503", "route", r.Pattern, "error", err) })
	if errors.Is(err, errRefundUnanswered) {
		return &httpserve.Problem{Status: http.StatusServiceUnavailable, Detail: errRefundUnanswered.Error()}
	}
	return &httpserve.Problem{Status: http.StatusServiceUnavailable, Detail: "the payments database or the provider is not answering: try again shortly"}
}

// getNextAction reads the URL from the provider each time. It can hold a secret, so we keep no copy.
func (s *Service) getNextAction(w http.ResponseWriter, r *http.Request) (any, error) {
	g, err := loadNamed(r, s.ledger)
	if err != nil {
		return nil, err
	}
	var intent provider.Intent
	if g.Phase == schemas.PhaseRequiresAction && !g.CancelRequested {
		if intent, err = s.attemptFor(g.payment).provider.Retrieve(r.Context(), g.IntentID); err != nil {
			return nil, err
		}
	}
	if intent.State != provider.IntentRequiresAction || intent.ActionURL == "" {
		return nil, &httpserve.Problem{Status: http.StatusConflict, Detail: "this payment is not waiting for the customer to open a page"}
	}
	w.Header().Set("Cache-Control", "no-store")
	return map[string]string{"url": intent.ActionURL}, nil
}

// refundDetail is a refund as an operator sees it.
type refundDetail struct {
	ID             string               `json:"id"`
	OrderID        string               `json:"order_id"`
	Amount         int64                `json:"amount"`
	Status         schemas.RefundStatus `json:"status"`
	FailureCode    string               `json:"failure_code"`
	ProviderRef    string               `json:"provider_ref"`
	RequestedAt    millis.Time          `json:"requested_at"`
	ResolvedBy     string               `json:"resolved_by"`
	ResolvedReason string               `json:"resolved_reason"`
}

func refundDetails(refunds ...refund) []refundDetail {
	details := make([]refundDetail, len(refunds))
	for i, r := range refunds {
		details[i] = refundDetail{r.ID, r.OrderID, r.Amount, r.Status, r.FailureCode, r.ProviderRef, r.RequestedMs, r.ResolvedBy, r.ResolvedReason}
	}
	return details
}

// listRefunds pages through the refunds that have not ended.
func (s *Service) listRefunds(_ http.ResponseWriter, r *http.Request) (any, error) {
	var status schemas.RefundStatus
	after, limit := "", 100
	problem := httpserve.ParseQuery(r, httpserve.Limit(&limit, 1000),
		httpserve.Parameter{Name: "status", Set: func(value string) error {
			if status = schemas.RefundStatus(strings.ToLower(value)); !(refund{Status: status}).open() {
				return errors.New("must be pending or unknown")
			}
			return nil
		}},
		httpserve.Parameter{Name: "after", Set: func(value string) error {
			after = value
			return text.Check(value, maxFieldBytes)
		}})
	if problem != nil {
		return nil, problem
	}
	refunds, err := s.ledger.openRefunds(r.Context(), status, after, limit+1)
	var next *string
	if len(refunds) > limit {
		refunds, next = refunds[:limit], &refunds[limit-1].ID
	}
	return map[string]any{"items": refundDetails(refunds...), "next": next}, err
}

// refundResolution is a person's word on an unknown refund.
type refundResolution struct {
	Status schemas.RefundStatus `json:"status"`
	By     string               `json:"by"`
	Reason string               `json:"reason"`
}

func (s *Service) postResolution(w http.ResponseWriter, r *http.Request) (any, error) {
	var word refundResolution
	if problem := httpserve.DecodeJSON(w, r, &word); problem != nil {
		return nil, problem
	}
	word.Status = schemas.RefundStatus(strings.ToLower(strings.TrimSpace(string(word.Status))))
	if word.Status != schemas.RefundSucceeded && word.Status != schemas.RefundFailed {
		return nil, httpserve.FieldProblem(http.StatusUnprocessableEntity, "status", errors.New("must be succeeded or failed"))
	}
	if problem := checkActor(&word.By, &word.Reason); problem != nil {
		return nil, problem
	}

	ctx, id, orderID := r.Context(), strings.TrimSpace(r.PathValue("id")), ""
	if text.Check(id, maxFieldBytes) == nil {
		var err error
		if orderID, err = s.ledger.orderOfRefund(ctx, id); err != nil {
			return nil, err
		}
	}
	if orderID == "" {
		return nil, &httpserve.Problem{Status: http.StatusNotFound, Field: "id", Detail: "no refund with this id has reached the payment service"}
	}
	g, err := s.ledger.load(ctx, orderID)
	if err == nil {
		g, err = s.attemptFor(g.payment).resolveRefund(ctx, g, id, word)
	}
	if err != nil {
		return nil, err
	}
	return refundDetails(*g.findRefund(id))[0], nil
}
