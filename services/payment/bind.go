package payment

import (
	"context"
	"fmt"

	"example.com/payonce/services/payment/internal/resilience"
)

// CheckLedger refuses a ledger that belongs to another deployment, provider or
// account. It changes nothing, and works before the tables are migrated. If the
// provider is away it passes, and the service checks again before its first payment.
func CheckLedger(ctx context.Context, cfg Config, deps Deps) error {
	s, err := newService(cfg, deps)
	if err != nil {
		return err
	}
	defer s.hangUp()
	_, err = s.checkLedger(ctx)
	return err
}

// DescribeLedger is CheckLedger for `payonce doctor`. It says whose the ledger is, and passes on a failure of the provider.
func DescribeLedger(ctx context.Context, cfg Config, deps Deps) (string, error) {
	s, err := newService(cfg, deps)
	if err != nil {
		return "", err
	}
	defer s.hangUp()
	row, witness, err := s.binding.check(ctx, s.guardedProvider(startUp))
	switch {
	case err != nil:
		return "", err
	case witness != "":
		return fmt.Sprintf("the ledger belongs to this key's account, which has its intent %s", witness), nil
	case row.Account == "":
		return fmt.Sprintf("the ledger is new, and its first payment will bind it to this key's account and to deployment %q", s.binding.deployment), nil
	}
	return fmt.Sprintf("the ledger belongs to this key's account and to deployment %q", row.Deployment), nil
}

// Bind gives the ledger to the deployment and the account that cfg names, and says which they are.
func Bind(ctx context.Context, cfg Config, deps Deps) (deployment, account string, err error) {
	s, err := newService(cfg, deps)
	if err != nil {
		return "", "", err
	}
	defer s.hangUp()
	if err := deps.DB.CheckMigrated(ctx, name, migrations); err != nil {
		return "", "", err
	}
	if account, err = s.binding.ourAccount(ctx, s.guardedProvider(resilience.Request{Operator: true})); err != nil {
		return "", "", err
	}
	return s.binding.deployment, account, s.binding.rebind(ctx, account)
}
