package report

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

var components = []string{"kafka", "postgres", "order", "payment", "retry", "app", "provider", "load", "total"}

// Markdown is every table, aligned so that it also reads in a terminal.
func (r Results) Markdown() string {
	var out strings.Builder
	targets := [][]string{{"measure", "target", "medians (range)", "result", "verdict"}}
	for _, t := range append(r.targets(), r.overload()) {
		targets = append(targets, []string{t.measure, t.target, t.figures, t.result, t.verdict})
	}
	writeTable(&out, "Targets", targets)
	writeTable(&out, "Paid orders a second", r.rates())
	writeTable(&out, "CPU for one payment, in µs", r.costs())
	writeTable(&out, "CPU under a light load and none, in percent of a core", r.shares())
	writeTable(&out, "Time beyond the provider's, in ms: the mean of each stage, and percentiles of the whole", r.stages())
	writeTable(&out, "Peak resident memory, in MB", r.peaks())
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
	rows := [][]string{{"contender", "setting", "median (range)", "runs", "payonce's ratio", "commit"}}
	for _, contender := range Contenders {
		name := "throughput/" + contender
		if rate := r.Median(name, "rate"); !math.IsNaN(rate) {
			ratio := times(r.Median("throughput/payonce", "rate") / rate)
			rows = append(rows, []string{contender, r[name].Note, r.withRange(name, "rate", ""), strconv.Itoa(r[name].Runs), ratio, r[name].Commit})
		}
	}
	return rows
}

func (r Results) costs() [][]string {
	rows := [][]string{slices.Concat([]string{"contender"}, components, []string{"cores busy", "by others"})}
	for _, contender := range Contenders {
		name, cells := "throughput/"+contender, []string{contender}
		if math.IsNaN(r.Median(name, "cores")) {
			continue
		}
		for _, component := range components {
			cells = append(cells, r.withRange(name, CPUFigure+component, ""))
		}
		hundredths := func(value float64) string { return fmt.Sprintf("%.2f", value) }
		for _, figure := range []string{"cores", "other_cores"} {
			cells = append(cells, hundredths(r.Median(name, figure))+r.rangeOf(name, figure, hundredths))
		}
		rows = append(rows, cells)
	}
	return rows
}

func (r Results) shares() [][]string {
	columns := slices.Concat([]string{"kafka", "postgres"}, services, []string{"pipeline", "provider", "load"})
	rows := [][]string{slices.Concat([]string{"what runs", "orders a second"}, columns)}
	for _, window := range []struct {
		label, name, prefix string
		rate                int
	}{
		{Payonce, "light/" + Payonce, AtCPURate, CPURate},
		{FirstRelease, "light/" + FirstRelease, AtCPURate, CPURate},
		{Payonce, "light/" + Payonce, "", LightRate},
		{FirstRelease, "light/" + FirstRelease, "", LightRate},
		{Payonce, "idle/services", "", 0},
		{"no service", "idle/services", PartsAlone, 0},
	} {
		if math.IsNaN(r.Median(window.name, window.prefix+ShareFigure+"pipeline")) {
			continue
		}
		cells := []string{window.label, strconv.Itoa(window.rate)}
		for _, column := range columns {
			cells = append(cells, r.withRange(window.name, window.prefix+ShareFigure+column, ""))
		}
		rows = append(rows, cells)
	}
	return rows
}

func (r Results) stages() [][]string {
	rows := [][]string{slices.Concat([]string{"release", "orders a second"}, Stages, []string{"p50", "p99"})}
	for _, window := range [][2]string{{"light/", ""}, {"light/", AtCPURate}, {"latency/", ""}, {"latency/", AtFirstRate}} {
		for _, release := range []string{Payonce, FirstRelease} {
			name, prefix := window[0]+release, window[1]
			if math.IsNaN(r.Median(name, prefix+StageFigure+Stages[0])) {
				continue
			}
			cells := []string{release, number(r.Median(name, prefix+"rate"))}
			for _, stage := range Stages {
				cells = append(cells, r.withRange(name, prefix+StageFigure+stage, ""))
			}
			for _, percentile := range []string{"p50_ms", "p99_ms"} {
				cells = append(cells, number(r.Median(name, prefix+percentile)-providerMS))
			}
			rows = append(rows, cells)
		}
	}
	return rows
}

func (r Results) peaks() [][]string {
	rows := [][]string{append([]string{"trial"}, services...)}
	for _, name := range loadedTrials {
		if math.IsNaN(r.Median(name, PeakFigure+services[0])) {
			continue
		}
		cells := []string{name}
		for _, service := range services {
			cells = append(cells, r.withRange(name, PeakFigure+service, ""))
		}
		rows = append(rows, cells)
	}
	return rows
}

func (r Results) scaling() [][]string {
	rows := [][]string{{"processes", "setting", "paid a second (range)", "runs", "against one"}}
	for _, processes := range []string{"1", "2", "4"} {
		name := "scale/" + processes
		if rate := r.Median(name, "rate"); !math.IsNaN(rate) {
			rows = append(rows, []string{processes, r[name].Note, r.withRange(name, "rate", ""), strconv.Itoa(r[name].Runs), times(rate / r.Median("scale/1", "rate"))})
		}
	}
	return rows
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
