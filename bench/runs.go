package main

import (
	"context"
	"fmt"
	"log"
	"runtime"
	"slices"
	"strings"
	"time"

	"example.com/payonce/bench/internal/report"
	"example.com/payonce/bench/internal/rig"
)

// inRounds takes each measure once, and then each again, --runs times. A machine's speed drifts.
// If one contender's runs came back to back, a slow minute would spoil them all and move its median.
func (b *bench) inRounds(ctx context.Context, measures ...func(context.Context)) {
	for range b.Runs {
		for _, take := range measures {
			take(ctx)
		}
	}
}

// record takes one run of a trial and saves it. The first run replaces what an earlier invocation
// measured. A trial that has failed is not run again, and does not stop the other trials.
func (b *bench) record(ctx context.Context, name string, take func(*report.Measurement) error) {
	if ctx.Err() != nil || slices.Contains(b.failed, name) {
		return
	}
	b.runs[name]++
	log.Printf("%s, run %d of %d", name, b.runs[name], b.Runs)
	run := report.Measurement{
		Runs: 1, At: time.Now().UTC(), Commit: b.commit, Window: b.Window.String(), Env: b.Rig.Env,
		Machine: fmt.Sprintf("%d cores, %s/%s, %s", runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version()),
	}
	switch err := take(&run); {
	case ctx.Err() != nil:
		return
	case err != nil:
		run.Failure, b.failed = err.Error(), append(b.failed, name)
		log.Printf("  FAILED: %v", err)
	default:
		log.Printf("  passed in %s", time.Since(run.At).Round(time.Second))
	}

	if b.runs[name] == 1 {
		b.results[name] = run
	} else {
		earlier := b.results[name]
		earlier.AddRun(run)
		b.results[name] = earlier
	}
	if err := b.save(); err != nil {
		log.Printf("  not saved: %v", err)
	}
}

// trial is record for a run that needs a rig.Trial.
func (b *bench) trial(ctx context.Context, name string, plan rig.Plan, take func(*rig.Trial, *report.Measurement) error) {
	b.record(ctx, name, func(m *report.Measurement) error {
		plan.Name = b.logName(name)
		return b.rig.Try(ctx, plan, func(t *rig.Trial) error { return take(t, m) })
	})
}

// logName begins the names of the log files of the run that is under way.
func (b *bench) logName(trial string) string {
	return fmt.Sprintf("%s-run%d", strings.ReplaceAll(trial, "/", "-"), b.runs[trial])
}
