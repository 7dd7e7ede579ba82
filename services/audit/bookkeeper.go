package audit

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/money"
)

const (
	// These bound a transaction, and with it the audit's memory.
	maxSightings = 10_000
	maxJudged    = 2000
	maxPruned    = 5000

	// quietSave is how stale the stored freshness gets while nothing happens.
	quietSave = 5 * second
)

// The bookkeeper is the only writer. It stores the sources' batches, the
// verdicts that follow and the sources' progress in one transaction. After any
// error it is thrown away with the sources, and all start from what is stored.
type bookkeeper struct {
	*Service
	session *database.Session
	state   *checkpoint

	pruneAt millis
	behind  bool // more orders are due for judging or pruning than one transaction took
}

// An entry is one transaction in the making.
type entry struct {
	rows     []row
	refiled  []string // orders whose findings changed
	findings []Finding
	buckets  map[millis]tallies
}

// keep stores batches until ctx ends or a one-off check is complete.
func (k *bookkeeper) keep(ctx context.Context, batches <-chan batch, sources int) error {
	for !k.checked() {
		gathered, err := k.gather(ctx, batches, sources)
		if err != nil {
			return err
		}
		if err := k.commit(ctx, gathered); err != nil {
			return err
		}
		for _, b := range gathered {
			if b.stored != nil {
				close(b.stored)
			}
		}
	}
	return nil
}

