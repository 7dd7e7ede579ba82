package deadletter

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"example.com/payonce/internal/millis"
)

// ages are the summary's age groups, youngest first. The last has no upper bound.
var ages = [...]struct {
	name  string
	under time.Duration
}{{"under_1h", time.Hour}, {"under_1d", 24 * time.Hour}, {"under_7d", 7 * 24 * time.Hour}, {"older", math.MaxInt64}}

// backlogSummary is the answer of GET /v1/dead-letters/summary.
type backlogSummary struct {
	counts
	OldestAt millis.Time `json:"oldest_at,omitzero"`
	Groups   []group     `json:"groups"`
}

type group struct {
	Cause   string `json:"cause"`
	Age     string `json:"age"`
	InDoubt bool   `json:"in_doubt"`
	counts
}

// summarize counts the letters that match, in all and by group. Groups are sorted by cause, then youngest first, then
// with those in doubt first.
func (s *Service) summarize(ctx context.Context, state string, f filter) (backlogSummary, error) {
	type groupKey struct {
		cause   string
		age     int
		inDoubt int
	}
	sum := backlogSummary{counts: counts{Totals: []total{}}, Groups: []group{}}
	groups := map[groupKey]group{}

	var times []millis.Time
	for _, age := range ages {
		times = append(times, s.now().Add(-age.under))
	}
	rows, err := findSubtotals(s.db.WithContext(ctx), state, f, times)
	if err != nil {
		return sum, err
	}
	for _, row := range rows {
		key := groupKey{cause: row.Cause, age: row.Age}
		if row.InDoubt {
			key.inDoubt = 1
		}
		g := group{Cause: row.Cause, Age: ages[row.Age].name, InDoubt: row.InDoubt, counts: groups[key].counts}
		g.add(row)
		groups[key] = g
		sum.add(row)
		sum.OldestAt = millis.Earliest(sum.OldestAt, row.OldestAt)
	}
	for _, key := range slices.SortedFunc(maps.Keys(groups), func(a, b groupKey) int {
		return cmp.Or(cmp.Compare(a.cause, b.cause), a.age-b.age, b.inDoubt-a.inDoubt)
	}) {
		sum.Groups = append(sum.Groups, groups[key])
	}
	return sum, nil
}
