package order

import (
	"cmp"
	"fmt"
	"net/http"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
)

// capture asks for all or part of an authorized amount to be taken. An order is captured once, so the request needs no key.
func (s *Service) capture(w http.ResponseWriter, r *http.Request) (any, error) {
	amount, who, p := readAmount(w, r)
	if p != nil {
		return nil, p
	}
	d, location, err := s.operate(r, schemas.CommandCapture, who, func(o order, _ []refund) (decision, error) {
		return requestCapture(o, cmp.Or(amount, o.Amount), s.deps.Provider.Amounts)
	})
	return httpserve.Accepted{Location: location, Body: d.answer}, err
}

func requestCapture(o order, amount int64, amounts provider.AmountChecker) (decision, error) {
	command := schemas.PaymentCommand{Type: schemas.CommandCapture, Amount: amount}
	switch {
	case o.Status == failed:
		return decision{}, conflict("the order has failed, so there is nothing to capture")
	case o.captureAmount == amount && o.Status == paid:
		return decision{answer: o, repeated: true}, nil
	case o.captureAmount == amount:
		return decision{answer: o, repeated: true, command: command}, nil
	case o.captureAmount != 0:
		return decision{}, conflict("a capture of %d was accepted before, and an order is captured only once", o.captureAmount)
	case o.Status == paid:
		return decision{}, conflict("the order is paid already")
	case o.CancelRequested:
		return decision{}, conflict("a cancel was accepted for this order, so it cannot be captured")
	case o.CaptureMethod != provider.CaptureManual:
		return decision{}, conflict("only an order that was placed with capture_method manual can be captured")
	case o.Phase != schemas.PhaseAuthorized:
		return decision{}, conflict("the order is not authorized yet: send this request again once its phase is authorized")
	case amount > o.Amount:
		return decision{}, unprocessable("amount", fmt.Sprintf("amount must be at most the %d that was authorized", o.Amount))
	}
	if err := checkAmount(amount, o.Currency, amounts); err != nil {
		return decision{}, unprocessable("amount", err.Error())
	}
	o.captureAmount = amount
	return decision{answer: o, command: command}, nil
}