// gather waits until every source has ended its round, but not long for a slow one.
func (k *bookkeeper) gather(ctx context.Context, batches <-chan batch, sources int) (gathered []batch, err error) {
	var enough <-chan time.Time
	if k.behind {
		enough = time.After(10 * time.Millisecond)
	}
	for size := 0; sources > 0 && size < maxSightings; {
		select {
		case b := <-batches:
			gathered, size = append(gathered, b), size+len(b.sightings)+len(b.undecodable)
			if b.stored != nil {
				sources--
			}
			if enough == nil {
				enough = time.After(k.cfg.Interval * 3 / 4)
			}
		case <-enough:
			return gathered, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return gathered, nil
}

func (k *bookkeeper) commit(ctx context.Context, batches []batch) error {
	e := &entry{buckets: map[millis]tallies{}}
	sightings, changed := map[string][]*sighting{}, k.until != 0
	for _, b := range batches {
		for i := range b.sightings {
			s := &b.sightings[i]
			sightings[s.orderID] = append(sightings[s.orderID], s)
		}
		for _, m := range b.undecodable {
			k.tallyOf(e, m).Undecodable++
		}
		if b.progress != nil {
			changed = changed || b.progress.Error != k.state.Sources[b.source].Error
			k.state.Sources[b.source] = *b.progress
		}
	}

	j := k.judge()
	rows, err := k.rowsFor(ctx, sightings, j.horizon)
	if err != nil {
		return err
	}
	for _, r := range rows {
		k.update(e, j, r, sightings[r.id])
	}
	if err := k.addUp(ctx, e); err != nil {
		return err
	}
	pruning := k.until == 0 && j.now >= k.pruneAt
	if !changed && !pruning && len(e.rows)+len(e.buckets) == 0 && j.now-k.state.SavedAt < min(quietSave, 5*span(k.cfg.Interval)) {
		return nil
	}

	k.state.SavedAt = j.now
	err = k.session.Do(ctx, func(conn *gorm.DB) error {
		return conn.Transaction(func(tx *gorm.DB) error { return k.save(tx, e, pruning) })
	})
	if err != nil {
		return fmt.Errorf("write the audit's tables: %w", err)
	}
	return nil
}

func (k *bookkeeper) judge() *judge {
	j := &judge{
		now: now(), horizon: k.state.horizon(), until: k.until,
		grace: span(k.cfg.Grace), confirm: span(k.cfg.Grace / 2), sweepLag: k.cfg.sweepLag(),
		delays: k.delays, topics: k.state.Sources[topicsSource],
	}
	if k.cfg.mirrored() {
		j.aggregate = new(k.state.Sources[aggregateSource])
	}
	if k.until != 0 {
		j.confirm = min(j.confirm, 2*second)
		if j.aggregate != nil {
			j.horizon = min(j.horizon, j.aggregate.Through)
		}
	}
	return j
}

// rowsFor returns a row for each order that was sighted or is due for judging.
func (k *bookkeeper) rowsFor(ctx context.Context, sightings map[string][]*sighting, horizon millis) ([]row, error) {
	ids := slices.Sorted(maps.Keys(sightings))
	stored, err := k.store.rows(ctx, ids)
	if err != nil {
		return nil, err
	}
	rows := make([]row, len(ids))
	for _, r := range stored {
		i, _ := slices.BinarySearch(ids, r.id)
		rows[i] = r
	}
	for i, id := range ids {
		if rows[i].dossier == nil {
			rows[i].dossier = &dossier{id: id, prunedBefore: k.state.PrunedBefore}
		}
	}

	due, err := k.store.queued(ctx, judgeAt, horizon, maxJudged)
	k.behind = len(due) == maxJudged && (k.until == 0 || due[maxJudged-1].next.judge <= k.until)
	return append(rows, slices.DeleteFunc(due, func(r row) bool { return sightings[r.id] != nil })...), err
}

// update notes an order's sightings and judges it, and enters what that changed.
func (k *bookkeeper) update(e *entry, j *judge, r row, sightings []*sighting) {
	d, filed := r.dossier, r.findings
	k.state.count(d, -1)
	for _, s := range sightings {
		if m, isNew := d.note(*s); isNew {
			t := k.tallyOf(e, m)
			t.Count++
			if _, err := money.Currency(m.currency); err == nil && m.amount > 0 {
				t.addAmount(m.amount, m.currency)
			}
		}
	}
	// Only the order says when it was created, and its result may be read first.
	for i := range d.marks {
		if m := &d.marks[i]; !m.timed && m.stage != accepted && d.created != 0 {
			m.timed = true
			k.tallyOf(e, *m).Delays.add(m.at - d.created)
		}
	}
	next := j.rule(d)
	k.state.count(d, 1)

	if encoded := d.encode(); next != r.next || !bytes.Equal(encoded, r.encoded) {
		e.rows = append(e.rows, row{d, encoded, next})
	}
	if !slices.Equal(filed, d.findings) {
		e.refiled, e.findings = append(e.refiled, d.id), append(e.findings, d.findings...)
	}
}

func (k *bookkeeper) tallyOf(e *entry, m mark) *tally {
	start := m.at - m.at%span(k.cfg.Bucket)
	if e.buckets[start] == nil {
		e.buckets[start] = tallies{}
	}
	return e.buckets[start].of(m.stage)
}

// addUp adds the entry's buckets to the totals, and the stored buckets to the entry's.
func (k *bookkeeper) addUp(ctx context.Context, e *entry) error {
	var starts []int64
	for start, stages := range e.buckets {
		k.state.Stages.merge(stages)
		starts = append(starts, int64(start))
	}
	for chunk := range slices.Chunk(starts, rowsPerStatement) {
		stored, err := k.store.buckets(ctx, `WHERE start IN ?`, chunk)
		if err != nil {
			return err
		}
		for start, stages := range stored {
			e.buckets[start].merge(stages)
		}
	}
	return nil
}

func (k *bookkeeper) save(tx *gorm.DB, e *entry, pruning bool) error {
	if err := saveRows(tx, e.rows); err != nil {
		return err
	}
	if err := saveFindings(tx, e.refiled, e.findings); err != nil {
		return err
	}
	if err := saveBuckets(tx, e.buckets); err != nil {
		return err
	}
	if pruning {
		// Not by the clock: a source that is behind, or a sweep, may have more to say.
		before := min(k.state.horizon(), k.state.Sources[providerSource].SweptTime) - span(k.cfg.Retention)
		pruned, err := prune(tx, k.state, before, maxPruned)
		if err != nil {
			return err
		}
		if pruned > 0 {
			k.state.PrunedBefore = max(k.state.PrunedBefore, before)
		}
		if pruned == maxPruned {
			k.behind = true
		} else {
			k.pruneAt = now() + span(min(k.cfg.Retention/10, time.Minute))
		}
	}
	return saveCheckpoint(tx, k.state)
}

// checked reports whether a one-off check has its answer: every source has been
// read or has failed, and no doubt that could be settled is left.
func (k *bookkeeper) checked() bool {
	if k.until == 0 {
		return false
	}
	failed := false
	for _, name := range k.sourceNames() {
		p := k.state.Sources[name]
		if p.Error == "" && p.Through < k.until {
			return false
		}
		failed = failed || p.Error != ""
	}
	return failed || !k.behind && k.state.Doubts == 0
}
