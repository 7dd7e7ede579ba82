package main

import (
	"cmp"
	"context"

	"example.com/payonce/internal/database"
)

// addAudit gives the audit connections of its own, and on SQLite a file of its
// own, so that the pipeline never waits for it.
func (c *demoCommand) addAudit(ctx context.Context, p pipeline, url string) (err error) {
	store := c.Pipeline.Parts.Database
	if !p.db.Postgres() {
		store.URL += "-audit"
	}
	deps := auditDeps(p.parts)
	if deps.DB, err = database.Open(ctx, store); err != nil {
		return err
	}
	p.onClose(func() { _ = deps.DB.Close() })

	keys := c.Pipeline.Process.HTTP
	deps.OrdersURL, deps.OrdersKey = url, cmp.Or(keys.APIKey, keys.AdminKey)
	deps.ProviderURL, deps.ProviderKey, deps.Deployment = c.Payment.ProviderURL, c.Payment.ProviderKey, c.Payment.Deployment
	_, err = addAudit(ctx, p.process, c.Audit, deps)
	return err
}
