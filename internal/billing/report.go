package billing

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"example.com/payonce/internal/money"
	"example.com/payonce/internal/text"
)

// printTotal writes a line such as "paid   3 rows   30.00 EUR, 80 JPY". The limits on rows and amounts keep a sum within an int64.
func printTotal(out io.Writer, label string, rows []*row) {
	sums := map[string]int64{}
	for _, r := range rows {
		sums[r.Currency] += r.Amount
	}
	var amounts []string
	for _, currency := range slices.Sorted(maps.Keys(sums)) {
		amounts = append(amounts, money.Format(sums[currency], currency))
	}
	unit := "rows"
	if len(rows) == 1 {
		unit = "row "
	}
	fmt.Fprintln(out, strings.TrimSpace(fmt.Sprintf("%-12s %6d %s  %s", label, len(rows), unit, strings.Join(amounts, ", "))))
}

func printStatuses(out io.Writer, rows []*row) {
	for _, status := range []string{paid, failed, pending, mismatch, refused, unknown, notSent} {
		if some := where(rows, func(r result) bool { return r.status == status }); len(some) > 0 {
			printTotal(out, status, some)
		}
	}
}

func (r result) needsAttention() bool { return r.status == mismatch || r.status == refused }

func printAttention(out io.Writer, rows []*row) {
	for _, r := range where(rows, result.needsAttention) {
		fmt.Fprintf(out, "line %d: %s, NOT BILLED: %s\n", r.line, strings.ToUpper(r.result.status), text.Clean(r.result.note, 1000))
	}
}
