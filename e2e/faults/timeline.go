package faults

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
	"time"

	"example.com/payonce/e2e/faults/check"
)

// sample is a second of a run, or a few in a long one. The latencies run from acceptance to a
// visible result, for the healthy orders accepted in it, and are 0 if there were none.
type sample struct {
	Second   float64 `json:"second"`
	Accepted float64 `json:"accepted_per_second"`
	Results  float64 `json:"results_per_second"`
	Median   float64 `json:"p50_seconds"`
	P99      float64 `json:"p99_seconds"`
}

func samples(e check.Evidence, began, ended time.Time) []sample {
	step := ended.Sub(began).Truncate(10*time.Minute)/600 + time.Second
	all := make([]sample, ended.Sub(began)/step+1)
	latencies := make([][]float64, len(all))
	index := func(at time.Time) int { return min(max(int(at.Sub(began)/step), 0), len(all)-1) }

	seen := make(map[string]time.Time, len(e.Records.Results))
	for _, result := range e.Records.Results {
		seen[result.OrderID] = result.SeenAt
		all[index(result.SeenAt)].Results += 1 / step.Seconds()
	}
	counted := make(map[string]bool, len(e.Accepted))
	for _, order := range e.Accepted {
		if counted[order.ID] {
			continue
		}
		counted[order.ID] = true
		i := index(order.At)
		all[i].Accepted += 1 / step.Seconds()
		if at, ok := seen[order.ID]; ok && order.Prompt() {
			latencies[i] = append(latencies[i], max(at.Sub(order.At).Seconds(), 0.001))
		}
	}
	for i, l := range latencies {
		all[i].Second = float64(i) * step.Seconds()
		if slices.Sort(l); len(l) > 0 {
			all[i].Median, all[i].P99 = l[len(l)/2], l[len(l)*99/100]
		}
	}
	return all
}

const (
	chartLeft, chartWidth = 150.0, 1000.0
	laneHeight            = 15.0
	panelHeight           = 160.0
	grey, blue, red       = "#8c959f", "#0969da", "#cf222e"
)

// chart draws panels one below the other, on one time axis.
type chart struct {
	page
	*report
	top float64
}

func (r *report) svg() string {
	c := chart{report: r, top: 24}
	c.text(chartLeft, c.top, "start", fmt.Sprintf(`<tspan font-size="14" font-weight="bold">Seed %d: %s</tspan>`, r.Seed, html.EscapeString(r.summary())))
	c.drawFaults()

	most := 1.0
	for _, s := range r.Timeline {
		most = max(most, s.Accepted, s.Results)
	}
	step := roundStep(most / 4)
	most = math.Ceil(most/step) * step
	c.panel("Orders a second:"+legend(grey, "accepted")+legend(blue, "results"), panelHeight)
	for level := 0.0; level <= most; level += step {
		c.level(level/most, fmt.Sprint(level))
	}
	c.curve(grey, func(s sample) float64 { return s.Accepted / most })
	c.curve(blue, func(s sample) float64 { return s.Results / most })
	c.top += panelHeight

	logarithmic := func(seconds float64) float64 {
		if seconds == 0 {
			return math.NaN()
		}
		return min(max((math.Log10(seconds)+2)/4.5, 0), 1)
	}
	c.panel("Healthy orders, from acceptance to result:"+legend(blue, "median")+legend(red, "99th percentile"), panelHeight)
	for _, level := range []time.Duration{10 * time.Millisecond, 100 * time.Millisecond, time.Second, 10 * time.Second, time.Minute} {
		c.level(logarithmic(level.Seconds()), fmt.Sprint(level.Seconds(), " s"))
	}
	c.curve(red, func(s sample) float64 { return logarithmic(s.P99) })
	c.curve(blue, func(s sample) float64 { return logarithmic(s.Median) })
	c.top += panelHeight

	for second := 0.0; second <= c.length(); second += roundStep(c.length() / 12) {
		c.text(c.x(second), c.top+16, "middle", fmt.Sprint(second, " s"))
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %.0f %.0f" font-family="sans-serif" font-size="11" fill="#1f2328">`+
		"\n"+`<rect width="100%%" height="100%%" fill="#fff"/>`+"\n%s</svg>\n", chartLeft+chartWidth+30, c.top+30, c.String())
}

