package payment

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"example.com/payonce/internal/activity"
	"example.com/payonce/internal/backoff"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
	"example.com/payonce/services/payment/internal/resilience"
)

// The refund of an extra charge is no refund of its order: it has no row in payment_refunds and no event. It is made
// within the operator's request, and three things keep it from being made twice:
//
//   - It is for all that is left of the charge, and a provider declines a refund of more than is left. This holds whatever
//     we and the provider have forgotten, so it needs neither the count of sends nor the status unknown of refund.go.
//   - The charge's refunds are listed first, and a repeat finds the refund there by its id.
//   - Requests that run at once send the same id under the same idempotency key.

// maxExtraSends bounds the sends of one request. Another is worth making when a rival request holds the key.
const maxExtraSends = 3

var errRefundUnanswered = errors.New("the provider has not said whether it made the refund, and does not show it: " +
	"ask for it again shortly, which cannot refund twice")

// refusal is why a request was turned down, in words for support staff.
type refusal string

func (r refusal) Error() string { return string(r) }

// extraRefund is a row of payment_extra_refunds. It lets the requests for one refund share one entry in the activity log.
type extraRefund struct {
	IntentID string
	Number   int64 // a refund that has failed is followed by the next
	Amount   int64
	Status   schemas.RefundStatus

	failureCode string
}

// extraRefundID is without the refund's number. No refund of the order API has an id like it.
func extraRefundID(intentID string) string {
	return fmt.Sprintf("extra-charge-%.12x-", sha256.Sum256([]byte(intentID)))
}

// extraRefundNumber is 0 for a refund that this deployment has not made of an extra charge.
func extraRefundNumber(r provider.Refund, deployment string) int64 {
	digits, found := strings.CutPrefix(r.RequestID, extraRefundID(r.IntentID))
	number, err := strconv.ParseUint(digits, 10, 31)
	if !found || err != nil || r.Deployment != deployment {
		return 0
	}
	return int64(number)
}

func asExtraRefund(r provider.Refund, number int64) extraRefund {
	return extraRefund{r.IntentID, number, r.Amount, cmp.Or(refundStatuses[r.State], schemas.RefundPending), r.FailureCode}
}

// ownRefunds are those of a charge's refunds that this file has made, the latest first.
func (x extraCharges) ownRefunds(c charge) (own []extraRefund) {
	for _, r := range c.refunds {
		if number := extraRefundNumber(r, x.binding.deployment); number > 0 {
			own = append(own, asExtraRefund(r, number))
		}
	}
	slices.SortFunc(own, func(a, b extraRefund) int { return cmp.Compare(b.Number, a.Number) })
	return own
}

// givenBack returns our refund of a charge that has nothing left.
func (x extraCharges) givenBack(c charge) (_ extraRefund, found bool) {
	for _, r := range x.ownRefunds(c) {
		if r.Status != schemas.RefundFailed && c.left() <= 0 {
			return r, true
		}
	}
	return extraRefund{}, false
}

// refund gives back all that is left of an extra charge, or returns the refund that has done so. last is the charge's
// latest row from before c was read: a later one could be a rival's, whose refund c does not show yet.
func (x extraCharges) refund(ctx context.Context, c charge, last extraRefund, act activity.Entry) (extraRefund, error) {
	p, why, err := x.whyNotExtra(ctx, c)
	if why != "" || err != nil {
		return extraRefund{}, cmp.Or[error](err, refusal(why))
	}
	if made, found := x.givenBack(c); found {
		return made, x.ledger.noteExtraRefund(ctx, made, act)
	}
	var highest int64
	if own := x.ownRefunds(c); len(own) > 0 {
		if highest = own[0].Number; highest == last.Number { // it may have failed since its entry was written
			if err := x.ledger.noteExtraRefund(ctx, own[0], act); err != nil {
				return extraRefund{}, err
			}
		}
	}
	if why, err = x.whyNotNow(ctx, c, p); why != "" || err != nil {
		return extraRefund{}, cmp.Or[error](err, refusal(why))
	}

	wanted := extraRefund{IntentID: c.ID, Number: max(last.Number, highest) + 1, Amount: c.left(), Status: schemas.RefundPending}
	if last.Status == schemas.RefundPending && last.Number > highest && last.Amount == wanted.Amount {
		wanted = last // it was asked for before, and got no answer
	}
	// The entry is committed before the send, so that no crash lets money move without one.
	if err := x.ledger.noteExtraRefund(ctx, wanted, act); err != nil {
		return wanted, err
	}
	sent, err := x.send(ctx, c, wanted)
	if err != nil {
		return sent, err
	}
	return sent, x.ledger.noteExtraRefund(ctx, sent, act)
}

// send returns the refund as the provider has answered or shows it.
func (x extraCharges) send(ctx context.Context, c charge, r extraRefund) (extraRefund, error) {
	deployment := x.binding.deployment
	request := provider.RefundRequest{
		ID: extraRefundID(c.ID) + strconv.FormatInt(r.Number, 10), OrderID: c.OrderID, Deployment: deployment,
		IntentID: c.ID, Amount: r.Amount, Currency: c.Currency,
	}
	for sends, failedKeys := 0, 0; ; {
		// The amount is part of the key: after a restore, a number can come again with another.
		request.Key = fmt.Sprintf("%s-%d-%d", refundKey(deployment, request.ID), r.Amount, failedKeys)
		made, sendErr := x.provider.Refund(ctx, request)
		if sendErr == nil {
			made.IntentID = c.ID
			return asExtraRefund(made, r.Number), nil
		}
		if errors.Is(sendErr, resilience.ErrPaused) {
			return r, refusal(whyPaused)
		}

		// Even after a decline the refund may be there: an earlier send, or a rival's, may have left nothing for this one.
		var err error
		if c.refunds, err = x.provider.refundsOf(ctx, c.ID); err != nil {
			return r, fmt.Errorf("%w: %w", errRefundUnanswered, errors.Join(sendErr, err))
		}
		if made, found := x.givenBack(c); found {
			return made, nil
		}
		why, final := refundRefusedForGood(sendErr)
		if errors.Is(sendErr, provider.ErrKeyRefused) { // it has just read the refunds, so it lacks the right to make one
			why.code, final = causeKeyRefused, true
		}
		if final {
			r.Status, r.failureCode = schemas.RefundFailed, why.code
			return r, nil
		}
		if errors.Is(sendErr, provider.ErrReplayedFailure) {
			failedKeys++ // the provider will give no other answer under that key
			continue
		}
		sends++
		if sends == maxExtraSends || x.provider.refundKeyLifetime() == 0 || errors.Is(sendErr, context.DeadlineExceeded) ||
			backoff.Sleep(ctx, backoff.Delay(sends)) != nil {
			return r, fmt.Errorf("%w: %w", errRefundUnanswered, sendErr)
		}
	}
}
