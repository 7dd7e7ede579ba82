package report

import (
	"encoding/xml"
	"math"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func figure(name string, runs ...float64) Measurement {
	return Measurement{Runs: leastRuns, Figures: map[string][]float64{name: runs}}
}

// onTarget has every figure just on the right side of its target.
func onTarget() Results {
	results := Results{}
	for name, figures := range map[string]map[string]float64{
		"txkafka/txkafka": {"rate": 10_000}, "txkafka/stock": {"rate": 200},
		"throughput/ceiling": {"rate": 3000}, "throughput/first-release": {"rate": 2000},
		"throughput/watermill-12": {"rate": 60}, "throughput/spring-12": {"rate": 90},
		"throughput/watermill-best": {"rate": 700}, "throughput/spring-best": {"rate": 600}, "throughput/parallel": {"rate": 750},
		"throughput/share": {"rate": 1499}, "throughput/river": {"rate": 1400}, "throughput/dbos": {"rate": 400},

		"light/payonce":         {"rate": 50, "p50_ms": 120, "cpu_rate_rate": 250, "cpu_rate_percent/pipeline": 40},
		"light/first-release":   {"rate": 50, "p50_ms": 140, "cpu_rate_rate": 250, "cpu_rate_percent/pipeline": 80},
		"latency/first-release": {"rate": 750, "p99_ms": 300, "first_rate_rate": 1000, "first_rate_p99_ms": 400},
		"latency/payonce": {
			"rate": 750, "p99_ms": 200, "first_rate_rate": 1000, "first_rate_p99_ms": 250, "troubled_rate": 750, "troubled_p99_ms": 240,
		},
		"idle/services": {"percent/services": 1.9, "percent/kafka": 30}, "idle/demo": {"percent": 1.9},

		"trouble": {"rate": 1276}, "stored/throughput": {"rate": 1276}, "stored/latency": {"rate": 750, "p99_ms": 240},
		"lateness": {"p99_ms": 250}, "memory/small": {"peak_mb": 204}, "memory/large": {"peak_mb": 255},
	} {
		m := Measurement{Runs: leastRuns}
		for figure, value := range figures {
			m.Add(figure, value)
		}
		results[name] = m
	}
	results[payonceRate] = figure("rate", 9000, 1500, 10)
	for _, trial := range loadedTrials {
		for _, service := range services {
			results[trial].Figures[PeakFigure+service] = []float64{255}
		}
	}
	return results
}

// unmet gives the verdict of each target that is not met, by its measure.
func unmet(results Results) map[string]string {
	verdicts := map[string]string{}
	for _, row := range results.targets() {
		if row.verdict != met {
			verdicts[row.measure] = row.verdict
		}
	}
	return verdicts
}

func TestMedianAndPercentile(t *testing.T) {
	t.Parallel()
	assert.Equal(t, 2.0, Median([]float64{9, 1, 2}))
	assert.Equal(t, 2.5, Median([]float64{3, 9, 1, 2}))
	assert.True(t, math.IsNaN(Median(nil)))

	var values []float64
	for v := 200.0; v > 0; v-- {
		values = append(values, v)
	}
	assert.Equal(t, 198.0, Percentile(values, 99))
	assert.Equal(t, 100.0, Percentile(values, 50))
	assert.Equal(t, 7.0, Percentile([]float64{7}, 99))
}

func TestOneFigureMissesOnlyItsTarget(t *testing.T) {
	t.Parallel()
	require.Empty(t, unmet(onTarget()))
	tried := map[string]bool{}
	for _, c := range []struct {
		trial, figure string
		runs          []float64
		misses        string
	}{
		{"txkafka/stock", "rate", []float64{201}, "txkafka against"},
		{"throughput/ceiling", "rate", []float64{3001}, "the ceiling"},
		{"throughput/watermill-12", "rate", []float64{61}, "Watermill at 12"},
		{"throughput/river", "rate", []float64{1500}, "the best peer$"},
		{"throughput/parallel", "rate", []float64{751}, "ordered partitions"},
		{"light/payonce", "p50_ms", []float64{121}, "light load"},
		{"latency/payonce", "p99_ms", []float64{201}, "half the top rate"},
		{"latency/first-release", "first_rate_p99_ms", []float64{399}, "half the first release's"},
		{"light/payonce", "cpu_rate_percent/pipeline", []float64{41}, "CPU of"},
		{"idle/services", "percent/services", []float64{2}, "idle services"},
		{"idle/demo", "percent", []float64{2}, "idle demo"},
		{"trouble", "rate", []float64{1275}, "healthy paid orders"},
		{"latency/payonce", "troubled_p99_ms", []float64{241}, "healthy orders' p99"},
		{"stored/throughput", "rate", []float64{1275}, "paid orders with 5,000,000"},
		{"stored/latency", "p99_ms", []float64{241}, "p99 with 5,000,000"},
		{"trouble", "peak_mb/retry", []float64{90, 256, 90}, "highest memory"},
		{"lateness", "p99_ms", []float64{251}, "lateness"},
		{"memory/small", "peak_mb", []float64{200}, "draining"},
		{"memory/small", "peak_mb", []float64{256}, "draining"},
	} {
		results := onTarget()
		results[c.trial].Figures[c.figure] = c.runs
		verdicts := unmet(results)
		assert.Len(t, verdicts, 1, "after changing %s of %s", c.figure, c.trial)
		for measure, verdict := range verdicts {
			assert.Regexp(t, c.misses, measure)
			assert.Equal(t, missed, verdict, measure)
			tried[measure] = true
		}
	}
	assert.Len(t, tried, len(onTarget().targets()), "every target can be missed")
}

func TestATargetIsNotMetByAnIncompleteTrial(t *testing.T) {
	t.Parallel()
	rate := map[string][]float64{"rate": {400}}
	for verdict, becomes := range map[string]Measurement{
		notMeasured: {},
		trialFailed: {Failure: "charged twice"},
		tooFewRuns:  {Runs: leastRuns - 1, Figures: rate},
		reduced:     {Runs: leastRuns, Figures: rate, Reduced: true},
	} {
		results := onTarget()
		results["throughput/dbos"] = becomes
		assert.Equal(t, map[string]string{"paid orders against the best peer": verdict}, unmet(results))
	}
}

func TestLatenciesUnderDifferentLoadsAreNotCompared(t *testing.T) {
	t.Parallel()
	results := onTarget()
	results["stored/latency"].Figures["rate"] = []float64{700}
	results["latency/first-release"].Figures["rate"] = []float64{800}
	assert.Equal(t, map[string]string{
		"p99 with 5,000,000 stored, against none":            notMeasured,
		"accept-to-paid p99 beyond it, at half the top rate": notMeasured,
	}, unmet(results))
}

func TestOverloadNeedsRefusalsAndNoOtherAnswer(t *testing.T) {
	t.Parallel()
	verdict := func(refused, wrong, peak float64) string {
		figures := map[string][]float64{"refused": {refused}, "wrong": {wrong}, "peak_mb": {peak}}
		return Results{"overload": {Runs: leastRuns, Figures: figures}}.overload().verdict
	}
	assert.Equal(t, []string{met, missed, missed, missed},
		[]string{verdict(1, 0, 255), verdict(0, 0, 255), verdict(1, 1, 255), verdict(1, 0, 256)})
}

func TestOneRunWithAWrongAnswerMissesTheOverloadTarget(t *testing.T) {
	t.Parallel()
	figures := map[string][]float64{"refused": {1, 1, 1}, "wrong": {0, 1, 0}, "peak_mb": {9, 9, 9}}
	assert.Equal(t, missed, Results{"overload": {Runs: 3, Figures: figures}}.overload().verdict)
}

func TestTheNewerMeasurementSurvivesAMerge(t *testing.T) {
	t.Parallel()
	early, late := Measurement{At: time.Unix(1, 0).UTC()}, Measurement{At: time.Unix(2, 0).UTC()}
	path := filepath.Join(t.TempDir(), "results.json")
	require.NoError(t, Results{"a": early, "b": late}.Save(path))
	results, err := Load(path)
	require.NoError(t, err)

	results.Merge(Results{"a": late, "b": early, "c": early})
	assert.Equal(t, Results{"a": late, "b": late, "c": early}, results)
}

func TestTableAndChartShowMediansAndRatios(t *testing.T) {
	t.Parallel()
	results := onTarget()
	assert.Regexp(t, `1,500/s \(10–9,000\) against 60/s +\| 25.00× +\| met`, results.Markdown())
	assert.NotContains(t, Results{}.Markdown(), "NaN")

	var svg struct {
		Text []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal([]byte(results.Chart()), &svg))
	assert.Subset(t, svg.Text, []string{"1,500", "3,000", "750", "River ", "Kafka share group ", "Parallel Consumer ", "First release "})
	assert.Contains(t, results.Chart(), "(10–9,000)")
}
