package main

import (
	"context"
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"example.com/payonce/bench/internal/report"
)

// scriptedBench has three runs of each trial, and keeps the order in which they were taken.
type scriptedBench struct {
	*bench
	taken []string
}

func newScriptedBench(t *testing.T, saved report.Results) *scriptedBench {
	return &scriptedBench{bench: &bench{options: options{Runs: 3, Out: t.TempDir()}, results: saved, runs: map[string]int{}}}
}

// contender's runs find these rates. A rate of 0 fails its run.
func (b *scriptedBench) contender(name string, rates ...float64) func(context.Context) {
	return func(ctx context.Context) {
		b.record(ctx, "throughput/"+name, func(m *report.Measurement) error {
			rate := rates[0]
			rates, b.taken = rates[1:], append(b.taken, name)
			if rate == 0 {
				return errors.New("charged twice")
			}
			m.Add("rate", rate)
			return nil
		})
	}
}

func TestContendersAlternateAndAreComparedByTheirMedians(t *testing.T) {
	t.Parallel()
	b := newScriptedBench(t, report.Results{"throughput/payonce": {Runs: 3, Figures: map[string][]float64{"rate": {9000, 9000, 9000}}}})
	b.inRounds(t.Context(), b.contender("payonce", 2100, 1500, 1400), b.contender("ceiling", 3000, 6000, 5000))

	assert.Equal(t, []string{"payonce", "ceiling", "payonce", "ceiling", "payonce", "ceiling"}, b.taken)
	assert.Equal(t, []float64{2100, 1500, 1400}, b.results["throughput/payonce"].Figures["rate"], "the saved runs are replaced")
	// The first run alone would meet this target.
	assert.Regexp(t, `1,500/s \(1,400–2,100\) against 5,000/s \(3,000–6,000\) +\| 0.30× +\| missed`, b.results.Markdown())
}

func TestOneFailedRunFailsItsTrialAndNoOther(t *testing.T) {
	t.Parallel()
	b := newScriptedBench(t, report.Results{})
	b.inRounds(t.Context(), b.contender("payonce", 1500, 0, 1500), b.contender("ceiling", 3000, 3000, 3000))

	assert.Equal(t, []string{"throughput/payonce"}, b.failed)
	assert.True(t, math.IsNaN(b.results.Median("throughput/payonce", "rate")))
	assert.Equal(t, 3, b.results["throughput/ceiling"].Runs)
}
