package report

import (
	"cmp"
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

const (
	chartWidth = 880
	barsLeft   = 350
	barsWidth  = 370
	barsTop    = 72
	rowHeight  = 32
)

var chartLabels = map[string]string{
	"watermill-12": "Watermill", "watermill-best": "Watermill",
	"spring-12": "Spring Kafka", "spring-best": "Spring Kafka",
	"parallel": "Parallel Consumer", "share": "Kafka share group", FirstRelease: "First release",
	"river": "River", "dbos": "DBOS", "ceiling": "Provider calls alone",
}

// Chart draws the contenders' throughput as SVG, fastest first. A bar is the median of the
// runs, and the line across its end is their range.
func (r Results) Chart() string {
	rate := func(contender string) float64 { return r.Median("throughput/"+contender, "rate") }
	shown := slices.DeleteFunc(slices.Clone(Contenders), func(c string) bool { return math.IsNaN(rate(c)) })
	slices.SortFunc(shown, func(a, b string) int { return cmp.Compare(rate(b), rate(a)) })
	var longest float64
	for _, contender := range shown {
		_, highest := r.Range("throughput/"+contender, "rate")
		longest = max(longest, highest)
	}
	length := func(rate float64) float64 { return max(1, barsWidth*rate/longest) }

	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" role="img" font-family="system-ui, sans-serif" font-size="14" fill="#1f2328">
<title>Paid orders a second</title>
<rect width="100%%" height="100%%" rx="8" fill="#fff"/>
<text x="20" y="32" font-size="18" font-weight="600">Paid orders a second</text>
<text x="20" y="53" fill="#59636e">From HTTP to paid, with two provider calls of 50 ms. Medians of the runs, with their range; longer is better.</text>
`, chartWidth, barsTop+rowHeight*len(shown)+12)
	for i, contender := range shown {
		name, y := "throughput/"+contender, barsTop+i*rowHeight
		lowest, highest := r.Range(name, "rate")
		paint := cmp.Or(map[string]string{
			Payonce:      `fill="#0969da"`,
			FirstRelease: `fill="#9cc4f0"`,
			"ceiling":    `fill="none" stroke="#8c959f" stroke-dasharray="4 3"`,
		}[contender], `fill="#8c959f"`)
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s <tspan fill="#59636e" font-size="12">%s</tspan></text>`+"\n",
			barsLeft-10, y+17, cmp.Or(chartLabels[contender], contender), html.EscapeString(r[name].Note))
		fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.1f" height="24" rx="2" %s/>`+"\n", barsLeft, y, length(rate(contender)), paint)
		fmt.Fprintf(&svg, `<path d="M%.1f %dv10m0-5H%.1fm0-5v10" fill="none" stroke="#1f2328"/>`+"\n",
			barsLeft+length(lowest), y+7, barsLeft+length(highest))
		fmt.Fprintf(&svg, `<text x="%.1f" y="%d" font-weight="600">%s<tspan fill="#59636e" font-size="12" font-weight="400">%s</tspan></text>`+"\n",
			barsLeft+length(highest)+8, y+17, number(rate(contender)), r.rangeOf(name, "rate", number))
	}
	return svg.String() + "</svg>\n"
}
