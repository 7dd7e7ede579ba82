package order

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"strings"
	"time"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
)

const (
	// maxRefunds bounds the requests for one order, failed ones included. Refunds made at the provider do not count.
	maxRefunds = 100

	refundIDPrefix = "rf_"
)

// refund is a row of order_refunds, and the API's answer.
type refund struct {
	ID          string               `json:"id"`
	Amount      int64                `json:"amount"`
	Status      schemas.RefundStatus `json:"status"`
	FailureCode string               `json:"failure_code"`
	ProviderRef string               `json:"provider_ref"`
	CreatedAt   timestamp            `json:"created_at"`

	orderID string
	partial bool // its request asked for less than was left
}

// refundID follows from the request alone. So a key that is sent again to a restored database names the
// same refund, which the payment service makes only once. Ids are stored, so this must never change.
func refundID(orderID, key string) string {
	sum := sha256.Sum256([]byte(orderID + "\x00" + key))
	return refundIDPrefix + hex.EncodeToString(sum[:16])
}

func (r refund) command() schemas.PaymentCommand {
	return schemas.PaymentCommand{Type: schemas.CommandRefund, RefundID: r.ID, Amount: r.Amount}
}

// createRefund reserves an amount of a paid order, and asks for it to be given back.
func (s *Service) createRefund(w http.ResponseWriter, r *http.Request) (any, error) {
	key, p := readKey(r, "refund")
	if p != nil {
		return nil, p
	}
	amount, who, p := readAmount(w, r)
	if p != nil {
		return nil, p
	}
	d, location, err := s.operate(r, schemas.CommandRefund, who, func(o order, refunds []refund) (decision, error) {
		return requestRefund(o, refunds, refundID(o.ID, key), amount, s.deps.Provider)
	})
	if err == nil && d.repeated {
		w.Header().Set(replayedHeader, "true")
	}
	return httpserve.Accepted{Location: location + "/refunds", Body: d.answer}, err
}

// requestRefund takes an amount of 0 for all that is left.
func requestRefund(o order, refunds []refund, id string, amount int64, rules ProviderRules) (decision, error) {
	var reserved, requests int64
	for _, earlier := range refunds {
		if earlier.ID == id {
			return repeatRefund(earlier, amount)
		}
		if earlier.Status != schemas.RefundFailed {
			reserved += earlier.Amount
		}
		if strings.HasPrefix(earlier.ID, refundIDPrefix) {
			requests++
		}
	}
	switch {
	case o.Status != paid:
		return decision{}, conflict("the order's status is %s: only a paid order can be refunded", o.Status)
	case !rules.Refunds:
		return decision{}, unprocessable("", "this payment provider's adapter cannot refund: make the refund at the provider")
	case provider.DisputeStatus(o.DisputeStatus).BarsRefunds():
		return decision{}, conflict("the charge is disputed (%s): the bank has taken the money back, so a refund would pay the customer twice", o.DisputeStatus)
	case requests >= maxRefunds:
		return decision{}, conflict("an order can have at most %d refunds: make any more at the provider", maxRefunds)
	}

	// The order's own total counts too, in case an event about one of its refunds was lost.
	left := o.AmountCaptured - max(reserved, o.AmountRefunded)
	r := refund{ID: id, orderID: o.ID, Amount: cmp.Or(amount, left), Status: schemas.RefundPending, CreatedAt: timestamp(time.Now())}
	if p := checkReservation(r.Amount, left); p != nil {
		return decision{}, p
	}
	if r.partial = r.Amount < left; r.partial {
		if err := checkAmount(r.Amount, o.Currency, rules.Amounts); err != nil {
			return decision{}, unprocessable("amount", err.Error())
		}
	}
	return decision{answer: r, command: r.command()}, nil
}

// checkReservation keeps an order's refunds within what was captured. Every refund that has not failed is taken off left.
func checkReservation(amount, left int64) *httpserve.Problem {
	if left <= 0 {
		return unprocessable("amount", "nothing is left to refund: earlier refunds cover all that was captured")
	}
	if amount > left {
		return unprocessable("amount", fmt.Sprintf("amount must be at most the %d that is left to refund", left))
	}
	return nil
}

func repeatRefund(earlier refund, amount int64) (decision, error) {
	if same := amount == earlier.Amount || amount == 0 && !earlier.partial; !same {
		return decision{}, unprocessable(keyHeader,
			fmt.Sprintf("this Idempotency-Key belongs to a refund with another amount, %d: use a new key for a new refund", earlier.Amount))
	}
	d := decision{answer: earlier, repeated: true}
	if earlier.Status == schemas.RefundPending {
		d.command = earlier.command()
	}
	return d, nil
}

func (s *Service) listRefunds(_ http.ResponseWriter, r *http.Request) (any, error) {
	if p := httpserve.ParseQuery(r); p != nil {
		return nil, p
	}
	o, err := s.orderInPath(r)
	if err != nil {
		return nil, err
	}
	refunds, err := s.reader.refunds(r.Context(), o.ID)
	return map[string][]refund{"items": refunds}, err
}
