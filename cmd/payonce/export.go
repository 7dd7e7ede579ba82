package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"time"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/money"
	"example.com/payonce/internal/spreadsheet"
	"example.com/payonce/services/payment"
)

// exportCommand takes the services' connection flags, and uses only the database.
type exportCommand struct {
	From string `required:"" env:"-" placeholder:"WHEN" help:"The start of the period: 2026-01-01, 2026-01-01T00:00:00+01:00 or 30d. A date is midnight in UTC."`
	To   string `required:"" env:"-" placeholder:"WHEN" help:"The end of the period, which is left out. For all of January, give 2026-02-01."`

	Parts partsFlags `embed:""`
}

func (c *exportCommand) Run(ctx context.Context) error {
	from, to, err := c.period()
	if err != nil {
		return usageError{err}
	}
	db, err := database.OpenToInspect(ctx, c.Parts.Database)
	if err != nil {
		return err
	}
	defer db.Close()

	began := time.Now()
	w := spreadsheet.NewWriter(os.Stdout, "type", "time", "amount", "currency", "amount_minor", "order_id", "reference", "customer_id", "refund_id", "provider_ref")
	type total struct{ count, amount int64 }
	totals := map[[2]string]total{} // by currency and type
	err = payment.Export(ctx, db, from, to, func(m payment.Movement) error {
		key := [2]string{m.Currency, m.Type}
		totals[key] = total{totals[key].count + 1, totals[key].amount + m.Amount}
		return w.Write([]string{
			m.Type, m.At.UTC().Format(time.RFC3339), spreadsheet.Amount(m.Amount, m.Currency), spreadsheet.Text(m.Currency), strconv.FormatInt(m.Amount, 10),
			spreadsheet.Text(m.OrderID), spreadsheet.Text(m.Reference), spreadsheet.Text(m.CustomerID), spreadsheet.Text(m.RefundID), spreadsheet.Text(m.ProviderRef),
		})
	})
	if err != nil {
		return err
	}
	if w.Flush(); w.Error() != nil {
		return w.Error()
	}

	fmt.Fprintf(os.Stderr, "From %s to just before %s:\n", from.UTC().Format(time.RFC3339), to.UTC().Format(time.RFC3339))
	for _, key := range slices.SortedFunc(maps.Keys(totals), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
		fmt.Fprintf(os.Stderr, "%-13s %10d %22s\n", key[1], totals[key].count, money.Format(totals[key].amount, key[0]))
	}
	if len(totals) == 0 {
		fmt.Fprintln(os.Stderr, "no charge and no refund")
	}
	if to.After(began) {
		fmt.Fprintln(os.Stderr, "This period is not over, so the file is not final: export it again afterwards.")
	}
	return nil
}

func (c *exportCommand) period() (from, to time.Time, err error) {
	if from, err = httpserve.ParseWhen(c.From); err != nil {
		return from, to, fmt.Errorf("--from %w", err)
	}
	if to, err = httpserve.ParseWhen(c.To); err != nil {
		return from, to, fmt.Errorf("--to %w", err)
	}
	if !from.Before(to) {
		return from, to, errors.New("--to must be later than --from: it is left out, so for one day give the next day's date")
	}
	return from, to, nil
}
