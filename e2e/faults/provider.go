package faults

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"example.com/payonce/e2e/faults/check"
)

const providerSecret = "whsec_of_the_fault_suite"

// unreliableWebhooks are the provider's switches for the whole of a run.
func unreliableWebhooks(t timing) map[string]any {
	return map[string]any{"webhook_loss_rate": 0.3, "webhook_repeat_rate": 0.2, "webhook_delay_ms": (t.provider / 2).Milliseconds()}
}

// callProvider goes round the proxy, as a person at the provider's dashboard would. The provider's switches still apply.
func (p *pipeline) callProvider(ctx context.Context, method, path string, form url.Values, out any) error {
	return call(ctx, method, p.provider.url()+path, form, out, "Authorization", "Bearer sk_test_faults")
}

// providerList reads every page of the provider's payment_intents, refunds or disputes.
func (p *pipeline) providerList(ctx context.Context, what, filter string) (all []check.Object, err error) {
	for cursor := ""; ; cursor = "&starting_after=" + all[len(all)-1].ID {
		var page struct {
			Data    []check.Object `json:"data"`
			HasMore bool           `json:"has_more"`
		}
		if err := p.callProvider(ctx, http.MethodGet, "/v1/"+what+"?"+filter+"&limit=100"+cursor, nil, &page); err != nil {
			return nil, fmt.Errorf("the provider's %s: %w", what, err)
		}
		if all = append(all, page.Data...); !page.HasMore {
			return all, nil
		}
	}
}

func (p *pipeline) providerAccount(ctx context.Context) (check.Account, error) {
	intents, intentsErr := p.providerList(ctx, "payment_intents", "")
	refunds, refundsErr := p.providerList(ctx, "refunds", "")
	disputes, disputesErr := p.providerList(ctx, "disputes", "")
	return check.Account{Intents: intents, Refunds: refunds, Disputes: disputes}, errors.Join(intentsErr, refundsErr, disputesErr)
}
