package report

import (
	"fmt"
	"math"
	"slices"
)

// The verdicts of a target.
const (
	met         = "met"
	missed      = "missed"
	notMeasured = "not measured"
	reduced     = "reduced run"
	tooFewRuns  = "too few runs"
	trialFailed = "FAILED"
)

const (
	// leastRuns is the fewest runs whose median ignores one that was disturbed.
	leastRuns = 3

	memoryLimitMB = 256
	flatWithin    = 1.25
	// latencyLimitMS is two provider calls of 50 ms, and 150 ms for the pipeline.
	latencyLimitMS = 2*50 + 150
)

// Peers are the contenders that payonce is held against.
var Peers = []string{"watermill-12", "watermill-best", "spring-12", "spring-best", "dbos"}

type row struct{ measure, target, figures, result, verdict string }

// targets are the ten rows of the table, each judged by medians. A missing figure is NaN,
// and so is any ratio of it.
func (r Results) targets() []row {
	const payonce = "throughput/payonce"
	clean, troubled := r.Median("latency", "p99_ms"), r.Median("latency", "troubled_p99_ms")
	small, large := r.Median("memory/small", "peak_mb"), r.Median("memory/large", "peak_mb")

	return []row{
		r.ratio("txkafka against the stock subscriber, 12 partitions, 50 ms handler", 50, "txkafka/txkafka", "txkafka/stock"),
		r.ratio("paid orders against the faster of Watermill and Spring at 12 partitions", 15, payonce, throughputOf("watermill-12", "spring-12")...),
		r.ratio("paid orders against the best peer at its best setting", 2, payonce, throughputOf(Peers...)...),
		r.ratio("paid orders against the ceiling", 0.5, payonce, "throughput/ceiling"),
		{
			"accept-to-paid p99 at half the top rate", fmt.Sprintf("at most %d ms", latencyLimitMS),
			fmt.Sprintf("at %s/s; p50 %s", number(r.Median("latency", "rate")), r.withRange("latency", "p50_ms", " ms")),
			r.withRange("latency", "p99_ms", " ms"), r.verdict(clean <= latencyLimitMS, "latency"),
		},
		{
			"healthy orders' p99 when 10% retry and 1% hang", "at most 1.2×",
			r.withRange("latency", "troubled_p99_ms", " ms") + " against " + r.withRange("latency", "p99_ms", " ms"),
			times(troubled / clean), r.verdict(troubled/clean <= 1.2, "latency"),
		},
		{
			"lateness of a retry, p99, with 100,000 waiting", "at most 250 ms", "p50 " + r.withRange("lateness", "p50_ms", " ms"),
			r.withRange("lateness", "p99_ms", " ms"), r.verdict(r.Median("lateness", "p99_ms") <= 250, "lateness"),
		},
		{
			"peak memory draining 100,000, then 1,000,000", fmt.Sprintf("under %d MB, at most %g×", memoryLimitMB, flatWithin),
			r.withRange("memory/small", "peak_mb", " MB") + ", then " + r.withRange("memory/large", "peak_mb", " MB"), times(large / small),
			r.verdict(max(small, large) < memoryLimitMB && large/small <= flatWithin, "memory/small", "memory/large"),
		},
		r.ratio("paid orders with 1,000,000 stored, against none", 0.8, "stored", payonce),
		{"an idle demo", "under 2% of a core", "", r.withRange("idle", "percent", "%"), r.verdict(r.Median("idle", "percent") < 2, "idle")},
	}
}

func throughputOf(contenders ...string) (trials []string) {
	for _, contender := range contenders {
		trials = append(trials, "throughput/"+contender)
	}
	return trials
}

// ratio compares the median rate of our trial with that of the fastest rival.
func (r Results) ratio(measure string, least float64, ours string, rivals ...string) row {
	rate := func(trial string) float64 { return r.Median(trial, "rate") }
	fastest := rivals[0]
	for _, rival := range rivals {
		// If a rival has no figure, the fastest is not known, and neither is the ratio.
		if rate(rival) > rate(fastest) || math.IsNaN(rate(rival)) {
			fastest = rival
		}
	}
	ratio := rate(ours) / rate(fastest)
	return row{
		measure, fmt.Sprintf("at least %g×", least), r.withRange(ours, "rate", "/s") + " against " + r.withRange(fastest, "rate", "/s"),
		times(ratio), r.verdict(ratio >= least, append(rivals, ours)...),
	}
}

func (r Results) overload() row {
	median := func(figure string) float64 { return r.Median("overload", figure) }
	shown := func(figure, unit string) string { return r.withRange("overload", figure, unit) }
	// A wrong answer is a fault, not noise, so one run with any misses the target.
	_, mostWrong := r.Range("overload", "wrong")
	return row{
		"overload", fmt.Sprintf("429 or 503 with Retry-After, under %d MB, recovers", memoryLimitMB),
		fmt.Sprintf("%s/s offered: %s accepted, %s refused, %s answered otherwise; peak %s",
			number(median("offered")), shown("accepted", ""), shown("refused", ""), shown("wrong", ""), shown("peak_mb", " MB")),
		"recovered in " + shown("recovery_s", " s"),
		r.verdict(median("refused") > 0 && mostWrong == 0 && median("peak_mb") < memoryLimitMB, "overload"),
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
	case some(func(m Measurement) bool { return m.Runs < leastRuns }):
		return tooFewRuns
	case !reached:
		return missed
	case some(func(m Measurement) bool { return m.Reduced }):
		return reduced
	}
	return met
}
