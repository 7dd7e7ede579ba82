package billing

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"example.com/payonce/internal/money"
)

// A row's status is its order's, or one of the others here.
const (
	paid     = "paid"
	failed   = "failed"
	pending  = "pending"
	mismatch = "mismatch" // its reference is taken by an order for something else
	refused  = "refused"  // by the API
	unknown  = "unknown"  // it may have been sent
	notSent  = "not_sent"
)

// result is what a run knows about a row.
type result struct {
	status                                        string
	orderID, failureCode, adviceCode, providerRef string
	tryAgain                                      bool // the next run would send it
	note                                          string
}

var (
	// temporaryCodes may not come again on the same card.
	temporaryCodes = []string{
		"insufficient_funds", "card_velocity_exceeded", "withdrawal_count_limit_exceeded",
		"processing_error", "issuer_not_available", "reenter_transaction", "approve_with_id", "try_again_later",
	}
	// finalCodes overrule advice to try again.
	finalCodes = []string{
		"stolen_card", "lost_card", "pickup_card", "restricted_card", "fraudulent", "merchant_blacklist",
		"stop_payment_order", "revocation_of_authorization", "revocation_of_all_authorizations",
		"canceled", "canceled_by_request", "duplicate_reference", "duplicate_request",
	}
	// amountCodes speak of the amount or the currency, and not of the card.
	amountCodes = []string{"amount_too_small", "amount_too_large", "amount_not_supported", "invalid_amount", "invalid_currency", "currency_not_supported"}
	finalAdvice = []string{"do_not_try_again", "confirm_card_data"}
)

// idempotencyKey is the same for every run that has seen the same failures, so that two such runs make one order.
// The reference is hashed, since it may fill a key by itself or hold characters that a header cannot.
func idempotencyKey(reference string, failures int) string {
	return fmt.Sprintf("billing-%x-%d", sha256.Sum256([]byte(reference)), failures)
}

// decide gives a row's result from all the orders that have its reference, oldest first.
func decide(row charge, history []order, maxTries int) result {
	if len(history) == 0 {
		return result{status: notSent, tryAgain: true}
	}
	o := history[len(history)-1]
	// A full refund frees the reference, so a later order may have it now. If none has, the refunded order still
	// settles the row: running the file again must not take back what the shop has chosen to return.
	for _, candidate := range history {
		if candidate.Status != failed {
			if o = candidate; !o.refundedInFull() {
				break
			}
		}
	}
	r := result{status: o.Status, orderID: o.ID, failureCode: o.FailureCode, adviceCode: o.AdviceCode, providerRef: o.ProviderRef}
	switch {
	case o.Status == failed:
		r.tryAgain, r.note = worthAnotherTry(row, history, maxTries)
	case o.Amount != row.Amount || o.Currency != row.Currency || o.CustomerID != row.CustomerID:
		r.status = mismatch
		r.note = fmt.Sprintf("its reference has a %s order of %s for customer %q, but the row is %s for %q",
			o.Status, money.Format(o.Amount, o.Currency), o.CustomerID, money.Format(row.Amount, row.Currency), row.CustomerID)
	case o.refundedInFull():
		r.note = "it was refunded in full, and is not billed again"
	}
	return r
}

// worthAnotherTry judges a row whose orders have all failed. A code speaks only of the card that it was given
// for, so a stolen card stays refused even if the row has named another in between.
func worthAnotherTry(row charge, failures []order, maxTries int) (again bool, why string) {
	var last order
	tries := 0
	for _, o := range failures {
		if o.FailureCode == "discarded" {
			return false, "an operator discarded its order"
		}
		corrected := slices.Contains(amountCodes, o.FailureCode) && (o.Amount != row.Amount || o.Currency != row.Currency)
		if !corrected && o.PaymentMethod == row.PaymentMethod && o.ProviderCustomer == row.ProviderCustomer {
			last, tries = o, tries+1
		}
	}
	switch {
	case tries == 0:
		return true, "the row names another payment method or amount"
	case slices.Contains(finalCodes, last.FailureCode), slices.Contains(finalAdvice, last.AdviceCode),
		!slices.Contains(temporaryCodes, last.FailureCode) && last.AdviceCode != "try_again_later":
		return false, "not worth another try on this payment method"
	case tries >= maxTries:
		return false, "it has reached --max-tries on this payment method"
	}
	return true, ""
}
