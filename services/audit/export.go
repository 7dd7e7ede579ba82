package audit

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/spreadsheet"
)

const csvHeader = "id,state,kind,stage,order_id,amount,currency,detail,found_at,reference,other_order_id,charge_count,extra_charges," +
	"resolved_by,resolved_reason,resolved_at"

// WriteCSV writes every finding that matches, a page at a time.
func (pager Pager) WriteCSV(ctx context.Context, filter Filter, out io.Writer) error {
	w := spreadsheet.NewWriter(out, strings.Split(csvHeader, ",")...)
	if err := pager.Each(ctx, filter, func(f Finding) error { return w.Write(f.csvRow()) }); err != nil {
		return err
	}
	w.Flush()
	return w.Error()
}

func (f Finding) csvRow() []string {
	var extra []string
	for _, c := range f.Charges {
		if c.Extra {
			extra = append(extra, c.ProviderRef)
		}
	}
	resolution, resolvedAt := cmp.Or(f.Resolution, &Resolution{}), ""
	if f.Resolution != nil {
		resolvedAt = resolution.At.Format(time.RFC3339)
	}
	return []string{
		f.ID, f.State, f.Kind, f.Stage, spreadsheet.Text(f.OrderID), spreadsheet.Amount(f.Amount, f.Currency), f.Currency,
		spreadsheet.Text(f.Detail), f.FoundAt.Format(time.RFC3339),
		spreadsheet.Text(f.Reference), spreadsheet.Text(f.OtherOrderID), strconv.Itoa(f.ChargeCount), spreadsheet.Text(strings.Join(extra, " ")),
		spreadsheet.Text(resolution.By), spreadsheet.Text(resolution.Reason), resolvedAt,
	}
}

func (s *Service) getCSV(w http.ResponseWriter, r *http.Request) {
	var filter Filter
	if p := httpserve.ParseQuery(r, filter.parameters()...); p != nil {
		httpserve.WriteProblem(w, *p)
		return
	}
	out := &download{w: w}
	switch err := StoredFindings(s.store.db).WriteCSV(r.Context(), filter, out); {
	case err == nil:
	case out.started:
		panic(http.ErrAbortHandler) // half a file must not pass for a whole one
	default:
		httpserve.WriteProblem(w, *s.problemFor(r, err))
	}
}

// A download sends its headers with the first bytes. Until then the answer can still be a problem.
type download struct {
	w       http.ResponseWriter
	started bool
}

func (d *download) Write(b []byte) (int, error) {
	if !d.started {
		d.started = true
		d.w.Header().Set("Content-Type", "text/csv; charset=utf-8")
		d.w.Header().Set("Content-Disposition", `attachment; filename="findings.csv"`)
		d.w.Header().Set("Cache-Control", "no-store")
	}
	// A long file may take more than the server allows one answer. A reader that stalls is still cut off.
	_ = http.NewResponseController(d.w).SetWriteDeadline(time.Now().Add(time.Minute))
	return d.w.Write(b)
}
