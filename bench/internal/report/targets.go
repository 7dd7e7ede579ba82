package report

import (
	"fmt"
	"math"
	"path"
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
	// providerMS is the two provider calls, which no pipeline can shorten.
	providerMS = 2 * 50

	payonceRate    = "throughput/" + Payonce
	payonceLatency = "latency/" + Payonce
)

var (
	services = []string{"order", "payment", "retry"}
	// loadedTrials are those in which no service may pass the limit of memory.
	loadedTrials = []string{payonceRate, "trouble", payonceLatency, "stored/throughput", "stored/latency"}
)

type row struct{ measure, target, figures, result, verdict string }

// targets are the rows of the table, each judged by medians unless it says otherwise.
// A missing figure is NaN, and so is any ratio of it.
func (r Results) targets() []row {
	small, large := r.Median("memory/small", "peak_mb"), r.Median("memory/large", "peak_mb")
	stored := number(StoredMillions*1e6) + " stored"
	idle := func(prefix string) string {
		return "Kafka " + r.withRange("idle/services", prefix+ShareFigure+"kafka", "%") +
			", PostgreSQL " + r.withRange("idle/services", prefix+ShareFigure+"postgres", "%")
	}
	trouble := r.ratio("healthy paid orders when 10% retry and 1% hang, against clean", above(0.85), "trouble", payonceRate)
	trouble.figures += "; with the troubled, " + r.withRange("trouble", "all_rate", "/s")

	return []row{
		r.ratio("txkafka against the stock subscriber, 12 partitions, 50 ms handler", atLeast(50), "txkafka/txkafka", "txkafka/stock"),
		r.ratio("paid orders against the ceiling", atLeast(0.5), payonceRate, "throughput/ceiling"),
		r.ratio("paid orders against Watermill at 12 partitions", atLeast(25), payonceRate, "throughput/watermill-12"),
		r.ratio("paid orders against the best peer", above(1), payonceRate, throughputOf(Peers...)...),
		r.ratio("paid orders against the best peer on ordered partitions", atLeast(2), payonceRate, throughputOf(orderedPeers...)...),

		r.halved("accept-to-paid p50 beyond the provider's time, under a light load", "light", "", "p50_ms", " ms", providerMS),
		r.halved("accept-to-paid p99 beyond it, at half the top rate", "latency", "", "p99_ms", " ms", providerMS),
		r.halved("accept-to-paid p99 beyond it, at half the first release's top rate", "latency", AtFirstRate, "p99_ms", " ms", providerMS),
		r.halved("CPU of Kafka, PostgreSQL and the services", "light", AtCPURate, ShareFigure+"pipeline", "% of a core", 0),
		{
			"the three idle services", "under 2% of a core", idle("") + "; with no service, " + idle(PartsAlone),
			r.withRange("idle/services", ShareFigure+"services", "%"),
			r.verdict(r.Median("idle/services", ShareFigure+"services") < 2, "idle/services"),
		},
		{"an idle demo", "under 2% of a core", "", r.withRange("idle/demo", "percent", "%"), r.verdict(r.Median("idle/demo", "percent") < 2, "idle/demo")},

		trouble,
		r.nearClean("healthy orders' p99 when 10% retry and 1% hang", payonceLatency, "troubled_"),
		r.ratio("paid orders with "+stored+", against none", above(0.85), "stored/throughput", payonceRate),
		r.nearClean("p99 with "+stored+", against none", "stored/latency", ""),
		r.highestPeak(),

		{
			"lateness of a retry, p99, with 100,000 waiting", "at most 250 ms", "p50 " + r.withRange("lateness", "p50_ms", " ms"),
			r.withRange("lateness", "p99_ms", " ms"), r.verdict(r.Median("lateness", "p99_ms") <= 250, "lateness"),
		},
		{
			"peak memory draining 100,000, then 1,000,000", fmt.Sprintf("under %d MB, at most %g×", memoryLimitMB, flatWithin),
			r.withRange("memory/small", "peak_mb", " MB") + ", then " + r.withRange("memory/large", "peak_mb", " MB"), times(large / small),
			r.verdict(max(small, large) < memoryLimitMB && large/small <= flatWithin, "memory/small", "memory/large"),
		},
	}
}

