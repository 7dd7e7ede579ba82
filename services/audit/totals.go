package audit

import (
	"maps"
	"math"
	"slices"
	"time"

	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/money"
)

// truncate rounds a time down to a multiple of width, such as the start of its bucket.
func truncate(t millis.Time, width time.Duration) millis.Time {
	return t - t%millis.Time(width.Milliseconds())
}

type totalsByStage map[stage]*stageTotals

func (t totalsByStage) of(s stage) *stageTotals {
	if t[s] == nil {
		t[s] = &stageTotals{Sums: map[string]int64{}, Delays: histogram{}}
	}
	return t[s]
}

func (t totalsByStage) merge(other totalsByStage) {
	for s, from := range other {
		to := t.of(s)
		to.Count += from.Count
		to.Undecodable += from.Undecodable
		for currency, sum := range from.Sums {
			to.addAmount(sum, currency)
		}
		for bin, n := range from.Delays {
			to.Delays[bin] += n
		}
	}
}

// stageTotals is what passed one stage, in one bucket or in all.
type stageTotals struct {
	Count       int64            `json:"count"`
	Undecodable int64            `json:"undecodable"`
	Sums        map[string]int64 `json:"sums"`
	Delays      histogram        `json:"delays"`
}

// add counts an event, or with sign -1 takes it out.
func (t *stageTotals) add(e event, sign int64) {
	t.Count += sign
	if e.stage == charged {
		e.amount = e.taken()
	}
	if _, err := money.Currency(e.currency); err != nil || e.amount <= 0 {
		return
	}
	if sign > 0 {
		t.addAmount(e.amount, e.currency)
	} else if t.Sums[e.currency] -= e.amount; t.Sums[e.currency] <= 0 {
		delete(t.Sums, e.currency)
	}
}

// addAmount stops at the largest sum rather than wrap: any producer can send any amount.
func (t *stageTotals) addAmount(amount int64, currency string) {
	t.Sums[currency] += min(amount, math.MaxInt64-t.Sums[currency])
}

// A histogram counts delays in bins that are each 19% wider than the last.
type histogram map[int]int64

const binsPerDoubling = 4

func (h histogram) add(delay time.Duration) {
	h[int(math.Ceil(binsPerDoubling*math.Log2(float64(max(delay.Milliseconds(), 1)))))]++
}

// percentiles rounds each up to the upper edge of its bin. It is nil without any delay.
func (h histogram) percentiles() *Delays {
	var total, seen int64
	for _, n := range h {
		total += n
	}
	if total == 0 {
		return nil
	}
	var d Delays
	for _, bin := range slices.Sorted(maps.Keys(h)) {
		edge := int64(math.Exp2(float64(bin) / binsPerDoubling))
		for percent, value := range map[int64]*int64{50: &d.P50, 95: &d.P95, 99: &d.P99} {
			if seen*100 < total*percent {
				*value = edge
			}
		}
		seen += h[bin]
	}
	return &d
}
