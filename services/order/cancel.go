package order

import (
	"net/http"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/schemas"
)

// cancel asks that an order is not charged. Only the payment service knows whether it is too late, so the order stays
// pending until its result comes. That holds for a scheduled order too, so that every order has its result on the topic.
func (s *Service) cancel(w http.ResponseWriter, r *http.Request) (any, error) {
	var who actor
	if p := readOptionalBody(w, r, &who); p != nil {
		return nil, p
	}
	if p := who.normalize(); p != nil {
		return nil, p
	}
	d, location, err := s.operate(r, schemas.CommandCancel, who, requestCancel)
	return httpserve.Accepted{Location: location, Body: d.answer}, err
}

func requestCancel(o order, _ []refund) (decision, error) {
	if o.Status == paid {
		return decision{}, conflict("the order is paid, so it is too late to cancel: refund it instead")
	}
	if o.Status == failed {
		return decision{answer: o, repeated: true}, nil
	}
	repeated := o.CancelRequested
	o.CancelRequested = true
	return decision{answer: o, repeated: repeated, command: schemas.PaymentCommand{Type: schemas.CommandCancel}}, nil
}
