package report

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

// CPUFigure begins the name of a figure that is a component's microseconds for a payment.
const CPUFigure = "cpu_us/"

// Contenders are those of the throughput measure, in the order of the table.
var Contenders = slices.Concat([]string{"payonce"}, Peers, []string{"ceiling"})

var components = []string{"kafka", "postgres", "order", "payment", "retry", "dbos", "provider", "load"}

// Markdown is every table, aligned so that it also reads in a terminal.
func (r Results) Markdown() string {
	var out strings.Builder
	targets := [][]string{{"measure", "target", "medians", "result", "verdict"}}
	for _, t := range append(r.targets(), r.overload()) {
		targets = append(targets, []string{t.measure, t.target, t.figures, t.result, t.verdict})
	}
	writeTable(&out, "Targets", targets)
	writeTable(&out, "Paid orders a second", r.rates())
	writeTable(&out, "CPU for one payment, in µs", r.costs())
	writeTable(&out, "More payment processes", r.scaling())

	failures := [][]string{{"trial", "failure"}}
	for _, name := range slices.Sorted(maps.Keys(r)) {
		if failure := r[name].Failure; failure != "" {
			failures = append(failures, []string{name, strings.Join(strings.Fields(failure), " ")})
		}
	}
	writeTable(&out, "Failed trials", failures)
	return out.String()
}

func (r Results) rates() [][]string {
	rows := [][]string{{"contender", "setting", "median", "runs", "payonce's ratio", "commit"}}
	for _, contender := range Contenders {
		name := "throughput/" + contender
		if rate := r.Median(name, "rate"); !math.IsNaN(rate) {
			ratio := times(r.Median("throughput/payonce", "rate") / rate)
			rows = append(rows, []string{contender, r[name].Note, number(rate), r.runs(name), ratio, r[name].Commit})
		}
	}
	return rows
}

func (r Results) costs() [][]string {
	rows := [][]string{slices.Concat([]string{"contender"}, components, []string{"total", "cores busy", "by others"})}
	for _, contender := range Contenders {
		name, cells, total := "throughput/"+contender, []string{contender}, 0.0
		for _, component := range components {
			cost := r.Median(name, CPUFigure+component)
			cells = append(cells, number(cost))
			if !math.IsNaN(cost) {
				total += cost
			}
		}
		if total > 0 {
			cores := func(figure string) string { return fmt.Sprintf("%.2f", r.Median(name, figure)) }
			rows = append(rows, append(cells, number(total), cores("cores"), cores("other_cores")))
		}
	}
	return rows
}

func (r Results) scaling() [][]string {
	rows := [][]string{{"processes", "setting", "paid a second", "runs", "against one"}}
	for _, processes := range []string{"1", "2", "4"} {
		name := "scale/" + processes
		if rate := r.Median(name, "rate"); !math.IsNaN(rate) {
			rows = append(rows, []string{processes, r[name].Note, number(rate), r.runs(name), times(rate / r.Median("scale/1", "rate"))})
		}
	}
	return rows
}

func (r Results) runs(name string) string {
	var runs []string
	for _, rate := range r[name].Figures["rate"] {
		runs = append(runs, number(rate))
	}
	return strings.Join(runs, " / ")
}

// writeTable leaves out a table that has only its heading.
func writeTable(out *strings.Builder, title string, rows [][]string) {
	if len(rows) < 2 {
		return
	}
	widths, rule := make([]int, len(rows[0])), make([]string, len(rows[0]))
	for column := range widths {
		for _, cells := range rows {
			widths[column] = max(widths[column], utf8.RuneCountInString(cells[column]))
		}
		rule[column] = strings.Repeat("-", widths[column])
	}
	fmt.Fprintf(out, "## %s\n\n", title)
	for _, cells := range slices.Insert(rows, 1, rule) {
		for column, cell := range cells {
			fmt.Fprintf(out, "| %-*s ", widths[column], cell)
		}
		out.WriteString("|\n")
	}
	out.WriteString("\n")
}
