package audit

import (
	"cmp"
	"context"
	"encoding/csv"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/money"
	"example.com/payonce/internal/text"
)

// The byte order mark makes Excel read the file as UTF-8.
const csvHeader = "\ufeffid,state,kind,stage,order_id,amount,currency,detail,found_at,reference,other_order_id,charge_count,extra_charges," +
	"resolved_by,resolved_reason,resolved_at"

// WriteCSV writes every finding that matches, a page at a time.
func (pager Pager) WriteCSV(ctx context.Context, filter Filter, out io.Writer) error {
	w := csv.NewWriter(out) // it buffers, so nothing is written if the first page fails
	w.UseCRLF = true
	_ = w.Write(strings.Split(csvHeader, ",")) // Error reports a failure
	if err := pager.Each(ctx, filter, func(f Finding) error { return w.Write(f.csvRow()) }); err != nil {
		return err
	}
	w.Flush()
	return w.Error()
}

func (f Finding) csvRow() []string {
	amount, _, _ := strings.Cut(money.Format(f.Amount, f.Currency), " ")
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
		f.ID, f.State, f.Kind, f.Stage, cell(f.OrderID), amount, f.Currency, cell(f.Detail), f.FoundAt.Format(time.RFC3339),
		cell(f.Reference), cell(f.OtherOrderID), strconv.Itoa(f.ChargeCount), cell(strings.Join(extra, " ")),
		cell(resolution.By), cell(resolution.Reason), resolvedAt,
	}
}

// numberPart is anything that can be part of a number, a sum of money, a date or a time.
const numberPart = `([\d\s.,:/%()+\p{Sc}-]|[\d.][etz]|[ap]m|` +
	`jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|nov(ember)?|dec(ember)?)`

var (
	// formulaStart matches where a formula could begin: in front, or after a semicolon, at which some spreadsheets split.
	formulaStart = regexp.MustCompile(`(^|;)([\s"]*[-=+@＝＋－＠])`)
	// numberLike text would lose its leading zeros or its last digits, or become a date.
	numberLike = regexp.MustCompile(`(?i)^` + numberPart + `*\d[etz]?` + numberPart + `*$`)
	// constant text would become a truth value or an error.
	constant = regexp.MustCompile(`(?i)^\s*(true|false|#[a-z0-9/]+[!?]?)\s*$`)
)

// cell adds an apostrophe where a spreadsheet would not show the text as it is.
func cell(value string) string {
	value = formulaStart.ReplaceAllString(text.Clean(value, 32_000), "$1'$2")
	if numberLike.MatchString(value) || constant.MatchString(value) {
		return "'" + value
	}
	return value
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
