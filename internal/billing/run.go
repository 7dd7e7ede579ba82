package billing

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"example.com/payonce/internal/text"
)

// Run checks the file, bills its rows and writes their results. It returns nil only if every
// row is paid, or a dry run finds nothing wrong. Its errors have an ExitCode unless that is 1.
func Run(ctx context.Context, cfg Config, out io.Writer) error {
	invalid := func(err error) error { return exitError{fmt.Errorf("nothing was sent: %w", err), exitInvalid} }
	if err := cfg.validate(); err != nil {
		return invalid(err)
	}
	api, err := newAPI(cfg)
	if err != nil {
		return invalid(err)
	}
	defer api.close()
	rows, err := readFile(cfg, out)
	if err != nil {
		return invalid(err)
	}
	results, err := resultsPath(cfg)
	if err != nil {
		return invalid(err)
	}
	printTotal(out, "in the file", rows)

	meter := newMeter(out)
	due, err := plan(ctx, cfg, api, rows, meter)
	meter.clear()
	if err != nil {
		return fmt.Errorf("nothing was sent: %w", interrupted(ctx, err))
	}
	printAttention(out, rows)
	if cfg.DryRun {
		return dryRun(out, rows, due, results)
	}

	// Written now, the results show that they can be, and after a kill -9 no earlier run's can pass for this one's.
	if err := writeResults(results, rows, true); err != nil {
		return invalid(err)
	}
	printTotal(out, "to send", due)
	stopped := interrupted(ctx, newSender(cfg, api, rows, due, meter).run(ctx))
	meter.clear()

	fmt.Fprintln(out)
	printAttention(out, due)
	printStatuses(out, rows)
	printTotal(out, "to try again", where(rows, func(r result) bool { return r.tryAgain }))
	if err := writeResults(results, rows, false); err != nil {
		return errors.Join(stopped, err)
	}
	fmt.Fprintln(out, "results are in", text.Clean(results, 1000))
	if stopped != nil {
		return fmt.Errorf("the run is not complete, and it is safe to run it again: %w", stopped)
	}
	if err := needAttention(rows); err != nil {
		return err
	}
	if unpaid := where(rows, func(r result) bool { return r.status != paid }); len(unpaid) > 0 {
		return exitError{fmt.Errorf("rows that are not paid: %d of %d", len(unpaid), len(rows)), exitUnpaid}
	}
	return nil
}

// plan asks the API about every row before any is sent, and returns those that are due.
func plan(ctx context.Context, cfg Config, api *api, rows []*row, meter *meter) ([]*row, error) {
	// The first call is not repeated, so that a wrong address is reported at once.
	if _, err := api.history(ctx, rows[0].Reference); err != nil {
		return nil, err
	}
	api.patience = cfg.StallTimeout

	done := 0
	for some := range slices.Chunk(rows, 1000) {
		err := forEach(ctx, some, func(ctx context.Context, r *row) error {
			history, err := api.history(ctx, r.Reference)
			r.known, r.result = len(history), decide(r.charge, history, cfg.MaxTries)
			return err
		})
		if err != nil {
			return nil, err
		}
		done += len(some)
		meter.show(done, len(rows), "looked up")
	}
	return where(rows, func(r result) bool { return r.tryAgain }), nil
}

func dryRun(out io.Writer, rows, due []*row, results string) error {
	printStatuses(out, rows)
	printTotal(out, "would send", due)
	if results != "" {
		if err := writeResults(results, rows, false); err != nil {
			return err
		}
	}
	return needAttention(rows)
}

func needAttention(rows []*row) error {
	if n := len(where(rows, result.needsAttention)); n > 0 {
		return exitError{fmt.Errorf("rows that cannot be billed as they stand: %d, named above", n), exitAttention}
	}
	return nil
}

func interrupted(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return errors.New("interrupted")
	}
	return err
}

func where(rows []*row, wanted func(result) bool) (found []*row) {
	for _, r := range rows {
		if wanted(r.result) {
			found = append(found, r)
		}
	}
	return found
}
