package payment

import (
	"cmp"
	"context"

	"example.com/payonce/provider"
)

// sync brings the ledger up to date with the provider. It settles a payment whose
// fate is decided there, and starts no charge.
func (a attempt) sync(ctx context.Context, p payment) (payment, error) {
	a.kind = kindReconcile
	p, intent, err := a.ensureIntent(ctx, p, intentOptions{look: true})
	switch {
	case err == nil && p.chargeUnknown():
		return p, errUnknownCharge
	case err != nil || p.settled() || intent.ID == "":
		return p, err
	case intent.State != provider.IntentOpen:
		return a.conclude(ctx, p, intent)
	case intent.DeclineCode != "" || p.waiting() || p.failedAttempts().last().Cause == causeProcessing:
		// An intent that waited is open again only because its charge failed.
		return a.fail(ctx, p, reason{cmp.Or(intent.DeclineCode, intent.LastError, codeDeclined), intent.AdviceCode})
	}
	return p, nil
}
