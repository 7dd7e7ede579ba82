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
	"example.com/payonce/internal/millis"
)

const (
	// These bound a transaction, and with it the audit's memory.
	maxObservations = 10_000
	maxJudged       = 2000
	maxPruned       = 5000

	// idleSaveInterval is how often the sources' progress is saved while nothing else changes.
	idleSaveInterval = 5 * time.Second
)

// The writer is the one goroutine that writes what the audit has seen. It stores the sources'
// batches, the verdicts that follow from them and the sources' progress in one transaction.
// After any error, a new writer and new sources start again from what is stored.
type writer struct {
	*Service
	session *database.Session
	state   *checkpoint
	pace    *pace

	caughtUpAt millis.Time // when a one-off check had stored all the orders that it is about
	pruneAt    millis.Time
	behind     bool // more orders are due for judging or pruning than one transaction took
}

// changes is what one transaction will write.
type changes struct {
	rows              []row
	findingsChanged   []string // order ids
	findings          []Finding
	holders, released []claim
	buckets           map[millis.Time]totalsByStage
}

// run stores batches until ctx ends or a one-off check is complete.
func (w *writer) run(ctx context.Context, batches <-chan batch, sources int) error {
	for !w.checkIsDone() {
		gathered, err := w.gather(ctx, batches, sources)
		if err != nil {
			return err
		}
		if err := w.commit(ctx, gathered); err != nil {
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

// gather collects batches for one transaction (group commit). It waits for every source
// to end its round, but for less than an interval, so that a slow one holds up no other.
func (w *writer) gather(ctx context.Context, batches <-chan batch, sources int) (gathered []batch, err error) {
	var enough <-chan time.Time
	if w.behind {
		enough = time.After(10 * time.Millisecond)
	}
	for size := 0; sources > 0 && size < maxObservations; {
		select {
		case b := <-batches:
			gathered, size = append(gathered, b), size+len(b.observations)+len(b.undecodable)
			if b.stored != nil {
				sources--
			}
			if enough == nil {
				enough = time.After(w.cfg.Interval * 3 / 4)
			}
		case <-enough:
			return gathered, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return gathered, nil
}

func (w *writer) commit(ctx context.Context, batches []batch) error {
	c := &changes{buckets: map[millis.Time]totalsByStage{}}
	observations, changed := map[string][]*observation{}, w.checkStart != 0
	for _, b := range batches {
		for i := range b.observations {
			obs := &b.observations[i]
			observations[obs.orderID] = append(observations[obs.orderID], obs)
		}
		for _, e := range b.undecodable {
			w.totalsOf(c, e).Undecodable++
		}
		if old := w.state.Sources[b.source]; b.trouble != nil && w.checkStart == 0 {
			old.Error, changed = *b.trouble, true
			w.state.Sources[b.source] = old
		} else if b.progress != nil {
			changed = changed || b.progress.Error != old.Error || b.progress.Refreshed != old.Refreshed
			w.state.Sources[b.source] = *b.progress
		}
	}

	j := w.newJudge()
	rows, err := w.rowsFor(ctx, observations, j.watermark)
	if err != nil {
		return err
	}
	for _, r := range rows {
		w.apply(c, r.orderRecord, observations[r.id])
	}
	if c.holders, c.released, err = w.store.settleClaims(ctx, rows); err != nil {
		return err
	}
	for _, r := range rows {
		w.update(c, j, r)
	}
	if err := w.mergeTotals(ctx, c); err != nil {
		return err
	}
	pruning := w.checkStart == 0 && j.now >= w.pruneAt
	idle := !changed && !pruning && len(c.rows)+len(c.buckets) == 0
	if idle && j.now.Sub(w.state.SavedAt) < min(idleSaveInterval, 5*w.cfg.Interval) {
		return nil
	}

	w.state.SavedAt = j.now
	err = w.session.Do(ctx, func(conn *gorm.DB) error {
		return conn.Transaction(func(tx *gorm.DB) error { return w.save(tx, c, pruning) })
	})
	if err != nil {
		return fmt.Errorf("write the audit's tables: %w", err)
	}
	return nil
}

func (w *writer) newJudge() *judge {
	j := &judge{
		now: millis.Now(), watermark: w.state.watermark(), checkStart: w.checkStart, heldAt: w.state.Sources[ordersSource].HeldAt,
		grace: w.cfg.Grace, confirmAfter: w.cfg.Grace / 2, sweepLag: w.cfg.sweepLag(), listsRefunds: w.listsRefunds(),
		delays: w.delays, topics: w.state.Sources[topicsSource], horizon: w.state.Sources[ordersSource].Horizon,
	}
	if w.retryAPI != nil {
		j.letters = new(w.state.Sources[lettersSource])
	}
	if w.cfg.mirrored() {
		j.aggregate = new(w.state.Sources[aggregateSource])
	}
	if w.checkStart != 0 {
		j.confirmAfter = min(j.confirmAfter, 2*time.Second)
		if j.aggregate != nil {
			j.watermark = min(j.watermark, j.aggregate.Through)
		}
	}
	return j
}

// rowsFor returns a row for each order that was observed or is due for judging.
func (w *writer) rowsFor(ctx context.Context, observations map[string][]*observation, watermark millis.Time) ([]row, error) {
	ids := slices.Sorted(maps.Keys(observations))
	stored, err := w.store.rows(ctx, ids)
	if err != nil {
		return nil, err
	}
	rows := make([]row, len(ids))
	for _, r := range stored {
		i, _ := slices.BinarySearch(ids, r.id)
		rows[i] = r
	}
	for i, id := range ids {
		if rows[i].orderRecord == nil {
			rows[i].orderRecord = &orderRecord{id: id, prunedBefore: w.state.PrunedBefore}
		}
	}

	due, err := w.store.queued(ctx, judgeAt, max(watermark, atOnce), maxJudged)
	w.behind = len(due) == maxJudged && (w.checkStart == 0 || due[maxJudged-1].next.judge <= w.checkStart)
	return append(rows, slices.DeleteFunc(due, func(r row) bool { return observations[r.id] != nil })...), err
}

// apply adds an order's observations to it, and counts its new events unless it is foreign.
func (w *writer) apply(c *changes, o *orderRecord, observations []*observation) {
	w.state.count(o, -1) // update counts its new verdict
	var fresh []event
	changed := o.changed
	if o.isForeign() {
		fresh = slices.Clone(o.events)
		if !o.uncounted { // an earlier release counted them
			for _, e := range fresh {
				w.state.Stages.of(charged).add(e, -1)
			}
		}
	}
	for _, obs := range observations {
		if e, isNew := o.observe(*obs); isNew {
			fresh = append(fresh, e)
		}
	}
	if o.uncounted = o.isForeign(); o.uncounted {
		return
	}
	if o.countRefunds(w.state.Stages); o.changed != changed {
		w.pace.noteWork(millis.Now())
	}
	for _, e := range fresh {
		w.totalsOf(c, e).add(e, 1)
		w.pace.noteWork(millis.Now())
	}
	// A delay runs from the order's creation. A result does not carry that time, so if it
	// is read before its order, its delay is counted later.
	for i := range o.events {
		if e := &o.events[i]; !e.timed && e.stage != accepted && o.created != 0 {
			e.timed = true
			w.totalsOf(c, *e).Delays.add(e.at.Sub(o.created))
		}
	}
}

// update judges an order after apply, and adds what changed to c.
func (w *writer) update(c *changes, j *judge, r row) {
	o, oldFindings, oldSuspicions := r.orderRecord, r.findings, r.suspicions
	next := j.evaluate(o)
	w.state.count(o, 1)
	if !slices.Equal(oldSuspicions, o.suspicions) {
		w.pace.noteWork(j.now)
	}
	if r.encoded == nil && o.uncounted && len(o.events)+len(o.intents) == 0 && o.changed == 0 {
		return // somebody else's cancelled intent needs no row
	}

	encoded := o.encode()
	changed := !bytes.Equal(encoded, r.encoded)
	if changed || next != r.next {
		c.rows = append(c.rows, row{o, encoded, next})
	}
	// Any change to the record can move a finding's amount. So can new rules, for which requeueStored queues it.
	if len(oldFindings)+len(o.findings) > 0 && (changed || r.next.judge == atOnce) {
		c.findingsChanged, c.findings = append(c.findingsChanged, o.id), append(c.findings, j.assess(o)...)
	}
}

func (w *writer) totalsOf(c *changes, e event) *stageTotals {
	start := truncate(e.at, w.cfg.Bucket)
	if c.buckets[start] == nil {
		c.buckets[start] = totalsByStage{}
	}
	return c.buckets[start].of(e.stage)
}

// mergeTotals adds the new counts in c to the overall totals. It then adds each bucket's
// stored counts to c, since saving a bucket replaces it.
func (w *writer) mergeTotals(ctx context.Context, c *changes) error {
	var starts []int64
	for start, stages := range c.buckets {
		w.state.Stages.merge(stages)
		starts = append(starts, int64(start))
	}
	for chunk := range slices.Chunk(starts, rowsPerStatement) {
		stored, err := w.store.buckets(ctx, `WHERE start IN ?`, chunk)
		if err != nil {
			return err
		}
		for start, stages := range stored {
			c.buckets[start].merge(stages)
		}
	}
	return nil
}

func (w *writer) save(tx *gorm.DB, c *changes, pruning bool) error {
	if err := saveRows(tx, c.rows); err != nil {
		return err
	}
	if err := saveFindings(tx, c.findingsChanged, c.findings); err != nil {
		return err
	}
	if err := releaseClaims(tx, c.released); err != nil {
		return err
	}
	if err := saveHolders(tx, c.holders); err != nil {
		return err
	}
	if err := saveBuckets(tx, c.buckets); err != nil {
		return err
	}
	if pruning {
		// Retention counts back from what has been read, not from the clock. A source that is
		// behind, or a sweep, could otherwise bring back an order that was just pruned.
		before := min(w.state.watermark(), w.state.Sources[providerSource].SweptTime).Add(-w.cfg.Retention)
		pruned, err := prune(tx, w.state, before, maxPruned)
		if err != nil {
			return err
		}
		if pruned > 0 {
			w.state.PrunedBefore = max(w.state.PrunedBefore, before)
		}
		if pruned == maxPruned {
			w.behind = true
		} else {
			w.pruneAt = millis.Now().Add(min(w.cfg.Retention/10, time.Minute))
		}
	}
	return saveCheckpoint(tx, w.state)
}

// checkIsDone reports whether a one-off check has its answer. Every source must have been
// read or have failed. If none failed, every suspicion must also be confirmed or cleared.
func (w *writer) checkIsDone() bool {
	if w.checkStart == 0 {
		return false
	}
	if w.caughtUpAt == 0 && w.state.watermark() >= w.checkStart && !w.behind {
		w.caughtUpAt = millis.Now()
	}
	// The dead-letter store is asked about the orders that are stored, so it must be read once more after that.
	lettersRead := w.retryAPI == nil || w.caughtUpAt != 0 && w.state.Sources[lettersSource].Through > w.caughtUpAt
	failed := false
	for _, name := range w.sourceNames() {
		p := w.state.Sources[name]
		if p.Error == "" && p.Through < w.checkStart {
			return false
		}
		failed = failed || p.Error != ""
	}
	return failed || lettersRead && !w.behind && w.state.Suspected == 0
}
