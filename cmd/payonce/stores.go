package main

import (
	"context"
	"fmt"

	"example.com/payonce/internal/database"
)

// storesFlags are those of the commands that work on the order service's tables and on the ledger.
type storesFlags struct {
	OrderDatabase string     `name:"order-database" secret:"" placeholder:"URL" group:"Database" help:"The order service's database, if it has one of its own. --database is then the payment service's."`
	Parts         partsFlags `embed:""`
}

func (f storesFlags) connect(ctx context.Context) (orders, ledger parts, closeAll func(), err error) {
	if ledger, err = f.Parts.connect(ctx); err != nil {
		return orders, ledger, nil, err
	}
	if orders = ledger; f.OrderDatabase == "" {
		return orders, ledger, func() { _ = ledger.db.Close() }, nil
	}
	if orders.db, err = openDatabase(ctx, database.Config{URL: f.OrderDatabase}); err != nil {
		_ = ledger.db.Close()
		return orders, ledger, nil, fmt.Errorf("--order-database: %w", err)
	}
	return orders, ledger, func() { _, _ = orders.db.Close(), ledger.db.Close() }, nil
}
