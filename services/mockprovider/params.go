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
	"strings"
	"unicode/utf8"
)

// Limits on a request. All but maxParams and maxURL are Stripe's.
const (
	maxParams        = 200
	maxKey           = 255
	maxMetadata      = 50
	maxMetadataKey   = 40
	maxMetadataValue = 500
	maxDescription   = 1000
	maxURL           = 2048
	maxAmount        = 999_999_999_999
)

// An operation is a valid POST. One with both create and confirm does both.
type operation struct {
	intent                           *intent
	create, confirm, cancel, capture bool
	token                            method // the payment method is a token,
	card                             string // or a card's id, or neither
	reason                           reason
	amount                           uint64 // to capture, or 0 for all

	onSession, mandate bool
	returnURL, mockURL string // for a challenge

	// change is set instead of the rest when the call changes no intent. It runs under store.mu.
	change func(*store) (record, answer, *apiError)
}

// A parser turns a form into an operation; id is the one in the path, if any.
type parser func(form url.Values, id string) (operation, *apiError)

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

func parseCreate(form url.Values, _ string) (operation, *apiError) {
	in := new(intent)
	if e := in.parseAmount(form); e != nil {
		return operation{}, e
	}
	params := slices.Sorted(maps.Keys(form))
	metadata, e := parseMetadata(form, params, "order_id")
	if e := cmp.Or(e, in.parseOptions(form, params)); e != nil {
		return operation{}, e
	}
	in.Metadata = metadata
	in.OrderID = strings.Clone(form.Get("metadata[order_id]")) // or it would keep the whole body alive
	op := operation{intent: in, create: true}
	if e := op.parseMethod(form); e != nil {
		return operation{}, e
	}
	switch strings.ToLower(form.Get("confirm")) { // Python sends "True"
	case "", "false":
	case "true":
		op.confirm = true
	default:
		return operation{}, badRequest("", "confirm", "confirm must be true or false.")
	}
	if op.confirm && form.Get("payment_method") == "" {
		return operation{}, badRequest("parameter_missing", "payment_method", "confirm=true needs a payment_method.")
	}
	e = op.parseTerms(form)
	return op, e
}

func parseConfirm(form url.Values, target *intent) (operation, *apiError) {
	op := operation{intent: target, confirm: true}
	if how := form.Get("capture_method"); how != "" && (how == "manual") != target.manual() {
		return op, badRequest("", "capture_method", "The mock takes capture_method only when an intent is created.")
	}
	e := cmp.Or(op.parseMethod(form), op.parseTerms(form))
	return op, e
}

func parseCapture(form url.Values, target *intent) (operation, *apiError) {
	if strings.EqualFold(form.Get("final_capture"), "false") {
		return operation{}, badRequest("", "final_capture", "This PaymentIntent can be captured only once.")
	}
	amount, e := parsePart(form, "amount_to_capture", target.Currency)
	if amount == target.Amount {
		amount = 0
	}
	return operation{intent: target, capture: true, amount: amount}, e
}

func parseCancel(form url.Values, target *intent) (operation, *apiError) {
	why := slices.Index(reasonNames[:automatic], form.Get("cancellation_reason"))
	if why < 0 {
		return operation{}, badRequest("", "cancellation_reason", "cancellation_reason must be one of "+strings.Join(reasonNames[1:automatic], ", ")+".")
	}
	return operation{intent: target, cancel: true, reason: reason(why)}, nil
}

func (op *operation) parseMethod(form url.Values) *apiError {
	name := form.Get("payment_method")
	if token, ok := methodNamed(name); ok {
		op.token = token
		return nil
	}
	if _, ok := parseID(name, "pm_"); !ok {
		return noSuchMethod(http.StatusBadRequest, name)
	}
	op.card = name
	return nil
}

// parseMetadata returns the metadata as JSON members, but for the key that the caller keeps apart.
// An empty value means that the key is not set.
func parseMetadata(form url.Values, params []string, apart string) (string, *apiError) {
	if form.Get("metadata") != "" {
		return "", badRequest("", "metadata", "Metadata is sent as metadata[key]=value.")
	}
	var members []byte
	count := 0
	for _, param := range params {
		key, ok := strings.CutPrefix(param, "metadata[")
		value := form.Get(param)
		if !ok || value == "" {
			continue
		}
		if key, ok = strings.CutSuffix(key, "]"); !ok || key == "" || strings.ContainsAny(key, "[]") {
			return "", badRequest("", "metadata", "A metadata key is not empty and has no square brackets.")
		}
		if count++; count > maxMetadata || !fits(key, maxMetadataKey) || !fits(value, maxMetadataValue) {
			return "", badRequest("", "metadata", "Metadata is UTF-8, with at most 50 keys of 40 characters and values of 500.")
		}
		if key != apart {
			members = appendString(append(appendElement(members, key), ':'), value)
		}
	}
	return string(members), nil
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
	case !slices.Contains([]string{"automatic", "automatic_async", "manual"}, o.CaptureMethod):
		return badRequest("", "capture_method", "capture_method must be automatic, automatic_async or manual.")
	case o.CaptureMethod == "manual" && (strings.Contains(o.MethodTypes, `_debit"`) || strings.Contains(o.MethodTypes, `"us_bank_account"`)):
		return errManualDebit
	}
	in.Options = new(o)
	return nil
}

func fits(s string, characters int) bool {
	return utf8.ValidString(s) && utf8.RuneCountInString(s) <= characters
}
