package stripe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	sdk "github.com/stripe/stripe-go/v85"

	"example.com/payonce/provider"
)

const refundsPath = "/v1/refunds"

// KeyLifetime is the least time for which Stripe keeps an idempotency key.
func (a *Adapter) KeyLifetime() time.Duration { return 24 * time.Hour }

// Refund gives money back. As with Create, a request's form must stay the same from release to release.
func (a *Adapter) Refund(ctx context.Context, request provider.RefundRequest) (provider.Refund, error) {
	amount, err := fromISO(request.Amount, request.Currency)
	if err != nil {
		return provider.Refund{}, fmt.Errorf("%w: %w", provider.ErrUnsendableAmount, err)
	}
	form := "payment_intent=" + url.QueryEscape(request.IntentID) +
		"&amount=" + strconv.FormatInt(amount, 10) +
		"&metadata[refund_id]=" + url.QueryEscape(request.ID) +
		"&metadata[order_id]=" + url.QueryEscape(request.OrderID) +
		"&metadata[deployment]=" + url.QueryEscape(request.Deployment)
	answer, err := a.send(ctx, call{method: http.MethodPost, path: refundsPath, form: form, key: request.Key})
	if err != nil {
		return provider.Refund{}, classifyRefund(err, answer.replayed)
	}
	made, err := readRefund(answer, nil)
	if err != nil || !answer.replayed {
		return made, err
	}
	// A replayed answer shows the refund as it was when it was made, and it may have failed since.
	made, err = readRefund(a.send(ctx, call{method: http.MethodGet, path: refundsPath + "/" + url.PathEscape(made.ID)}))
	if err != nil {
		// Only the text is kept: an error such as ErrRateLimited would say that no money moved.
		return made, errors.New("the refund was made, but cannot be read: " + err.Error())
	}
	return made, nil
}

// classifyRefund is classify for a call that moves money. It says that none moved only if the answer proves it.
func classifyRefund(err error, replayed bool) error {
	classified := classify(err)
	e, ok := errors.AsType[*refusal](err)
	if !ok {
		return classified
	}
	if !e.blamesRequest() {
		switch {
		case replayed:
			return fmt.Errorf("%w (%s)", provider.ErrReplayedFailure, e.Error())
		case e.status == http.StatusUnauthorized, e.status == http.StatusForbidden, e.status == http.StatusTooManyRequests,
			e.status >= http.StatusInternalServerError, e.Type == "" && e.status != http.StatusConflict:
			return classified
		}
		// Such as a 409 or an idempotency_error: another call has this key, and may have made the refund.
		return fmt.Errorf("the provider did not say whether it made the refund (%s)", e.Error())
	}

	switch code := plainCode(string(e.Code)); {
	case e.Code == sdk.ErrorCodeResourceMissing:
		return fmt.Errorf("%w (%s)", provider.ErrNotFound, e.Error())
	case e.Code == sdk.ErrorCodeChargeDisputed, e.Code == sdk.ErrorCodeRefundDisputedPayment:
		return &provider.Decline{Code: string(sdk.ErrorCodeChargeDisputed)}
	case e.param == "amount" && code == "", e.Code == sdk.ErrorCodeAmountTooLarge:
		return &provider.Decline{Code: "amount_exceeds_captured"}
	case e.Code == sdk.ErrorCodeChargeAlreadyRefunded, e.Code == sdk.ErrorCodeChargeNotRefundable, e.Code == sdk.ErrorCodeBalanceInsufficient,
		errors.As(classified, new(*provider.Decline)), replayed: // a stored refusal is the only answer that this key will get
		return &provider.Decline{Code: cmp.Or(e.plainCode(), codeRefundFailed)}
	}
	return classified
}

// ListRefunds pages through refunds, newest first.
func (a *Adapter) ListRefunds(ctx context.Context, query provider.Query, cursor string) (refunds []provider.Refund, next string, _ error) {
	page, next, err := readPage[refund](ctx, a.transport, listPath(refundsPath, filter(query), cursor), "list")
	for _, r := range page {
		// A charge from before PaymentIntents has no intent. And Stripe can show an expired hold as a refund, though it took no money.
		if r.PaymentIntent != "" && r.Reason != sdk.RefundReasonExpiredUncapturedCharge {
			refunds = append(refunds, r.refund())
		}
	}
	return refunds, next, err
}

// refund is the part of Stripe's Refund that we read.
type refund struct {
	ID            string            `json:"id"`
	Status        sdk.RefundStatus  `json:"status"`
	PaymentIntent string            `json:"payment_intent"`
	Amount        int64             `json:"amount"`
	Currency      string            `json:"currency"`
	Created       int64             `json:"created"`
	Metadata      map[string]string `json:"metadata"`
	Reason        sdk.RefundReason  `json:"reason"`
	FailureReason string            `json:"failure_reason"`
}

func readRefund(answer answer, err error) (provider.Refund, error) {
	if err != nil {
		return provider.Refund{}, classify(err)
	}
	var r refund
	if json.Unmarshal(answer.body, &r) != nil || !r.valid() {
		return provider.Refund{}, errors.New("the provider's answer is not a refund: check --provider-url")
	}
	return r.refund(), nil
}

func (r refund) id() string { return r.ID }

// valid does not ask for a status, which Stripe may leave null.
func (r refund) valid() bool { return validID(r.ID) && r.Currency != "" }

func (r refund) refund() provider.Refund {
	read := provider.Refund{
		ID: r.ID, IntentID: r.PaymentIntent, Currency: strings.ToUpper(r.Currency), CreatedAt: time.Unix(r.Created, 0),
		RequestID: r.Metadata["refund_id"], OrderID: r.Metadata["order_id"], Deployment: r.Metadata["deployment"],
	}
	// An amount that we could not have sent stays 0.
	read.Amount, _ = ToISO(r.Amount, read.Currency)
	switch r.Status {
	case sdk.RefundStatusSucceeded:
		read.State = provider.RefundSucceeded
	case sdk.RefundStatusFailed:
		read.State, read.FailureCode = provider.RefundFailed, cmp.Or(plainCode(r.FailureReason), codeRefundFailed)
	case sdk.RefundStatusCanceled:
		read.State, read.FailureCode = provider.RefundFailed, cmp.Or(plainCode(r.FailureReason), codeRefundCanceled)
	default:
		read.State = provider.RefundPending // a state that we do not know settles nothing
	}
	return read
}
