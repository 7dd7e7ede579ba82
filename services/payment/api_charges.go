package payment

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"example.com/payonce/internal/activity"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/internal/text"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
	"example.com/payonce/services/payment/internal/resilience"
)

// chargeRequestTimeout bounds a request's calls to the provider, with their waits for the rate limit.
const chargeRequestTimeout = time.Minute

// chargeDetail is the answer to GET /v1/charges/{provider_ref}.
type chargeDetail struct {
	ProviderRef string               `json:"provider_ref"`
	OrderID     string               `json:"order_id"`
	Status      provider.IntentState `json:"status"`
	Amount      int64                `json:"amount"`
	Currency    string               `json:"currency"`
	Refunded    int64                `json:"refunded"`
	Refundable  bool                 `json:"refundable"`
	WhyNot      string               `json:"why_not"`
}

// chargeRefund is the answer to POST /v1/charges/{provider_ref}/refund.
type chargeRefund struct {
	ProviderRef string               `json:"provider_ref"`
	OrderID     string               `json:"order_id"`
	Amount      int64                `json:"amount"`
	Currency    string               `json:"currency"`
	Status      schemas.RefundStatus `json:"status"`
	FailureCode string               `json:"failure_code"`
}

func (s *Service) extraCharges() extraCharges {
	return extraCharges{s.ledger, s.binding, s.guardedProvider(resilience.Request{Operator: true})}
}

func (s *Service) getCharge(_ http.ResponseWriter, r *http.Request) (any, error) {
	ctx, cancel := context.WithTimeout(r.Context(), chargeRequestTimeout)
	defer cancel()
	ref, err := namedCharge(r)
	if err != nil {
		return nil, err
	}
	x := s.extraCharges()
	c, err := x.read(ctx, ref, "")
	if err != nil {
		return nil, err
	}
	if !bearsOrderID(c) {
		return nil, &httpserve.Problem{Status: http.StatusNotFound, Field: "provider_ref", Detail: "this charge bears no order's id"}
	}
	why, err := s.whyNoRefunds(ctx)
	if why == "" && err == nil {
		why, err = x.whyNot(ctx, c)
	}
	return chargeDetail{c.ID, c.OrderID, c.State, c.taken(), c.Currency, c.sumRefunds(provider.RefundSucceeded), why == "", why}, err
}

func (s *Service) postChargeRefund(w http.ResponseWriter, r *http.Request) (any, error) {
	ctx, cancel := context.WithTimeout(r.Context(), chargeRequestTimeout)
	defer cancel()
	act, problem := decodeChargeRefund(w, r)
	if problem != nil {
		return nil, problem
	}
	ref, err := namedCharge(r)
	if err != nil {
		return nil, err
	}
	if why, err := s.whyNoRefunds(ctx); err != nil {
		return nil, err
	} else if why != "" {
		return nil, refusal(why)
	}
	last, err := s.ledger.lastExtraRefund(ctx, ref)
	if err != nil {
		return nil, err
	}
	x := s.extraCharges()
	c, err := x.read(ctx, ref, act.OrderID)
	switch {
	case err != nil:
		return nil, err
	case c.ID != ref: // the ledger knows a charge only by the id that the provider gives it
		return nil, errNoSuchCharge
	case !bearsOrderID(c):
		return nil, httpserve.FieldProblem(http.StatusUnprocessableEntity, "order_id", errors.New("is not on this charge: the provider shows no order's id there"))
	case !strings.EqualFold(c.OrderID, act.OrderID):
		return nil, httpserve.FieldProblem(http.StatusUnprocessableEntity, "order_id", fmt.Errorf("is not on this charge, which was made for order %q", c.OrderID))
	}
	act.OrderID, act.Currency = c.OrderID, c.Currency
	made, err := x.refund(ctx, c, last, act)
	return chargeRefund{c.ID, c.OrderID, made.Amount, c.Currency, made.Status, made.failureCode}, err
}

func decodeChargeRefund(w http.ResponseWriter, r *http.Request) (activity.Entry, *httpserve.Problem) {
	var body struct {
		OrderID string `json:"order_id"`
		By      string `json:"by"`
		Reason  string `json:"reason"`
	}
	if problem := httpserve.DecodeJSON(w, r, &body); problem != nil {
		return activity.Entry{}, problem
	}
	for _, field := range [][3]string{
		{"order_id", body.OrderID, "the order that was charged"}, {"by", body.By, "who gives the money back"}, {"reason", body.Reason, "why"},
	} {
		if strings.TrimSpace(field[1]) == "" {
			return activity.Entry{}, httpserve.FieldProblem(http.StatusUnprocessableEntity, field[0], errors.New("is required: say "+field[2]))
		}
	}
	if err := text.Check(body.OrderID, maxFieldBytes); err != nil {
		return activity.Entry{}, httpserve.FieldProblem(http.StatusUnprocessableEntity, "order_id", err)
	}
	problem := checkActor(&body.By, &body.Reason)
	return activity.Entry{OrderID: strings.TrimSpace(body.OrderID), By: body.By, Reason: body.Reason}, problem
}

// namedCharge is the id in a request's path. One of only dots would name another path at the provider.
func namedCharge(r *http.Request) (string, error) {
	ref := strings.TrimSpace(r.PathValue("provider_ref"))
	if strings.Trim(ref, ".") == "" || text.Check(ref, maxFieldBytes) != nil {
		return "", errNoSuchCharge
	}
	return ref, nil
}

func bearsOrderID(c charge) bool {
	return c.OrderID != "" && text.Check(c.OrderID, maxFieldBytes) == nil
}

// whyNoRefunds asks the database, since this instance may not have heard of a restore yet. It brings the pause up to date too.
func (s *Service) whyNoRefunds(ctx context.Context) (string, error) {
	err := s.Monitor().ErrNow(ctx)
	if _, alarm := errors.AsType[*recovery.Alarm](err); alarm {
		return "payment records were lost, so it is not certain which charge pays the order: ask whoever is on call to run `payonce recover` first", nil
	}
	if err == nil {
		_, err = s.shared().Read(ctx)
	}
	return "", err
}