func throughputOf(contenders ...string) (trials []string) {
	for _, contender := range contenders {
		trials = append(trials, "throughput/"+contender)
	}
	return trials
}

// A bound is what a ratio must reach.
type bound struct {
	text  string
	holds func(ratio float64) bool
}

func atLeast(least float64) bound {
	return bound{fmt.Sprintf("at least %g×", least), func(ratio float64) bool { return ratio >= least }}
}

func above(floor float64) bound {
	return bound{fmt.Sprintf("above %g×", floor), func(ratio float64) bool { return ratio > floor }}
}

// ratio compares the median rate of our trial with that of the fastest rival.
func (r Results) ratio(measure string, target bound, ours string, rivals ...string) row {
	rate := func(trial string) float64 { return r.Median(trial, "rate") }
	fastest := rivals[0]
	for _, rival := range rivals {
		// If a rival has no figure, the fastest is not known, and neither is the ratio.
		if rate(rival) > rate(fastest) || math.IsNaN(rate(rival)) {
			fastest = rival
		}
	}
	figures := r.withRange(ours, "rate", "/s") + " against " + r.withRange(fastest, "rate", "/s")
	if len(rivals) > 1 {
		figures += " of " + path.Base(fastest)
	}
	ratio := rate(ours) / rate(fastest)
	return row{measure, target.text, figures, times(ratio), r.verdict(target.holds(ratio), append(rivals, ours)...)}
}

// halved compares what a figure has beyond a fixed part, in today's release and in the first.
func (r Results) halved(measure, trial, window, figure, unit string, fixed float64) row {
	ours, first := trial+"/"+Payonce, trial+"/"+FirstRelease
	ratio := (r.Median(ours, window+figure) - fixed) / (r.Median(first, window+figure) - fixed)
	figures := fmt.Sprintf("at %s/s: %s against %s",
		number(r.Median(ours, window+"rate")), r.withRange(ours, window+figure, unit), r.withRange(first, window+figure, unit))
	if fixed > 0 {
		figures += fmt.Sprintf(", less %g%s each", fixed, unit)
	}
	return row{
		measure, "at most 0.5× the first release's", figures, times(ratio),
		r.verdictAtOneRate(ratio <= 0.5, r.Median(ours, window+"rate"), r.Median(first, window+"rate"), ours, first),
	}
}

// nearClean compares a window's p99 with that of the clean window at half the top rate.
func (r Results) nearClean(measure, trial, window string) row {
	ratio := r.Median(trial, window+"p99_ms") / r.Median(payonceLatency, "p99_ms")
	return row{
		measure, "at most 1.2×", r.withRange(trial, window+"p99_ms", " ms") + " against " + r.withRange(payonceLatency, "p99_ms", " ms"), times(ratio),
		r.verdictAtOneRate(ratio <= 1.2, r.Median(trial, window+"rate"), r.Median(payonceLatency, "rate"), trial, payonceLatency),
	}
}

// highestPeak takes the highest of any run and not a median, since one peak is enough to have a process killed.
func (r Results) highestPeak() row {
	highest, where := math.NaN(), ""
	for _, trial := range loadedTrials {
		for _, service := range services {
			if _, peak := r.Range(trial, PeakFigure+service); !math.IsNaN(peak) && (where == "" || peak > highest) {
				highest, where = peak, service+", in "+trial
			}
		}
	}
	return row{
		"highest memory of a service in any run: clean, in trouble or stored", fmt.Sprintf("under %d MB", memoryLimitMB),
		where, number(highest) + " MB", r.verdict(highest < memoryLimitMB, loadedTrials...),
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

// verdictAtOneRate judges two windows that compare only under the same load. Saved results
// can hold two that do not, when one was measured again after the top rate had changed.
func (r Results) verdictAtOneRate(reached bool, rate, otherRate float64, trials ...string) string {
	verdict := r.verdict(reached, trials...)
	if rate != otherRate && verdict != trialFailed {
		return notMeasured
	}
	return verdict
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