func (c *chart) length() float64          { return c.Ended.Sub(c.Began).Seconds() }
func (c *chart) x(second float64) float64 { return chartLeft + chartWidth*second/c.length() }

func (c *chart) text(x, y float64, anchor, markup string) {
	c.line(`<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>`, x, y, anchor, markup)
}

func legend(colour, name string) string {
	return fmt.Sprintf(` <tspan fill="%s">■</tspan> %s`, colour, name)
}

func (c *chart) bar(from, to time.Time, y, height float64, colour, title string) {
	left, right := c.x(from.Sub(c.Began).Seconds()), c.x(to.Sub(c.Began).Seconds())
	c.line(`<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" fill="%s"><title>%s</title></rect>`,
		left, y, max(right-left, 1.5), height, colour, html.EscapeString(title))
}

func (c *chart) panel(title string, height float64) {
	c.top += 34
	c.text(chartLeft, c.top-7, "start", title)
	c.bar(c.Began, c.Ended, c.top, height, "#f6f8fa", "")
	for _, span := range c.Calm {
		c.bar(span.From, span.To, c.top, height, "#dafbe1", "calm")
	}
}

func (c *chart) drawFaults() {
	lane := func(i incident) string {
		if strings.HasPrefix(i.Target, "provider ") && i.Target != "provider network" {
			return "provider"
		}
		return i.Target
	}
	hits := slices.DeleteFunc(slices.Clone(c.Incidents), func(i incident) bool { return i.Missed })
	var lanes []string
	for _, i := range hits {
		lanes = append(lanes, lane(i))
	}
	slices.SortFunc(lanes, func(a, b string) int { return strings.Compare(strings.ToLower(a), strings.ToLower(b)) })
	lanes = slices.Compact(lanes)

	const amber = "#bf8700"
	height := laneHeight * float64(len(lanes))
	c.panel("Faults:"+legend(red, "killed")+legend(blue, "frozen")+legend(amber, "other")+legend("#aceebb", "calm, where promise 5 is judged"), height)
	for n, name := range lanes {
		c.text(chartLeft-8, c.top+laneHeight*float64(n)+11, "end", html.EscapeString(name))
	}
	for _, i := range hits {
		colour := amber
		if strings.Contains(i.Kind, killed) || i.Target == "PostgreSQL" || i.Target == "registry" {
			colour = red
		} else if i.Kind == "SIGSTOP" {
			colour = blue
		}
		c.bar(i.From, i.To, c.top+laneHeight*float64(slices.Index(lanes, lane(i)))+2, laneHeight-4, colour, i.Kind+" "+i.Note)
	}
	c.top += height
}

// level and curve take heights from 0 to 1. NaN leaves a gap in a curve.
func (c *chart) level(height float64, label string) {
	y := c.top + panelHeight*(1-height)
	c.line(`<path d="M%.0f %.1fh%.0f" stroke="#d0d7de" stroke-width="0.5"/>`, chartLeft, y, chartWidth)
	c.text(chartLeft-8, y+4, "end", label)
}

func (c *chart) curve(colour string, height func(sample) float64) {
	var path strings.Builder
	pen := "M"
	for _, s := range c.Timeline {
		if h := height(s); math.IsNaN(h) {
			pen = "M"
		} else {
			fmt.Fprintf(&path, "%s%.1f %.1f", pen, c.x(s.Second), c.top+panelHeight*(1-h))
			pen = "L"
		}
	}
	c.line(`<path d="%s" fill="none" stroke="%s" stroke-width="1.2"/>`, path.String(), colour)
}

// roundStep returns the first of 1, 2, 5, 10, 20 and so on that is at least n.
func roundStep(n float64) float64 {
	for power := 1.0; ; power *= 10 {
		for _, step := range []float64{power, 2 * power, 5 * power} {
			if step >= n {
				return step
			}
		}
	}
}
