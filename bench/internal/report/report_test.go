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
	return Results{
		"txkafka/txkafka": figure("rate", 10_000), "txkafka/stock": figure("rate", 200),
		"throughput/payonce": figure("rate", 9000, 1500, 10), "throughput/ceiling": figure("rate", 3000),
		"throughput/watermill-12": figure("rate", 100), "throughput/spring-12": figure("rate", 90),
		"throughput/watermill-best": figure("rate", 700), "throughput/spring-best": figure("rate", 600),
		"throughput/dbos": figure("rate", 750),
		"latency":         {Runs: leastRuns, Figures: map[string][]float64{"p99_ms": {250}, "troubled_p99_ms": {300}}},
		"lateness":        figure("p99_ms", 250),
		"memory/small":    figure("peak_mb", 204), "memory/large": figure("peak_mb", 255),
		"stored": figure("rate", 1200), "idle": figure("percent", 1.9),
	}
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

func TestOneFigureChangesOnlyItsVerdict(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		trial   string
		becomes Measurement
		row     int
		verdict string
	}{
		{"txkafka/stock", figure("rate", 201), 0, missed},
		{"throughput/spring-12", figure("rate", 101), 1, missed},
		{"throughput/spring-best", figure("rate", 751), 2, missed},
		{"throughput/dbos", Measurement{}, 2, notMeasured},
		{"throughput/dbos", Measurement{Failure: "charged twice"}, 2, trialFailed},
		{"throughput/dbos", Measurement{Runs: 2, Figures: map[string][]float64{"rate": {700, 700}}}, 2, tooFewRuns},
		{"throughput/ceiling", figure("rate", 3001), 3, missed},
		{"latency", Measurement{Runs: leastRuns, Figures: map[string][]float64{"p99_ms": {251}, "troubled_p99_ms": {251}}}, 4, missed},
		{"latency", Measurement{Runs: leastRuns, Figures: map[string][]float64{"p99_ms": {200}, "troubled_p99_ms": {241}}}, 5, missed},
		{"lateness", figure("p99_ms", 251), 6, missed},
		{"lateness", Measurement{Runs: leastRuns, Figures: map[string][]float64{"p99_ms": {5}}, Reduced: true}, 6, reduced},
		{"memory/small", figure("peak_mb", 200), 7, missed},
		{"memory/small", figure("peak_mb", 256), 7, missed},
		{"stored", figure("rate", 1199), 8, missed},
		{"idle", figure("percent", 2), 9, missed},
	} {
		results := onTarget()
		results[c.trial] = c.becomes
		rows := results.targets()
		require.Len(t, rows, 10)
		for i, row := range rows {
			want := met
			if i == c.row {
				want = c.verdict
			}
			assert.Equal(t, want, row.verdict, "%s, after changing %s", row.measure, c.trial)
		}
	}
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
	assert.Regexp(t, `1,500/s \(10–9,000\) against 100/s +\| 15.00× +\| met`, results.Markdown())
	assert.NotContains(t, Results{}.Markdown(), "NaN")

	var svg struct {
		Text []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal([]byte(results.Chart()), &svg))
	assert.Subset(t, svg.Text, []string{"1,500", "3,000", "750"})
	assert.Contains(t, results.Chart(), "(10–9,000)")
}
