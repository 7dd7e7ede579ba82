package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
)

// The verdicts of a target.
const (
	met         = "met"
	missed      = "missed"
	notMeasured = "not measured"
	reduced     = "reduced run"
	trialFailed = "FAILED"
)

const (
	memoryLimitMB = 256
	flatWithin    = 1.25
	// latencyLimitMS is two provider calls of 50 ms, and 150 ms for the pipeline.
	latencyLimitMS = 2*50 + 150
)

// Peers are the contenders that payonce is held against.
var Peers = []string{"watermill-12", "watermill-best", "spring-12", "spring-best", "dbos"}

type row struct{ measure, target, figures, result, verdict string }

// targets are the ten rows of the table. NaN, for a missing figure, passes through every sum.
func (r Results) targets() []row {
	rate := func(contender string) float64 { return r.Median("throughput/"+contender, "rate") }
	trials := func(contenders ...string) []string {
		names := []string{"throughput/payonce"}
		for _, c := range contenders {
			names = append(names, "throughput/"+c)
		}
		return names
	}
	ratio := func(measure string, least, ours, theirs float64, trials ...string) row {
		return row{
			measure, fmt.Sprintf("at least %g×", least), number(ours) + "/s against " + number(theirs) + "/s",
			times(ours / theirs), r.verdict(ours/theirs >= least, trials...),
		}
	}

	ours, bestPeer := rate("payonce"), 0.0
	for _, peer := range Peers {
		bestPeer = max(bestPeer, rate(peer))
	}
	clean, noisy := r.Median("latency", "p99_ms"), r.Median("latency", "troubled_p99_ms")
	late := r.Median("lateness", "p99_ms")
	small, large := r.Median("memory/small", "peak_mb"), r.Median("memory/large", "peak_mb")
	idle := r.Median("idle", "percent")

	return []row{
		ratio("txkafka against the stock subscriber, 12 partitions, 50 ms handler", 50,
			r.Median("txkafka/txkafka", "rate"), r.Median("txkafka/stock", "rate"), "txkafka/txkafka", "txkafka/stock"),
		ratio("paid orders against the faster of Watermill and Spring at 12 partitions", 15,
			ours, max(rate("watermill-12"), rate("spring-12")), trials("watermill-12", "spring-12")...),
		ratio("paid orders against the best peer at its best setting", 2, ours, bestPeer, trials(Peers...)...),
		ratio("paid orders against the ceiling", 0.5, ours, rate("ceiling"), trials("ceiling")...),
		{
			"accept-to-paid p99 at half the top rate", fmt.Sprintf("at most %d ms", latencyLimitMS),
			fmt.Sprintf("at %s/s; p50 %s ms", number(r.Median("latency", "rate")), number(r.Median("latency", "p50_ms"))),
			number(clean) + " ms", r.verdict(clean <= latencyLimitMS, "latency"),
		},
		{
			"healthy orders' p99 when 10% retry and 1% hang", "at most 1.2×",
			number(noisy) + " ms against " + number(clean) + " ms", times(noisy / clean), r.verdict(noisy/clean <= 1.2, "latency"),
		},
		{
			"lateness of a retry, p99, with 100,000 waiting", "at most 250 ms",
			"p50 " + number(r.Median("lateness", "p50_ms")) + " ms", number(late) + " ms", r.verdict(late <= 250, "lateness"),
		},
		{
			"peak memory draining 100,000, then 1,000,000", fmt.Sprintf("under %d MB, at most %g×", memoryLimitMB, flatWithin),
			number(small) + " MB, then " + number(large) + " MB", times(large / small),
			r.verdict(max(small, large) < memoryLimitMB && large/small <= flatWithin, "memory/small", "memory/large"),
		},
		ratio("paid orders with 1,000,000 stored, against none", 0.8, r.Median("stored", "rate"), ours, "stored", "throughput/payonce"),
		{"an idle demo", "under 2% of a core", "", number(idle) + "%", r.verdict(idle < 2, "idle")},
	}
}

func (r Results) overload() row {
	figure := func(name string) float64 { return r.Median("overload", name) }
	return row{
		"overload", fmt.Sprintf("429 or 503 with Retry-After, under %d MB, recovers", memoryLimitMB),
		fmt.Sprintf("%s/s offered: %s accepted, %s refused, %s answered otherwise; peak %s MB",
			number(figure("offered")), number(figure("accepted")), number(figure("refused")), number(figure("wrong")), number(figure("peak_mb"))),
		"recovered in " + number(figure("recovery_s")) + " s",
		r.verdict(figure("refused") > 0 && figure("wrong") == 0 && figure("peak_mb") < memoryLimitMB, "overload"),
	}
}

// verdict judges a target that rests on the named trials.
func (r Results) verdict(reached bool, trials ...string) string {
	some := func(is func(Measurement) bool) bool {
		return slices.ContainsFunc(trials, func(name string) bool { return is(r[name]) })
	}
	switch {
	case some(func(m Measurement) bool { return m.Failure != "" }):
		return trialFailed
	case some(func(m Measurement) bool { return len(m.Figures) == 0 }):
		return notMeasured
	case !reached:
		return missed
	case some(func(m Measurement) bool { return m.Reduced }):
		return reduced
	}
	return met
}

func times(ratio float64) string {
	if math.IsNaN(ratio) {
		return "–"
	}
	return strconv.FormatFloat(ratio, 'f', 2, 64) + "×"
}

// number writes a figure with commas, and with a decimal only where that matters.
func number(value float64) string {
	if math.IsNaN(value) {
		return "–"
	}
	if value < 10 && value != math.Trunc(value) {
		return strconv.FormatFloat(value, 'f', 1, 64)
	}
	digits := strconv.FormatFloat(value, 'f', 0, 64)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}
