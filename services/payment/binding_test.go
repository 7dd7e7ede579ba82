package payment

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/testenv"
	"example.com/payonce/provider"
	"example.com/payonce/services/payment/internal/resilience"
)

// beside is the rig's ledger with another provider.
func (r *rig) beside(other provider.Provider) Deps {
	deps := r.deps
	deps.Provider, deps.Metrics = other, nil
	return deps
}

func TestALedgerRefusesAllButItsOwnAccountAndDeployment(t *testing.T) {
	t.Parallel()
	r, cfg := newRig(t, withFullProvider), testenv.Defaults[Config](t)
	stranger := r.beside(newFullProvider("another account"))
	early := start(t, stranger)
	require.Equal(t, "settled", r.try(t.Context(), r.record(t, event("o1", cardGood))))

	for _, deps := range []Deps{stranger, r.beside(&fakeProvider{})} {
		_, err := New(t.Context(), cfg, deps)
		require.ErrorIs(t, err, errWrongLedger)
		require.ErrorContains(t, err, "the shop's account")
		require.ErrorContains(t, err, "payonce bind")
	}
	require.Equal(t, "wait interrupted", early.try(t.Context(), r.record(t, event("o2", cardGood))))
	require.ErrorIs(t, <-early.binding.refused, errWrongLedger, "one that started on the empty ledger ends")
	require.Empty(t, early.fake.intents)

	renamed := cfg
	renamed.Deployment = "staging"
	require.ErrorContains(t, CheckLedger(t.Context(), renamed, r.deps), `"default" and not "staging"`)

	restrictedKey := start(t, r.beside(&fullProvider{r.fake, "a key that may not read its account", 2}))
	require.Equal(t, "settled", restrictedKey.try(t.Context(), r.record(t, event("o2", cardGood))))

	_, account, err := Bind(t.Context(), cfg, stranger)
	require.NoError(t, err)
	require.Equal(t, "another account", account)
	require.ErrorIs(t, CheckLedger(t.Context(), cfg, r.deps), errWrongLedger)
	require.Equal(t, "settled", start(t, stranger).try(t.Context(), r.record(t, event("o3", cardGood))))
}

func TestALedgerFromBeforeBindingsGoesToTheAccountThatHasItsIntents(t *testing.T) {
	t.Parallel()
	r, cfg := newRig(t, withFullProvider), testenv.Defaults[Config](t)
	require.Equal(t, "settled", r.try(t.Context(), r.record(t, event("o1", cardGood))))
	require.NoError(t, r.deps.DB.Exec(`UPDATE payment_binding SET deployment = '', account = '', witness = ''`).Error)

	stranger := newFullProvider("another account")
	require.ErrorIs(t, CheckLedger(t.Context(), cfg, r.beside(stranger)), errWrongLedger)

	stranger.around = func(context.Context, resilience.Operation, string, func() (provider.Intent, error)) (provider.Intent, error) {
		return provider.Intent{}, errNoAnswer
	}
	inAnOutage := start(t, r.beside(stranger))
	require.Equal(t, "wait provider_error", inAnOutage.try(t.Context(), r.record(t, event("o2", cardGood))))
	stranger.around = nil
	require.Equal(t, "wait interrupted", inAnOutage.try(t.Context(), r.record(t, event("o2", cardGood))))
	require.Empty(t, stranger.intents)

	require.Equal(t, "settled", start(t, r.deps).try(t.Context(), r.record(t, event("o2", cardGood))))
	require.ErrorContains(t, CheckLedger(t.Context(), cfg, r.beside(stranger)), "the shop's account")
}

func TestAnUnknownPaymentMethodFailsOnlyOnceTheAccountHasTakenAnOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t, withFullProvider)
	unknown := r.record(t, event("unknown", cardOfAnother))
	require.Equal(t, "wait key_refused", r.try(t.Context(), unknown))
	require.Equal(t, "settled", start(t, r.deps).try(t.Context(), r.record(t, event("known", cardGood))))
	require.Equal(t, "settled", r.try(t.Context(), unknown))
	r.requireResult(t, "unknown", "resource_missing")
}
