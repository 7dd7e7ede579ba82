package dlqcli

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"example.com/payonce/internal/money"
	"example.com/payonce/internal/text"
)

func clean(s string) string { return text.Clean(s, 2000) }

// table aligns columns. Every cell is cleaned, so no text can move the cursor or forge a row.
type table struct{ *tabwriter.Writer }

func newTable(w io.Writer) table { return table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)} }

func (t table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		if at, ok := cell.(time.Time); ok {
			cell = at.UTC().Format(time.RFC3339)
		}
		if texts[i] = clean(fmt.Sprint(cell)); texts[i] == "" {
			texts[i] = "-"
		}
	}
	fmt.Fprintln(t, strings.Join(texts, "\t"))
}

// printJSON writes one line.
func printJSON(w io.Writer, answer []byte) error {
	return json.NewEncoder(text.SafeJSONWriter(w)).Encode(json.RawMessage(answer))
}

type total struct {
	Currency      string `json:"currency"`
	Amount        int64  `json:"amount"`
	InDoubtAmount int64  `json:"in_doubt_amount"`
}

func amountText(amount int64, currency string) string {
	if currency == "" {
		return ""
	}
	return clean(money.Format(amount, currency))
}

// totalsText reads like "30.00 USD (10.00 USD in doubt), 80 JPY".
func totalsText(totals []total) string {
	parts := make([]string, len(totals))
	for i, t := range totals {
		parts[i] = amountText(t.Amount, t.Currency)
		if t.InDoubtAmount > 0 {
			parts[i] += " (" + amountText(t.InDoubtAmount, t.Currency) + " in doubt)"
		}
	}
	return strings.Join(parts, ", ")
}

func lettersText(count int64, totals []total) string {
	s := fmt.Sprintf("%d dead letters", count)
	if count == 1 {
		s = "1 dead letter"
	}
	if len(totals) > 0 {
		s += " worth " + totalsText(totals)
	}
	return s
}

func yesNo(b bool) string {
	if b {
		return "yes"
	}
	return "no"
}
