package faults

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"example.com/payonce/e2e/faults/check"
)

// fault is one entry of a plan.
type fault struct {
	*kind
	target     string
	at, length time.Duration
}

// pace spaces faults out. They come in storms, with time in between to show that the pipeline
// gets back to normal, and to judge whether payments hold each other up.
type pace struct {
	gap          time.Duration // between the starts of faults, on average
	storm, quiet time.Duration
	unit         time.Duration // of the faults' lengths
}

var (
	fullPace  = pace{gap: 3500 * time.Millisecond, storm: 60 * time.Second, quiet: 60 * time.Second, unit: time.Second}
	shortPace = pace{gap: 250 * time.Millisecond, storm: time.Hour, unit: 250 * time.Millisecond}
)

// plan deals faults from a shuffled deck of every kind, so that two minutes have about one of each. The
// same arguments give the same plan. Faults overlap freely unless they have the same target.
func plan(seed uint64, kinds []*kind, duration time.Duration, p pace) []fault {
	dice := rand.New(rand.NewPCG(seed, 0))
	between := func(least, most time.Duration) time.Duration {
		return (least + time.Duration(dice.Int64N(int64(most-least)+1))).Round(time.Millisecond)
	}
	var faults []fault
	var deck []*kind
	freeAt := map[string]time.Duration{}
	for at, cycle := time.Duration(0), p.storm+p.quiet; at < duration; at += between(0, 2*p.gap) {
		// A quiet spell is only worth its time if a storm follows it.
		if next := at - at%cycle + cycle; at%cycle > p.storm && next < duration {
			at = next
		}
		if len(deck) == 0 {
			deck = slices.Clone(kinds)
			dice.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		f := fault{kind: deck[0], target: pick(dice, deck[0].targets)}
		deck = deck[1:]
		f.at = max(at, freeAt[f.target])
		f.length = between(time.Duration(f.least)*p.unit, time.Duration(f.most)*p.unit)
		freeAt[f.target] = f.at + f.length
		faults = append(faults, f)
	}
	slices.SortStableFunc(faults, func(a, b fault) int { return cmp.Compare(a.at, b.at) })
	return faults
}

// calmSpans returns the parts of a run that have no fault, and had none in the catchUp time before them.
func calmSpans(run check.Span, incidents []incident, catchUp time.Duration) []check.Span {
	var calm []check.Span
	from := run.From
	for _, i := range slices.SortedFunc(slices.Values(incidents), func(a, b incident) int { return a.From.Compare(b.From) }) {
		if i.From.After(from) {
			calm = append(calm, check.Span{From: from, To: i.From})
		}
		if caughtUp := i.To.Add(catchUp); caughtUp.After(from) {
			from = caughtUp
		}
	}
	if run.To.After(from) {
		calm = append(calm, check.Span{From: from, To: run.To})
	}
	return calm
}
