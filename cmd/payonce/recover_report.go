package main

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"example.com/payonce/internal/recovery"
	"example.com/payonce/internal/text"
)

const progressEvery = 2 * time.Second

// recoveryReport prints a line for each change to standard output, and all else to standard error.
type recoveryReport struct {
	changes, notes io.Writer
	json, dryRun   bool
	shownAt        time.Time // of the last progress line
}

func newRecoveryReport(asJSON, dryRun bool) *recoveryReport {
	return &recoveryReport{changes: os.Stdout, notes: os.Stderr, json: asJSON, dryRun: dryRun, shownAt: time.Now()}
}

func (r *recoveryReport) Say(sentence string) { fmt.Fprintln(r.notes, text.Clean(sentence, 2000)) }

func (r *recoveryReport) Progress(step string, done int) {
	if time.Since(r.shownAt) >= progressEvery {
		r.shownAt = time.Now()
		fmt.Fprintf(r.notes, "%10d %s\n", done, step)
	}
}

func (r *recoveryReport) Change(c recovery.Change) {
	if r.json {
		_ = printJSONLine(c) // a closed pipe must not end a recovery
		return
	}
	fmt.Fprintf(r.changes, "%-16s  %-36s  %s\n", c.Kind, text.Clean(c.OrderID, 2000), text.Clean(c.Detail, 2000))
}

func (r *recoveryReport) finish(summary recovery.Summary) {
	for _, kind := range slices.Sorted(maps.Keys(summary.Changes)) {
		fmt.Fprintf(r.notes, "%10d %s\n", summary.Changes[kind], kind)
	}
	switch {
	case r.dryRun && summary.Differs():
		r.Say("This was a dry run: nothing was changed.")
	case summary.Differs():
		r.Say("The stores have been mended, and the alarm has ended. Running services go on by themselves, unless charging is paused.")
	case len(summary.Changes) == 0:
		r.Say("The databases, the topics and the provider agree: nothing was changed.")
	}
}
