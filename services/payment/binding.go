package payment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/provider"
)

// A ledger belongs to one deployment and one provider account. Beside another
// account it would mark orders paid that nobody paid for, as with a demo's mock, or
// fail good ones, as under a wrong key. So it is bound with its first intent, and
// from then on refuses any other.

// errWrongLedger ends the process.
var errWrongLedger = errors.New("this ledger belongs to another")

// bindingRow is the one row of payment_binding.
type bindingRow struct {
	Deployment, Account         string
	Witness                     string // an intent of the ledger's, which only the right account can read
	LedgerSinceMs, KeyedSinceMs int64
}

// binding checks that this process may use the ledger.
type binding struct {
	db         *database.DB
	deployment string
	// Between these two times, the ledger's intents bore no name and had random keys.
	// An order from before keyedSince may have an intent that no key leads to.
	ledgerSince, keyedSince time.Time

	account  atomic.Pointer[string]   // nil until the provider has named it
	latest   atomic.Pointer[[]string] // the newest intents of a ledger that was never bound
	verified atomic.Bool              // the ledger is bound, and to us
	refused  chan error               // gets an errWrongLedger that was found after the start
}

func newBinding(db *database.DB, deployment string) *binding {
	return &binding{db: db, deployment: deployment, refused: make(chan error, 1)}
}

// verify comes before every use of the provider. It costs nothing once it has found the ledger bound.
func (b *binding) verify(ctx context.Context, calls *guardedProvider) error {
	if b.verified.Load() {
		return nil
	}
	row, witness, err := b.check(ctx, calls)
	switch {
	case errors.Is(err, errWrongLedger):
		select {
		case b.refused <- err:
		default:
		}
		return err
	case err != nil:
		return err
	case row.Witness != "":
		b.verified.Store(true)
	case witness != "":
		return b.bind(ctx, calls, witness)
	}
	return nil
}

// bind comes before an intent is stored. The first one binds the ledger.
func (b *binding) bind(ctx context.Context, calls *guardedProvider, intentID string) error {
	if b.verified.Load() {
		return nil
	}
	account, err := b.ourAccount(ctx, calls)
	if err != nil {
		return err
	}
	err = b.db.Write(ctx, func(tx *gorm.DB) error {
		return tx.Exec(`UPDATE payment_binding SET deployment = ?, account = ?, witness = ?
			WHERE witness = '' AND (deployment = '' OR deployment = ? AND account = ?)`,
			b.deployment, account, intentID, b.deployment, account).Error
	})
	if err != nil {
		return fmt.Errorf("%w: %w", errLedger, err)
	}
	return b.verify(ctx, calls) // another process may have been first
}

// rebind gives the ledger to this deployment and an account, whoever had it before.
func (b *binding) rebind(ctx context.Context, account string) error {
	return b.db.Write(ctx, func(tx *gorm.DB) error {
		return tx.Exec(`UPDATE payment_binding SET deployment = ?, account = ?, witness = ''`, b.deployment, account).Error
	})
}

// check compares the ledger with this process. If the accounts' names differ,
// it asks the provider for the ledger's intents, and witness is the one that it returned.
func (b *binding) check(ctx context.Context, calls *guardedProvider) (row bindingRow, witness string, err error) {
	const cure = "; if you mean to move it, run `payonce bind` with the same flags"
	row, intentIDs, err := b.read(ctx)
	if err != nil {
		return row, "", fmt.Errorf("%w: %w", errLedger, err)
	}
	if row.Deployment != "" && row.Deployment != b.deployment {
		return row, "", fmt.Errorf("%w deployment, %q and not %q: check --database and --deployment%s",
			errWrongLedger, row.Deployment, b.deployment, cure)
	}
	if row.Account == "" && len(intentIDs) == 0 {
		return row, "", nil
	}
	account, err := b.ourAccount(ctx, calls)
	if err != nil || account == row.Account {
		return row, "", err
	}

	// The name can differ for the same account, as with a key that may not read it.
	// Only the right account knows the ledger's intents.
	for _, id := range intentIDs {
		_, err := calls.Retrieve(ctx, id)
		if err == nil {
			return row, id, nil
		}
		// An adapter may report a missing intent as rejected, but so does a provider in trouble.
		if !errors.Is(err, provider.ErrNotFound) && (account != unnamedAccount || !errors.Is(err, provider.ErrRejected)) {
			return row, "", err
		}
	}
	return row, "", fmt.Errorf("%w provider or account (%s), and this process uses %s: check --database, --provider-url and --provider-key%s",
		errWrongLedger, cmp.Or(row.Account, "the one that has intent "+cmp.Or(intentIDs...)), account, cure)
}

// read returns the row, and intents that only the ledger's own account can have.
func (b *binding) read(ctx context.Context) (row bindingRow, intentIDs []string, err error) {
	db := b.db.WithContext(ctx)
	tables, err := db.Migrator().GetTables()
	if err == nil && slices.Contains(tables, "payment_binding") {
		err = db.Table("payment_binding").Take(&row).Error
	}
	switch {
	case err != nil:
	case row.Witness != "":
		intentIDs = []string{row.Witness}
	case row.Account == "" && slices.Contains(tables, "payments"):
		// A ledger from before bindings. Only its latest intents count, since it may have
		// begun in test mode. Finding them reads the whole table, so they are kept.
		if latest := b.latest.Load(); latest != nil {
			return row, *latest, nil
		}
		err = db.Raw(`SELECT intent_id FROM payments WHERE intent_id <> '' ORDER BY received_at DESC LIMIT 3`).Scan(&intentIDs).Error
		if err == nil && len(intentIDs) > 0 {
			b.latest.Store(&intentIDs)
		}
	}
	return row, intentIDs, err
}

func (b *binding) ourAccount(ctx context.Context, calls *guardedProvider) (string, error) {
	if known := b.account.Load(); known != nil {
		return *known, nil
	}
	account, err := calls.Account(ctx)
	if err == nil {
		b.account.Store(&account)
	}
	return account, err
}
