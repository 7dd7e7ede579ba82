package retry

import (
	"cmp"
	"context"
	"fmt"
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

type summary struct {
	tally
	OldestAt millis.Time `json:"oldest_at,omitzero"`
	Groups   []group     `json:"groups"`
}

type group struct {
	Cause   string `json:"cause"`
	Age     string `json:"age"`
	InDoubt bool   `json:"in_doubt"`
	tally
}

type tally struct {
	Count  int64   `json:"count"`
	Totals []total `json:"totals"` // by currency; a letter without a usable amount is in none
}

type total struct {
	Currency      string `json:"currency"`
	Count         int64  `json:"count"`
	Amount        int64  `json:"amount"`
	InDoubtAmount int64  `json:"in_doubt_amount"` // the part of Amount that may have moved
}

// slice is the letters that agree in everything that a summary tells apart.
type slice struct {
	Cause, Currency string
	InDoubt         bool
	Count, Amount   int64
	OldestAt        millis.Time
}

const sliceColumns = "cause, in_doubt, currency, count(*) AS count, CAST(sum(amount) AS bigint) AS amount, min(dead_at) AS oldest_at"

func (t *tally) add(s slice) {
	t.Count += s.Count
	if t.Totals == nil {
		t.Totals = []total{}
	}
	if s.Currency == "" {
		return
	}
	i, found := slices.BinarySearchFunc(t.Totals, s.Currency, func(t total, c string) int { return cmp.Compare(t.Currency, c) })
	if !found {
		t.Totals = slices.Insert(t.Totals, i, total{Currency: s.Currency})
	}
	t.Totals[i].Count += s.Count
	t.Totals[i].Amount += s.Amount
	if s.InDoubt {
		t.Totals[i].InDoubtAmount += s.Amount
	}
}

func (o *office) summarize(ctx context.Context, state string, f filter) (summary, error) {
	type groupKey struct {
		cause   string
		age     int
		inDoubt int
	}
	sum := summary{tally: tally{Totals: []total{}}, Groups: []group{}}
	groups := map[groupKey]group{}

	// A query for each age follows the order of dead_letters_summary. Grouping by a computed age would sort every row.
	at, newest := o.now(), millis.Time(math.MaxInt64)
	for i, age := range ages {
		oldest := at.Add(-age.under)
		var rows []slice
		err := letters(o.db.WithContext(ctx), state, f).Where("dead_at > ? AND dead_at <= ?", oldest, newest).
			Select(sliceColumns).Group("cause, in_doubt, currency").Scan(&rows).Error
		if err != nil {
			return sum, fmt.Errorf("summarize dead letters: %w", err)
		}
		newest = oldest
		for _, s := range rows {
			key := groupKey{cause: s.Cause, age: i}
			if s.InDoubt {
				key.inDoubt = 1
			}
			g := group{Cause: s.Cause, Age: age.name, InDoubt: s.InDoubt, tally: groups[key].tally}
			g.add(s)
			groups[key] = g
			sum.add(s)
			sum.OldestAt = min(cmp.Or(sum.OldestAt, s.OldestAt), s.OldestAt)
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(groups), func(a, b groupKey) int {
		return cmp.Or(cmp.Compare(a.cause, b.cause), a.age-b.age, b.inDoubt-a.inDoubt)
	}) {
		sum.Groups = append(sum.Groups, groups[key])
	}
	return sum, nil
}
