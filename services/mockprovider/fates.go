package mockprovider

// A decline is a card issuer's refusal, in Stripe's terms.
type decline struct {
	code, declineCode, advice, message string
}

// A fate is what confirming with a payment method does. The zero fate charges.
type fate struct {
	name        string
	decline     decline
	declines    uint8 // when set, only so many confirms of an intent are declined
	untilHealed bool
	loseReply   bool
	slow        bool // the charge or the decline comes after a time in processing
	challenges  bool // a customer who is present is asked to authenticate, and not declined
	debit       bool // a SEPA debit, which ends days after its confirm has been answered
	refundsFail bool
	disputed    bool
}

const tryAgainLater = "try_again_later"

var (
	processingError   = decline{"processing_error", "processing_error", tryAgainLater, "The card could not be processed. Try again."}
	genericDecline    = decline{"card_declined", "generic_decline", "do_not_try_again", "The card was declined."}
	insufficientFunds = declined("insufficient_funds", "The card has insufficient funds.")
)

func declined(declineCode, message string) decline {
	return decline{"card_declined", declineCode, tryAgainLater, message}
}

// A method is a position in fates. The journal stores it, so add only at the end.
type method uint8

const noMethod method = 0

var fates = []fate{
	noMethod: {},
	{name: "pm_card_visa"},
	{name: "pm_card_visa_chargeDeclined", decline: genericDecline},
	{name: "pm_card_visa_chargeDeclinedInsufficientFunds", decline: insufficientFunds},
	{name: "pm_card_authenticationRequired", decline: decline{"authentication_required", "authentication_required", "", "The cardholder must authenticate."}, challenges: true},
	{name: "pm_mock_flaky_1", decline: processingError, declines: 1},
	{name: "pm_mock_flaky_2", decline: processingError, declines: 2},
	{name: "pm_mock_broken", decline: processingError, untilHealed: true},
	{name: "pm_mock_lost_reply", loseReply: true},
	{name: "pm_mock_slow", slow: true},
	{name: "pm_mock_issuer_not_available", decline: declined("issuer_not_available", "The issuer could not be reached."), declines: 1},
	{name: "pm_mock_reenter_transaction", decline: declined("reenter_transaction", "The issuer asks for another try."), declines: 1},
	{name: "pm_mock_approve_with_id", decline: declined("approve_with_id", "The payment could not be authorized."), declines: 1},
	{name: "pm_mock_slow_declined", decline: insufficientFunds, slow: true},
	{name: "pm_mock_funds_later", decline: insufficientFunds, untilHealed: true},
	{name: "pm_mock_do_not_try_again", decline: decline{"processing_error", "processing_error", "do_not_try_again", "The card could not be processed."}},
	{name: "pm_card_chargeCustomerFail", decline: genericDecline},
	{name: "pm_mock_debit", debit: true},
	{name: "pm_mock_debit_fails", debit: true, decline: decline{"payment_intent_payment_attempt_failed", "", "", "The customer's bank refused the debit."}},
	{name: "pm_card_refundFail", refundsFail: true},
	{name: "pm_card_createDispute", disputed: true},
	{name: "pm_mock_flaky_3", decline: processingError, declines: 3},
}

func methodNamed(name string) (method, bool) {
	for m := range method(len(fates)) {
		if fates[m].name == name {
			return m, true
		}
	}
	return noMethod, false
}

func (f *fate) methodType() string {
	if f.debit {
		return "sepa_debit"
	}
	return "card"
}

// refuses reports whether a confirm is declined, after so many earlier declines.
func (f *fate) refuses(earlier uint8, healed bool) bool {
	switch {
	case f.untilHealed:
		return !healed
	case f.declines > 0:
		return earlier < f.declines
	}
	return f.decline.code != ""
}
