package audit

import (
	"context"
	"fmt"

	"example.com/payonce/internal/database"
)

// A summary is the report's part about findings. It takes a pass over all of them, so it is kept until one changes.
type summary struct {
	version      int64
	counts       map[string]int64     // by kind, with the unjudged orders
	worst        map[string][]Finding // likewise
	atRisk       map[string]int64
	chargedTwice int64
	resolved     int64
}

func (s store) summarize(ctx context.Context, version int64) (*summary, error) {
	db := s.db.WithContext(ctx)
	sum := &summary{version: version, counts: map[string]int64{}, worst: map[string][]Finding{}, atRisk: map[string]int64{}}
	var kind, currency string
	var count, amount int64
	err := database.Each(db.Raw(`SELECT kind, currency, count(*), CAST(sum(share) AS bigint) FROM audit_findings GROUP BY kind, currency`), func() {
		if sum.counts[kind] += count; amount > 0 {
			sum.atRisk[currency] += amount
		}
	}, &kind, &currency, &count, &amount)
	if err == nil {
		err = db.Raw(`SELECT
			(SELECT count(DISTINCT order_id) FROM audit_findings WHERE kind = ? AND stage IN (?, ?)),
			(SELECT count(*) FROM audit_resolved WHERE NOT reopened) + (SELECT count(*) FROM audit_resolved AS f WHERE reopened AND `+notOpen+`)`,
			duplicated, charged.String(), referenced.String()).Row().Scan(&sum.chargedTwice, &sum.resolved)
	}
	if err != nil {
		return nil, fmt.Errorf("count the audit's findings: %w", err)
	}
	for kind := range sum.counts {
		if sum.worst[kind], err = findPage(db, Filter{Kind: kind, State: stateOpen}, nil, maxListed); err != nil {
			return nil, err
		}
	}
	return sum, nil
}

// ofKind gives the worst findings of a kind, and the number of all.
func (sum *summary) ofKind(kind string) ([]Finding, int64) {
	list := sum.worst[kind]
	// The writer may have committed between the count and the list, so trust the list where it is complete.
	if len(list) < maxListed {
		return append([]Finding{}, list...), int64(len(list))
	}
	return list, max(sum.counts[kind], maxListed)
}
