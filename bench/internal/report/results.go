// Package report keeps the benchmark's raw figures and turns them into a table
// and a chart. A target is met only when every figure that it needs is there.
package report

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"slices"
	"time"
)

// Results holds the latest measurement under each name, such as "throughput/payonce".
type Results map[string]Measurement

// Measurement is what the runs of one trial found.
type Measurement struct {
	// Figures holds a value for each run, by what was measured.
	Figures map[string][]float64 `json:"figures,omitempty"`
	Runs    int                  `json:"runs"`
	Note    string               `json:"note,omitempty"`
	// Reduced is set when the trial was smaller than its target asks.
	Reduced bool   `json:"reduced,omitempty"`
	Failure string `json:"failure,omitempty"`

	At      time.Time `json:"at"`
	Commit  string    `json:"commit"`
	Machine string    `json:"machine"`
	Window  string    `json:"window"`
	Env     []string  `json:"env,omitempty"`
}

// Add records one run's value of a figure.
func (m *Measurement) Add(figure string, value float64) {
	if m.Figures == nil {
		m.Figures = map[string][]float64{}
	}
	m.Figures[figure] = append(m.Figures[figure], math.Round(value*1000)/1000)
}

// AddRun takes in the figures of a later run of the same trial. If any run fails, the measurement does.
func (m *Measurement) AddRun(run Measurement) {
	for figure, values := range run.Figures {
		for _, value := range values {
			m.Add(figure, value)
		}
	}
	m.Runs += run.Runs
	m.Reduced = m.Reduced || run.Reduced
	m.Failure = cmp.Or(m.Failure, run.Failure)
}

// Range returns the lowest and the highest run's value of a figure, or NaN where Median does.
func (r Results) Range(name, figure string) (lowest, highest float64) {
	if math.IsNaN(r.Median(name, figure)) {
		return math.NaN(), math.NaN()
	}
	values := r[name].Figures[figure]
	return slices.Min(values), slices.Max(values)
}

// Median is NaN for a figure that was not measured, or whose trial failed.
func (r Results) Median(name, figure string) float64 {
	if r[name].Failure != "" {
		return math.NaN()
	}
	return Median(r[name].Figures[figure])
}

// Median is NaN for no values.
func Median(values []float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Percentile is the least value that so many percent of the values, of which there must be one, do not exceed.
func Percentile(values []float64, percent int) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return sorted[max(0, (len(sorted)*percent+99)/100-1)]
}

// Merge takes each measurement of other that is newer than ours.
func (r Results) Merge(other Results) {
	for name, m := range other {
		if ours, ok := r[name]; !ok || m.At.After(ours.At) {
			r[name] = m
		}
	}
}

// Load reads a file that Save wrote. A file that does not exist holds nothing.
func Load(path string) (Results, error) {
	results := Results{}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return results, nil
	}
	if err != nil {
		return nil, err
	}
	var read Results
	if err := json.Unmarshal(data, &read); err != nil {
		return nil, fmt.Errorf("%s does not hold the benchmark's results: %w", path, err)
	}
	results.Merge(read)
	return results, nil
}

// Save writes the results as JSON.
func (r Results) Save(path string) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(data, '\n'), 0o644)
}
