package load

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"example.com/payonce/internal/text"
)

const (
	plainLineEvery   = 5 * time.Second
	offendersPrinted = 20
)

func (r *run) progress(trouble error) string {
	count := r.tally.count
	outcomes := fmt.Sprintf("finished %d", count[finished])
	if r.cfg.endless() {
		outcomes = fmt.Sprintf("paid %d  failed %d", count[paid], count[failed])
	}
	line := fmt.Sprintf("%6s  accepted %d  %s  dead letters %d  pending %d",
		time.Since(r.start).Round(time.Second), r.tally.accepted, outcomes, count[deadLettered], count[pending])
	if r.tally.resends > 0 {
		line += fmt.Sprintf("  resends %d", r.tally.resends)
	}
	if trouble != nil {
		line += "  cannot " + text.Clean(trouble.Error(), 300)
	}
	return line
}

// ticker shows progress: one live line on a terminal, and elsewhere a plain
// line now and then.
type ticker struct {
	out   io.Writer
	shown time.Time
	live  bool // the cursor is on our line
}

func (t *ticker) show(line string) {
	if f, ok := t.out.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		// A line that wraps cannot be overwritten.
		if width, _, err := term.GetSize(int(f.Fd())); err == nil && width > 1 {
			line = fmt.Sprintf("%.*s", width-1, line)
		}
		fmt.Fprintf(t.out, "\r%s\x1b[K", line)
		t.live = true
	} else if time.Since(t.shown) >= plainLineEvery {
		fmt.Fprintln(t.out, line)
		t.shown = time.Now()
	}
}

func (t *ticker) end() {
	if t.live {
		fmt.Fprintln(t.out)
	}
}

func (rep *Report) writeJSON(out io.Writer) error {
	enc := json.NewEncoder(out)
	enc.SetIndent("", "  ")
	return enc.Encode(rep)
}

func (rep *Report) writeText(out io.Writer) error {
	var b strings.Builder
	width := len("payment method")
	for _, f := range rep.Fates {
		width = max(width, len(f.PaymentMethod))
	}
	const row = "%-*s %8v %8v %7v %12v %11v\n"
	fmt.Fprintf(&b, "\n"+row, width, "payment method", "orders", "paid", "failed", "dead letter", "unfinished")
	for _, f := range rep.Fates {
		fmt.Fprintf(&b, row, width, f.PaymentMethod, f.Accepted, f.Paid, f.Failed, f.DeadLettered, f.Unfinished)
	}
	fmt.Fprintf(&b, row+"\n", width, "total", rep.Accepted, rep.Paid, rep.Failed, rep.DeadLettered, rep.Unfinished)

	if rep.Paid > 0 {
		fmt.Fprintf(&b, "throughput      %.0f paid orders a second over %.1f s; %d in the best second\n", rep.PaidPerSecond, rep.Seconds, rep.BestSecond)
		fmt.Fprintf(&b, "accept          %s\naccept-to-paid  %s\n", rep.Accept.text(), rep.AcceptToPaid.text())
	}
	if rep.Resends > 0 {
		fmt.Fprintf(&b, "resends         %d, each under its first key\n", rep.Resends)
	}
	switch {
	case rep.Passed:
		fmt.Fprintf(&b, "check           passed: %d orders against %d charges; none lost, none charged twice, every amount right\n", rep.Accepted, rep.Charges)
	case rep.Violations == 0:
		b.WriteString("check           not completed\n")
	default:
		fmt.Fprintf(&b, "check           FAILED for %d of %d orders\n", rep.Violations, rep.Accepted)
		for _, o := range rep.Offenders[:min(len(rep.Offenders), offendersPrinted)] {
			fmt.Fprintf(&b, "  %s  %s\n", o.OrderID, o.Problem)
		}
		if rep.Violations > offendersPrinted {
			fmt.Fprintf(&b, "  and %d more\n", rep.Violations-offendersPrinted)
		}
	}
	_, err := io.WriteString(out, b.String())
	return err
}

func (p Percentiles) text() string {
	return fmt.Sprintf("p50 %.0f ms  p90 %.0f ms  p99 %.0f ms  max %.0f ms", p.P50, p.P90, p.P99, p.Max)
}
