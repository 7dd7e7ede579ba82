package e2e

import (
	"encoding/csv"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/spreadsheet"
)

func TestExportListsThePeriodsChargesAndRefundsWithTextAsText(t *testing.T) {
	t.Parallel()
	p := rig.Start(t, rig.Webhooks)
	place := func(method, currency, customer string, amount int64, terms rig.Terms) *rig.Order {
		return p.SubmitWith(&rig.Order{Content: check.Content{CustomerID: customer, Amount: amount, Currency: currency, PaymentMethod: method}}, terms)
	}
	began := time.Now().Add(-time.Second)
	formula := place(check.Healthy, "USD", `=HYPERLINK("x"), Zoë`, 1999, rig.Terms{"reference": "00042"})
	yen := place(check.Healthy, "JPY", "c2", 5000, nil)
	partly := place(check.Healthy, "EUR", "c3", 3000, rig.Manual)
	returned := place(check.RefundFails, "USD", "c4", 700, nil)
	declined := p.Place(check.Declined)
	p.AwaitPhase(partly, "authorized")
	p.Capture(partly, 2500)
	p.RequirePaidOnce(formula, yen, returned)
	p.AwaitState(partly, "paid", func(s rig.OrderState) bool { return s.Status == "paid" })
	p.RequireFailedUncharged(declined)

	middle := aMomentLater()
	refund := p.AwaitRefund(formula, p.Refund(formula, "refund", 500).ID, "succeeded")
	failed := p.AwaitRefund(returned, p.Refund(returned, "refund", 0).ID, "failed")
	end := aMomentLater()

	export := func(from, to time.Time) (rows [][]string) {
		command := exec.CommandContext(t.Context(), rig.Binary(t), "export", "--database", p.Database, "--from", from.Format(time.RFC3339Nano), "--to", to.Format(time.RFC3339Nano))
		out, err := command.Output()
		require.NoError(t, err)
		file, marked := strings.CutPrefix(string(out), "\ufeff")
		require.True(t, marked)
		rows, err = csv.NewReader(strings.NewReader(file)).ReadAll()
		require.NoError(t, err)
		require.Equal(t, "type,time,amount,currency,amount_minor,order_id,reference,customer_id,refund_id,provider_ref", strings.Join(rows[0], ","))
		for _, row := range rows[1:] {
			at, err := time.Parse(time.RFC3339, row[1])
			require.NoError(t, err)
			require.WithinRange(t, at, from.Add(-time.Second), to)
			row[1] = ""
		}
		return rows[1:]
	}
	id := func(o *rig.Order) string { return spreadsheet.Text(o.ID) }
	require.Equal(t, [][]string{
		{"charge", "", "19.99", "USD", "1999", id(formula), "'00042", `'=HYPERLINK("x"), Zoë`, "", p.State(formula).ProviderRef},
		{"charge", "", "5000", "JPY", "5000", id(yen), "", "c2", "", p.State(yen).ProviderRef},
		{"charge", "", "25.00", "EUR", "2500", id(partly), "", "c3", "", p.State(partly).ProviderRef},
		{"charge", "", "7.00", "USD", "700", id(returned), "", "c4", "", p.State(returned).ProviderRef},
	}, export(began, middle))
	require.Equal(t, [][]string{
		{"refund", "", "5.00", "USD", "500", id(formula), "'00042", `'=HYPERLINK("x"), Zoë`, refund.ID, refund.ProviderRef},
		{"failed_refund", "", "7.00", "USD", "700", id(returned), "", "c4", failed.ID, failed.ProviderRef},
	}, export(middle, end))
	require.Empty(t, export(end, end.Add(time.Hour)))
}
