package faults

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"example.com/payonce/e2e/faults/check"
)

const violationsShown = 20

// report is the outcome of a run, and the content of report.json.
type report struct {
	Seed      uint64    `json:"seed"`
	Rate      int       `json:"orders_per_second"`
	RealParts bool      `json:"real_parts"`
	Brokers   int       `json:"brokers"`
	Instances int       `json:"instances"`
	Began     time.Time `json:"began"`
	Ended     time.Time `json:"ended"`

	check.Verdict
	SkippedMarkers int                `json:"skipped_markers"`
	AuditAgrees    bool               `json:"audit_agrees"`
	Webhooks       int                `json:"webhook_requests"`
	ShopFailing    float64            `json:"shop_failing_seconds"`
	Charges        int                `json:"charges"`
	Operations     map[string]int     `json:"operations"`
	Resends        int64              `json:"resends"`
	Letters        map[string]int     `json:"dead_letters"`
	Troubles       []string           `json:"troubles"`
	Recoveries     []recovery         `json:"recoveries"`
	CPU            map[string]float64 `json:"cpu_seconds"`
	Incidents      []incident         `json:"faults"`
	Calm           []check.Span       `json:"calm"`
	Timeline       []sample           `json:"timeline"`
}

func (r *report) fill(p *pipeline, evidence check.Evidence, verdict check.Verdict) {
	r.Verdict, r.Timeline = verdict, samples(evidence, r.Began, r.Ended)
	r.AuditAgrees = p.audit != nil && len(p.disagreements) == 0
	r.Charges, r.Resends = len(evidence.Charges), p.book.resends.Load()
	p.book.mu.Lock()
	r.Operations = maps.Clone(p.book.happened)
	p.book.mu.Unlock()
	if shop := evidence.Shop; shop != nil {
		r.Webhooks = len(shop.Webhooks)
		for _, span := range shop.Failing {
			r.ShopFailing += span.To.Sub(span.From).Seconds()
		}
	}
	r.Letters, r.CPU = map[string]int{}, map[string]float64{}
	for _, letter := range evidence.Letters {
		r.Letters[letter.State]++
	}
	for name, process := range p.processes {
		service, _, _ := strings.Cut(name, "-")
		r.CPU[service] += time.Duration(process.cpu.Load()).Seconds()
	}
	p.troubleMu.Lock()
	defer p.troubleMu.Unlock()
	r.Troubles = slices.Clone(p.troubles)
}

// happened counts the faults of a kind that hit something, or all such for "".
func (r *report) happened(kind string) (n int) {
	for _, i := range r.Incidents {
		if !i.Missed && (kind == "" || i.Kind == kind) {
			n++
		}
	}
	return n
}

// refunds counts those that the order API accepted.
func (r *report) refunds() (n int) {
	for _, count := range r.Refunds {
		n += count
	}
	return n
}

func (r *report) summary() string {
	summary := fmt.Sprintf("%d orders, %d refunds and %d faults in %s: %d paid, %d failed, %d waiting as dead letters; %d refunds succeeded, %d failed; %d violations.",
		r.Accepted, r.refunds(), r.happened(""), r.Ended.Sub(r.Began).Round(time.Second), r.Paid, r.Failed, r.Waiting,
		r.Refunds["succeeded"], r.Refunds["failed"], len(r.Violations))
	if r.Forgotten+r.SecondOrders > 0 {
		summary += fmt.Sprintf(" Clients sent %d again that only lost commits held, and %d second orders for a key failed.", r.Forgotten, r.SecondOrders)
	}
	return summary
}

func (r *report) write(dir string) error {
	data, err := json.MarshalIndent(r, "", " ")
	return errors.Join(err,
		os.WriteFile(filepath.Join(dir, "report.json"), data, 0o644),
		os.WriteFile(filepath.Join(dir, "report.md"), []byte(r.markdown()), 0o644),
		os.WriteFile(filepath.Join(dir, "timeline.svg"), []byte(r.svg()), 0o644))
}

type page struct{ strings.Builder }

