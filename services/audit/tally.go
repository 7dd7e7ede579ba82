package audit

import (
	"maps"
	"math"
	"slices"
)

// A checkpoint is how far each source was read, and the totals up to there.
type checkpoint struct {
	SavedAt      millis              `json:"saved_at"`
	Sources      map[string]progress `json:"sources"`
	Stages       tallies             `json:"stages"`
	Places       map[string]int64    `json:"places"`
	Findings     map[string]int64    `json:"findings"`
	Doubts       int64               `json:"doubts"` // that are not confirmed yet
	Uncopied     int64               `json:"uncopied"`
	PrunedBefore millis              `json:"pruned_before"`
}

func newCheckpoint() *checkpoint {
	return &checkpoint{Sources: map[string]progress{}, Stages: tallies{}, Places: map[string]int64{}, Findings: map[string]int64{}}
}

// count adds a dossier's verdict to the totals, or with sign -1 takes it out.
func (c *checkpoint) count(d *dossier, sign int64) {
	if d.place != "" {
		c.Places[d.place] += sign
	}
	for _, f := range d.findings {
		c.Findings[f.Kind] += sign
	}
	for _, q := range d.doubts {
		if !q.confirmed {
			c.Doubts += sign
		}
	}
	c.Uncopied += sign * int64(d.uncopied)
}

// horizon is the time through which every regional source has been read.
func (c *checkpoint) horizon() millis {
	return min(c.Sources[ordersSource].Through, c.Sources[topicsSource].Through, c.Sources[providerSource].Through)
}

type tallies map[stage]*tally

func (t tallies) of(s stage) *tally {
	if t[s] == nil {
		t[s] = &tally{Sums: map[string]int64{}, Delays: histogram{}}
	}
	return t[s]
}

func (t tallies) merge(other tallies) {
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

// A tally is what passed one stage, in one bucket or in all.
type tally struct {
	Count       int64            `json:"count"`
	Undecodable int64            `json:"undecodable"`
	Sums        map[string]int64 `json:"sums"`
	Delays      histogram        `json:"delays"`
}

// addAmount stops at the largest sum rather than wrap: any producer can send any amount.
func (t *tally) addAmount(amount int64, currency string) {
	t.Sums[currency] += min(amount, math.MaxInt64-t.Sums[currency])
}

// A histogram counts delays in bins that are each 19% wider than the last.
type histogram map[int]int64

const binsPerDoubling = 4

func (h histogram) add(delay millis) {
	h[int(math.Ceil(binsPerDoubling*math.Log2(float64(max(delay, 1)))))]++
}

// percentiles gives the upper edges of the bins that hold them, or nil.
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
