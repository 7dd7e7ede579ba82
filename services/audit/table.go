package audit

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"example.com/payonce/internal/money"
	"example.com/payonce/internal/text"
)

// A table aligns its lines, and keeps their text harmless in a terminal.
type table struct{ *tabwriter.Writer }

func newTable(out io.Writer) table { return table{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)} }

func (t table) line(cells ...any) {
	cleaned := make([]string, len(cells))
	for i, cell := range cells {
		cleaned[i] = text.Clean(fmt.Sprint(cell), 2000)
	}
	fmt.Fprintln(t, strings.Join(cleaned, "\t"))
}

func (t table) findings(findings []Finding) {
	t.line("AT RISK", "FINDING", "ORDER", "STAGE", "REFERENCE", "ID", "DETAIL")
	for _, f := range findings {
		atRisk := "-"
		if f.Amount > 0 {
			atRisk = money.Format(f.Amount, f.Currency)
		}
		if r := f.Resolution; r != nil {
			f.Detail += fmt.Sprintf(" Resolved by %s at %s: %s", r.By, r.At.Format(time.RFC3339), r.Reason)
		}
		t.line(atRisk, f.Kind, f.OrderID, f.Stage, cmp.Or(f.Reference, "-"), f.ID, f.Detail)
	}
}

// WriteTable writes a page for a terminal, with the counts of a report.
func (p Page) WriteTable(out io.Writer, r *Report) error {
	w := newTable(out)
	w.findings(p.Items)
	if w.line(); p.Next != nil {
		w.line("For the next page, add --after " + *p.Next)
	}
	w.line(r.summary())
	return w.Flush()
}

// WriteTable writes the report for a terminal.
func (r *Report) WriteTable(out io.Writer) error {
	w := newTable(out)
	line := w.line

	line("STAGE", "SEEN", "WAITING", "UNDECODABLE", "P50", "P99", "SUMS")
	for _, s := range r.Stages {
		var waiting, p50, p99 any = "-", "-", "-"
		if n, waits := r.Waiting[s.Name]; waits {
			waiting = n
		}
		if s.Delays != nil {
			p50, p99 = duration(float64(s.Delays.P50)/1000), duration(float64(s.Delays.P99)/1000)
		}
		line(s.Name, s.Count, waiting, s.Undecodable, p50, p99, formatSums(s.Sums))
	}
	for _, phase := range slices.Sorted(maps.Keys(r.Waiting)) {
		if !slices.ContainsFunc(r.Stages, func(s Stage) bool { return s.Name == phase }) {
			line(phase, "-", r.Waiting[phase], "-", "-", "-", "-")
		}
	}
	if len(r.Refunded) > 0 {
		line(refunded, "-", "-", "-", "-", "-", formatSums(r.Refunded))
	}

	line()
	line("SOURCE", "STATE")
	for _, s := range r.Sources {
		line(s.Name, s.state())
	}
	if a := r.Aggregate; a != nil {
		line()
		line(fmt.Sprintf("The aggregate is %d records and %s behind region %s.", a.LagRecords, duration(a.LagSeconds), a.Region))
	}

	findings := append(r.Findings(), r.UnjudgedOrders...)
	if slices.SortFunc(findings, worstFirst); len(findings) > 0 {
		line()
		w.findings(findings)
	}
	unlisted := r.Unjudged - int64(len(findings))
	for _, n := range r.Totals {
		unlisted += n
	}
	if line(); unlisted > 0 {
		line(fmt.Sprintf("%d are listed, and %d more are not: --limit pages through them, and --all prints every one.", len(findings), unlisted))
	}
	line(r.summary())
	return w.Flush()
}

func (s Source) state() string {
	switch {
	case s.Error != "":
		return s.Error
	case s.Off:
		return s.Warning
	case s.ReadThrough.IsZero():
		return "not read yet"
	}
	state := "read through " + s.ReadThrough.Format(time.RFC3339)
	if !s.BlindBefore.IsZero() {
		state += "; records before " + s.BlindBefore.Format(time.RFC3339) + " were deleted unread"
	}
	if s.Warning != "" {
		state += "; " + s.Warning
	}
	return state
}

func (r *Report) summary() string {
	var counts []string
	for _, kind := range kinds {
		if n := r.Totals[kind]; n > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", n, strings.ReplaceAll(kind, "_", " ")))
		}
	}
	var sentences []string
	if len(counts) > 0 {
		sentences = append(sentences, "Findings: "+strings.Join(counts, ", ")+".")
	}
	if r.Unjudged > 0 {
		sentences = append(sentences, fmt.Sprintf("Not judged, since their records may have been deleted or could not be decoded: %d.", r.Unjudged))
	}
	if r.ChargedTwice > 0 {
		sentences = append(sentences, fmt.Sprintf("Orders charged twice: %d.", r.ChargedTwice))
	}
	if len(r.AtRisk) > 0 {
		sentences = append(sentences, "At risk: "+formatSums(r.AtRisk)+".")
	}
	if unread := r.Unread(); len(unread) > 0 {
		sentences = append(sentences, "The audit is incomplete: it has not read "+strings.Join(unread, ", ")+".")
	}
	summary := cmp.Or(strings.Join(sentences, " "), "No findings.")
	if r.Resolved > 0 {
		summary += fmt.Sprintf(" Resolved and on record: %d.", r.Resolved)
	}
	return summary
}

func formatSums(sums map[string]int64) string {
	if len(sums) == 0 {
		return "-"
	}
	var parts []string
	for _, currency := range slices.Sorted(maps.Keys(sums)) {
		parts = append(parts, money.Format(sums[currency], currency))
	}
	return strings.Join(parts, ", ")
}

func duration(seconds float64) time.Duration {
	d := time.Duration(seconds * float64(time.Second))
	if d >= time.Second {
		return d.Round(100 * time.Millisecond)
	}
	return d.Round(time.Millisecond)
}
