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

// WriteTable writes the report for a terminal.
func (r *Report) WriteTable(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	line := func(cells ...any) {
		cleaned := make([]string, len(cells))
		for i, cell := range cells {
			cleaned[i] = text.Clean(fmt.Sprint(cell), 1000)
		}
		fmt.Fprintln(w, strings.Join(cleaned, "\t"))
	}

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

	if findings := append(r.Findings(), r.UnjudgedOrders...); len(findings) > 0 {
		line()
		line("FINDING", "ORDER", "STAGE", "REFERENCE", "DETAIL")
		for _, f := range findings {
			line(f.Kind, f.OrderID, f.Stage, cmp.Or(f.Reference, "-"), f.Detail)
		}
	}
	line()
	line(r.summary())
	return w.Flush()
}

func (s Source) state() string {
	switch {
	case s.Error != "":
		return s.Error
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
	var total int64
	for _, kind := range kinds {
		if n := r.Totals[kind]; n > 0 {
			counts, total = append(counts, fmt.Sprintf("%d %s", n, strings.ReplaceAll(kind, "_", " "))), total+n
		}
	}
	var sentences []string
	if total > 0 {
		sentences = append(sentences, "Findings: "+strings.Join(counts, ", ")+".")
	}
	if r.Unjudged > 0 {
		sentences = append(sentences, fmt.Sprintf("Not judged, since their records may have been deleted or could not be decoded: %d.", r.Unjudged))
	}
	if listed := len(r.Findings()) + len(r.UnjudgedOrders); int64(listed) < total+r.Unjudged {
		sentences = append(sentences, fmt.Sprintf("%d are listed: --all prints every one.", listed))
	}
	if unread := r.Unread(); len(unread) > 0 {
		sentences = append(sentences, "The audit is incomplete: it has not read "+strings.Join(unread, ", ")+".")
	}
	return cmp.Or(strings.Join(sentences, " "), "No findings.")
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
