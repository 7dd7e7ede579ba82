package mockprovider

import (
	"fmt"
	"net/url"
	"strings"
)

// parseTerms reads what a confirm says about the customer: whether they are present, and whether they have agreed to a debit.
func (op *operation) parseTerms(form url.Values) *apiError {
	if !op.confirm {
		for param := range form {
			switch name, _, _ := strings.Cut(param, "["); name {
			case "error_on_requires_action", "mandate", "mandate_data", "off_session", "return_url":
				return badRequest("", name, name+" can only be used with confirm=true.")
			}
		}
		return nil
	}
	op.mandate = form.Get("mandate") != "" || form.Has("mandate_data[customer_acceptance][type]")

	returnURL := form.Get("return_url")
	if returnURL != "" {
		if u, err := url.Parse(returnURL); err != nil || u.Scheme == "" || !fits(returnURL, maxURL) {
			return badRequest("url_invalid", "return_url", "return_url must be a whole URL, with 2,048 characters at most.")
		}
	}
	switch strings.ToLower(form.Get("off_session")) {
	case "true", "one_off", "recurring":
	case "", "false":
		if returnURL != "" && !strings.EqualFold(form.Get("error_on_requires_action"), "true") {
			op.onSession, op.returnURL = true, returnURL
		}
	default:
		return badRequest("", "off_session", "off_session must be true or false.")
	}
	return nil
}

// checkTerms refuses a payment method that does not suit the intent or the confirm.
func (op *operation) checkTerms(m method) *apiError {
	f, types := &fates[m], plainOptions.MethodTypes
	if op.intent.Options != nil {
		types = op.intent.Options.MethodTypes
	}
	switch {
	case m == noMethod:
		return nil
	case types != "" && !strings.Contains(types, `"`+f.methodType()+`"`):
		return badRequest("payment_intent_incompatible_payment_method", "payment_method", fmt.Sprintf(
			"The PaymentMethod provided (%s) is not allowed for this PaymentIntent. Add that type to payment_method_types.", f.methodType()))
	case f.debit && op.intent.manual():
		return errManualDebit
	case f.debit && op.confirm && !op.mandate:
		return badRequest("payment_intent_mandate_invalid", "mandate", "A debit needs the customer's consent: send mandate or mandate_data.")
	}
	return nil
}
