package stripe

import (
	"context"
	"time"

	"example.com/payonce/provider"
)

// dispute is the part of Stripe's Dispute that we read.
type dispute struct {
	ID            string `json:"id"`
	Status        string `json:"status"`
	PaymentIntent string `json:"payment_intent"`
	Created       int64  `json:"created"`
}

func (d dispute) id() string  { return d.ID }
func (d dispute) valid() bool { return validID(d.ID) && plainCode(d.Status) != "" }

// ListDisputes pages through disputes, newest first.
func (a *Adapter) ListDisputes(ctx context.Context, query provider.Query, cursor string) (disputes []provider.Dispute, next string, _ error) {
	page, next, err := readPage[dispute](ctx, a.transport, listPath("/v1/disputes", filter(query), cursor), "list")
	for _, d := range page {
		if d.PaymentIntent != "" { // a charge from before PaymentIntents has none
			disputes = append(disputes, provider.Dispute{
				ID: d.ID, IntentID: d.PaymentIntent, Status: provider.DisputeStatus(d.Status), CreatedAt: time.Unix(d.Created, 0),
			})
		}
	}
	return disputes, next, err
}
