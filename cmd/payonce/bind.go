package main

import (
	"context"
	"fmt"

	"example.com/payonce/services/payment"
)

// bindCommand takes the payment service's connection flags, and uses only the database and the provider.
type bindCommand struct {
	Payment payment.Config `embed:"" group:"Provider"`
	Parts   partsFlags     `embed:""`
}

func (c *bindCommand) Run(ctx context.Context) error {
	db, err := openDatabase(ctx, c.Parts.Database)
	if err != nil {
		return err
	}
	defer db.Close()
	deployment, account, err := payment.Bind(ctx, c.Payment, quietPipeline(parts{db: db, kafka: c.Parts.Kafka}).paymentDeps(false))
	if err != nil {
		return err
	}
	fmt.Printf("The ledger now belongs to deployment %q on %s. Restart every payment and retry process.\n", deployment, account)
	return nil
}
