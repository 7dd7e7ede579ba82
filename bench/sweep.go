package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
)

func (b *bench) bestFile() string { return filepath.Join(b.root, "bench", "best.json") }

func (b *bench) loadBest() error {
	data, err := os.ReadFile(b.bestFile())
	if err == nil {
		err = json.Unmarshal(data, &b.best)
	}
	if err != nil {
		return fmt.Errorf("read the peers' best settings: %w", err)
	}
	return nil
}

// sweep records each tunable contender's best setting. The winner's figure does not stand as the
// contender's throughput: as the best of several, it is likely to have been lucky.
func (b *bench) sweep(ctx context.Context) error {
	for _, name := range b.chosen() {
		c := contenders[name]
		if c.candidates == nil {
			continue
		}
		trial := func(setting int) string { return fmt.Sprintf("sweep/%s/%d", name, setting) }
		winner, found := climb(c.candidates, func(setting int) float64 {
			b.inRounds(ctx, func(ctx context.Context) { c.measure(b, ctx, trial(setting), setting) })
			return b.results.Median(trial(setting), "rate")
		})
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if !found {
			continue
		}
		log.Printf("%s is best at %d, with %.0f a second", name, winner, b.results.Median(trial(winner), "rate"))
		b.best[name] = winner
		data, err := json.MarshalIndent(b.best, "", "  ")
		if err != nil {
			return err
		}
		if err := os.WriteFile(b.bestFile(), append(data, '\n'), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// climb tries the candidates, each twice the last, and goes on beyond either
// end while that end wins. So the winner lies between two settings that lost.
// A failed try has the rate NaN, and never wins.
func climb(candidates []int, rate func(setting int) float64) (winner int, found bool) {
	const lowest, highest = 12, 8192
	var tried []int
	var top float64
	try := func(setting int) {
		if setting > highest || slices.Contains(tried, setting) {
			return
		}
		tried = append(tried, setting)
		if r := rate(setting); r > top {
			winner, top = setting, r
		}
	}
	for _, setting := range candidates {
		try(setting)
	}
	for before := 0; winner != before; {
		before = winner
		try(2 * before)
		if before/2 >= lowest {
			try(before / 2)
		}
	}
	return winner, top > 0
}
