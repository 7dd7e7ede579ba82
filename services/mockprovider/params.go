package mockprovider

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
	"unique"

	"example.com/payonce/internal/money"
	"example.com/payonce/provider/stripe"
)

// Limits on a request. All but the first are Stripe's.
const (
	maxParams        = 200
	maxKey           = 255
	maxMetadata      = 50
	maxMetadataKey   = 40
	maxMetadataValue = 500
	maxDescription   = 1000
	maxID            = 255
)

// An operation is a valid POST. One with both create and confirm does both.
type operation struct {
	intent                  *intent
	create, confirm, cancel bool
	method                  method
	reason                  reason
}

// A parser turns a form into an operation; target is the intent in the path, if any.
type parser func(form url.Values, target *intent) (operation, *apiError)

func readForm(r *http.Request) (url.Values, *apiError) {
	body, err := io.ReadAll(r.Body) // the server has received it, and ends it at its limit
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, &apiError{status: http.StatusRequestEntityTooLarge, kind: invalidRequest, message: "The body is over 64 KiB."}
	}
	if bytes.Count(body, []byte("&")) >= maxParams {
		return nil, badRequest("", "", "The body has more than 200 parameters.")
	}
	form, parseErr := url.ParseQuery(string(body))
	if errors.Join(err, parseErr) != nil {
		return nil, badRequest("", "", "The body must be application/x-www-form-urlencoded.")
	}
	return form, nil
}

// keyOf returns the request's idempotency key, or nil when it has none.
func keyOf(r *http.Request, form url.Values) (*usedKey, *apiError) {
	key := r.Header.Get("Idempotency-Key")
	switch {
	case key == "":
		return nil, nil
	case len(key) > maxKey:
		return nil, badRequest("", "", "An idempotency key has 255 characters at most.")
	}
	// Encode sorts, so the order of parameters does not matter.
	return &usedKey{Key: digest(key), Request: digest(r.URL.Path + "?" + form.Encode())}, nil
}

func parseCreate(form url.Values, _ *intent) (operation, *apiError) {
	in := new(intent)
	if e := in.parseAmount(form); e != nil {
		return operation{}, e
	}
	params := slices.Sorted(maps.Keys(form))
	if e := cmp.Or(in.parseMetadata(form, params), in.parseOptions(form, params)); e != nil {
		return operation{}, e
	}
	m, e := parseMethod(form)
	if e != nil {
		return operation{}, e
	}
	if m != noMethod {
		in.state = state{Status: requiresConfirmation, Method: m}
	}
	op := operation{intent: in, create: true}
	switch strings.ToLower(form.Get("confirm")) { // Python sends "True"
	case "", "false":
	case "true":
		op.confirm = true
	default:
		return operation{}, badRequest("", "confirm", "confirm must be true or false.")
	}
	if op.confirm && m == noMethod {
		return operation{}, badRequest("parameter_missing", "payment_method", "confirm=true needs a payment_method.")
	}
	return op, nil
}

func parseConfirm(form url.Values, target *intent) (operation, *apiError) {
	m, e := parseMethod(form)
	return operation{intent: target, confirm: true, method: m}, e
}

func parseCancel(form url.Values, target *intent) (operation, *apiError) {
	why := slices.Index(reasonNames, form.Get("cancellation_reason"))
	if why < 0 {
		return operation{}, badRequest("", "cancellation_reason", "cancellation_reason must be one of "+strings.Join(reasonNames[1:], ", ")+".")
	}
	return operation{intent: target, cancel: true, reason: reason(why)}, nil
}

func parseMethod(form url.Values) (method, *apiError) {
	name := form.Get("payment_method")
	m, ok := methodNamed(name)
	if !ok {
		return noMethod, noSuch(http.StatusBadRequest, "payment_method", "PaymentMethod", name)
	}
	return m, nil
}

func (in *intent) parseAmount(form url.Values) *apiError {
	for _, param := range []string{"amount", "currency"} {
		if form.Get(param) == "" {
			return badRequest("parameter_missing", param, param+" is required.")
		}
	}
	currency, err := money.Currency(form.Get("currency"))
	if err != nil {
		return badRequest("", "currency", err.Error())
	}
	amount, err := strconv.ParseInt(form.Get("amount"), 10, 64)
	switch {
	case amount > stripe.MaxAmount:
		return badRequest("amount_too_large", "amount", "amount has eight digits at most.")
	case err != nil || amount < 1:
		return badRequest("parameter_invalid_integer", "amount", "amount must be a positive integer.")
	}
	if _, err := stripe.ToISO(amount, currency); err != nil {
		return badRequest("parameter_invalid_integer", "amount", err.Error())
	}
	in.Amount, in.Currency = uint32(amount), unique.Make(strings.ToLower(currency)).Value()
	return nil
}

func (in *intent) parseMetadata(form url.Values, params []string) *apiError {
	var members []byte
	count := 0
	for _, param := range params {
		key, ok := strings.CutPrefix(param, "metadata[")
		value := form.Get(param)
		if !ok || value == "" {
			continue
		}
		if key, ok = strings.CutSuffix(key, "]"); !ok || key == "" || strings.ContainsAny(key, "[]") {
			return badRequest("", "metadata", "A metadata key is not empty and has no square brackets.")
		}
		if count++; count > maxMetadata || !fits(key, maxMetadataKey) || !fits(value, maxMetadataValue) {
			return badRequest("", "metadata", "Metadata is UTF-8, with at most 50 keys of 40 characters and values of 500.")
		}
		if key == "order_id" {
			in.OrderID = strings.Clone(value) // or it would keep the whole body alive
			continue
		}
		members = appendString(append(appendElement(members, key), ':'), value)
	}
	in.Metadata = string(members)
	return nil
}

func (in *intent) parseOptions(form url.Values, params []string) *apiError {
	var types []byte
	for _, param := range params {
		if strings.HasPrefix(param, "payment_method_types[") {
			for _, name := range form[param] {
				types = appendElement(types, name)
			}
		}
	}
	o := options{
		Description:   form.Get("description"),
		Customer:      form.Get("customer"),
		CaptureMethod: cmp.Or(form.Get("capture_method"), plainOptions.CaptureMethod),
		MethodTypes:   string(types),
	}
	switch {
	case o == plainOptions:
		return nil
	case !fits(o.Description, maxDescription):
		return badRequest("", "description", "description is UTF-8, with 1,000 characters at most.")
	case o.Customer != "" && (!strings.HasPrefix(o.Customer, "cus_") || !fits(o.Customer, maxID)):
		return noSuch(http.StatusBadRequest, "customer", "customer", o.Customer)
	case !slices.Contains([]string{"automatic", "automatic_async", "manual"}, o.CaptureMethod):
		return badRequest("", "capture_method", "capture_method must be automatic, automatic_async or manual.")
	}
	in.Options = new(o)
	return nil
}

func fits(s string, characters int) bool {
	return utf8.ValidString(s) && utf8.RuneCountInString(s) <= characters
}