func (p *page) line(format string, args ...any) { fmt.Fprintf(p, format+"\n", args...) }

func (p *page) table(title string, columns ...string) {
	p.line("\n## %s\n\n| %s |\n|%s", title, strings.Join(columns, " | "), strings.Repeat("---|", len(columns)))
}

func (r *report) markdown() string {
	var md page
	outcome, parts := "passed", "the embedded broker and SQLite"
	if len(r.Violations)+len(r.Troubles) > 0 {
		outcome = "FAILED"
	}
	if r.RealParts {
		parts = fmt.Sprint(r.Brokers, " Kafka brokers and PostgreSQL")
	}
	md.line("# Fault run, seed %d: %s\n\n%s\n", r.Seed, outcome, r.summary())
	md.line("%d instances of each service on %s, at %d orders a second. The provider made %d charges, and clients sent %d requests again. "+
		"Of the dead letters %d were replayed, %d discarded and %d found settled.\n",
		r.Instances, parts, r.Rate, r.Charges, r.Resends, r.Letters["replayed"], r.Letters["discarded"], r.Letters["settled"])
	if r.RealParts {
		md.line("The brokers logged %d times that they skipped a transaction's markers.\n", r.SkippedMarkers)
	}
	md.line("![Faults, throughput and latency over time](timeline.svg)")

	md.table("Promises", "promise", "violation", "found")
	for i, kinds := range check.Promises {
		for _, kind := range kinds {
			md.line("| %d | %s | %d |", i+1, kind, len(r.Of(kind)))
		}
	}
	if r.Webhooks > 0 {
		for _, kind := range check.WebhookKinds {
			md.line("| webhooks | %s | %d |", kind, len(r.Of(kind)))
		}
		md.line("\nThe shop got %d requests. For %.0f s it was down, slow or answering 500.", r.Webhooks, r.ShopFailing)
	}
	md.line("\nPromise 5 rests on the %d healthy orders that were accepted at least %s after any fault. Each had %s.\n", r.Timed, catchUpTime, heldUpAfter)
	if r.AuditAgrees {
		md.line("The audit ran through the same faults, and agrees with the checker.\n")
	}
	for _, violation := range r.Violations[:min(len(r.Violations), violationsShown)] {
		md.line("- %s", violation)
	}
	for _, trouble := range r.Troubles {
		md.line("- %s", trouble)
	}

	md.table("Captured less refunded, in the provider's units", "currency", "order API", "topics", "provider")
	for _, currency := range slices.Sorted(maps.Keys(r.Balances)) {
		b := r.Balances[currency]
		md.line("| %s | %v | %v | %v |", currency, b.API, b.Topics, b.Provider)
	}
	md.table("Operations", "operation", "times")
	for _, op := range operations {
		md.line("| %s | %d |", op.name, r.Operations[op.name])
	}
	md.line("| %s | %d |", resolved, r.Operations[resolved])

	if len(r.Recoveries) > 0 {
		md.table("Recovery from one killed process", "service", "every partition flows again after", fmt.Sprint("within ", recoveryTarget))
		for _, recovery := range r.Recoveries {
			md.line("| %s | %.1f s | %s |", recovery.Service, recovery.Seconds, map[bool]string{true: "yes", false: "**no**"}[recovery.Seconds <= recoveryTarget.Seconds()])
		}
	}
	md.table("CPU", "service", "seconds")
	for _, service := range slices.Sorted(maps.Keys(r.CPU)) {
		md.line("| %s | %.1f |", service, r.CPU[service])
	}
	md.table("Faults", "at (s)", "UTC", "for (s)", "target", "fault", "note")
	for _, i := range r.Incidents {
		if i.Missed {
			i.Note = "hit nothing, and is not counted"
		}
		md.line("| %.1f | %s | %.1f | %s | %s | %s |", i.From.Sub(r.Began).Seconds(), i.From.UTC().Format(time.TimeOnly), i.To.Sub(i.From).Seconds(), i.Target, i.Kind, i.Note)
	}
	return md.String()
}
