package mockprovider

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"
)

// stripeRoutes lists each route with the parameters that Stripe takes there. The mock acts
// on few of them. It knows the rest so that it refuses only what Stripe would refuse.
func (s *Service) stripeRoutes() map[string]stripeHandler {
	const (
		payment = `allowed_payment_method_types amount_details capture_method confirmation_token error_on_requires_action
			excluded_payment_method_types hooks mandate mandate_data off_session payment_details payment_method payment_method_data
			payment_method_options payment_method_types radar_options receipt_email return_url setup_future_usage shipping source
			use_stripe_sdk `
		create = payment + `amount application_fee_amount automatic_payment_methods confirm confirmation_method currency customer
			customer_account description metadata on_behalf_of payment_method_configuration statement_descriptor
			statement_descriptor_suffix transfer_data transfer_group`
		confirm  = payment + `amount_to_confirm client_secret`
		list     = `created customer customer_account ending_before limit starting_after`
		customer = `address balance business_name cash_balance description email individual_name invoice_prefix invoice_settings
			metadata name next_invoice_sequence payment_method phone preferred_locales shipping source tax tax_exempt tax_id_data
			test_clock validate`
		card    = `allow_redisplay billing_details card metadata radar_options type`
		capture = `amount_details amount_to_capture application_fee_amount final_capture hooks metadata payment_details
			statement_descriptor statement_descriptor_suffix transfer_data`
		refund = `amount charge currency customer instructions_email metadata origin payment_intent reason refund_application_fee
			reverse_transfer`
		reversals = `charge created ending_before limit payment_intent starting_after`
	)
	return map[string]stripeHandler{
		"POST /v1/payment_intents":              s.write(parseCreate, params(create)),
		"POST /v1/payment_intents/{id}/confirm": s.write(s.onIntent(parseConfirm), params(confirm)),
		"POST /v1/payment_intents/{id}/cancel":  s.write(s.onIntent(parseCancel), params("cancellation_reason")),
		"POST /v1/payment_intents/{id}/capture": s.write(s.onIntent(parseCapture), params(capture)),
		"GET /v1/payment_intents/{id}":          s.read(s.retrieve, params("client_secret")),
		"GET /v1/payment_intents":               s.read(s.list, params(list)),
		"GET /v1/payment_intents/search":        s.read(s.search, params("limit page query")),
		"POST /v1/customers":                    s.write(parseNewCustomer, params(customer)),
		"GET /v1/customers/{id}":                s.read(s.retrieveCustomer, params("")),
		"POST /v1/payment_methods":              s.write(parseNewCard, params(card)),
		"GET /v1/payment_methods/{id}":          s.read(s.retrieveCard, params("")),
		"POST /v1/payment_methods/{id}/attach":  s.write(parseAttach, params("customer customer_account")),
		"POST /v1/payment_methods/{id}/detach":  s.write(parseDetach, params("")),
		"POST /v1/refunds":                      s.write(s.parseRefund, params(refund)),
		"GET /v1/refunds/{id}":                  s.read(s.retrieveReversal(&s.store.refunds), params("")),
		"GET /v1/refunds":                       s.read(s.listReversals(&s.store.refunds), params(reversals)),
		"POST /v1/disputes/{id}":                s.write(parseEvidence, params("evidence metadata submit")),
		"POST /v1/disputes/{id}/close":          s.write(parseCloseDispute, params("")),
		"GET /v1/disputes/{id}":                 s.read(s.retrieveReversal(&s.store.disputes), params("")),
		"GET /v1/disputes":                      s.read(s.listReversals(&s.store.disputes), params(reversals)),
		"GET /v1/account":                       s.read(s.account, params("")),
	}
}

// knownParams holds the names of a route's parameters, up to any square bracket.
type knownParams map[string]bool

func params(names string) knownParams {
	known := knownParams{"expand": true}
	for name := range strings.FieldsSeq(names) {
		known[name] = true
	}
	return known
}

// endive is the date of the API version that removed payment_method_types.
const endive = "2026-09-30"

// A version is a date, and since 2024 a name. Previews may follow a semicolon.
var versionPattern = regexp.MustCompile(`^\d{4}-\d\d-\d\d(?:[.;]|$)`)

// check refuses a parameter that the route lacks in the request's API version.
// A request that names no version is taken for one from before endive.
func (known knownParams) check(r *http.Request, form url.Values) *apiError {
	version := r.Header.Get("Stripe-Version")
	if version != "" && !versionPattern.MatchString(version) {
		return badRequest("", "", "Invalid Stripe API version: it must look like 2026-03-25.dahlia.")
	}
	for param := range form {
		name, _, _ := strings.Cut(param, "[")
		if !known[name] || name == "payment_method_types" && version >= endive {
			return unknownParam(name)
		}
	}
	return nil
}
