package recovery

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/outbox"
)

// A pass is one comparison of the witnesses, which may also mend what differs.
type pass struct {
	*recovery
	writes bool
	quiet  bool // it only counts the changes
	period period

	facts       *facts
	positions   map[string]map[int32]kadm.OffsetResponse // by topic, without the prefix
	lostLetters bool

	done    map[string]int // by step
	summary Summary
}

func (r *recovery) newPass(stopped, writes bool) *pass {
	hashed := time.Now()
	if claimed := cmp.Or(r.order.seen.owner.ClaimedMs, r.order.state.claimedMs); claimed != 0 {
		hashed = time.UnixMilli(claimed)
	}
	// A Kafka that has gone back can hide a restore, so only an alarm of the order database alone clears the ledger.
	sendsLost := stopped && (r.payments.lostState() || !r.order.lostState())
	return &pass{
		recovery: r, writes: writes, done: map[string]int{}, summary: Summary{Changes: map[Kind]int{}},
		period: period{
			stopped: stopped, ledger: r.payments.since, orders: r.order.since, hashed: hashed, now: time.Now(),
			kafkaLost: r.has(KafkaLost), sendsLost: sendsLost, chargesLost: sendsLost && r.Ledger.ChargesInOneCall(),
		},
	}
}

func (p *pass) run(ctx context.Context) (_ Summary, err error) {
	if since := p.topicsSince(); since.UnixMilli() > 0 {
		p.Report.Say("Comparing what happened since " + since.UTC().Format(time.RFC3339) + ", and every pending order.")
	} else {
		p.Report.Say("Comparing all that the topics and the provider have.")
	}
	if p.facts, err = newFacts(ctx); err != nil {
		return p.summary, err
	}
	defer p.facts.close()

	// Each step must be safe to repeat. The duplicates come first, so that no other step sends one to be charged.
	// The letters come after the payments, since storing one holds its payment.
	for _, step := range []func(context.Context) error{p.gather, p.mendKeys, p.mendOrders, p.mendReferences, p.mendLetters, p.removeRepeats} {
		if err := step(ctx); err != nil {
			return p.summary, err
		}
	}
	return p.summary, nil
}

func (p *pass) progress(step string, more int) {
	p.done[step] += more
	p.Report.Progress(step, p.done[step])
}

func (p *pass) report(changes ...Change) {
	for _, change := range changes {
		p.summary.Changes[change.Kind]++
		if !p.quiet {
			p.Report.Change(change)
		}
	}
}

func (p *pass) mendOrders(ctx context.Context) error {
	for after := ""; ; {
		ids, err := p.facts.orderIDs(ctx, after)
		if err != nil || len(ids) == 0 {
			return err
		}
		page, err := p.evidence(ctx, ids)
		if err != nil {
			return err
		}
		var plans []plan
		var operated []string
		reported := map[string]bool{}
		for _, e := range page {
			var one plan
			if !e.marks.has(duplicate) {
				one = e.plan(p.period)
			}
			plans, reported[e.id] = append(plans, one), len(one.changes) > 0
			// In a dry run, a ledger that is behind has no state to pass on.
			if amended := one.payment != nil && one.payment.Amendment != nil; amended && p.writes || !amended && e.stored().Sequence > 0 {
				operated = append(operated, e.id)
			}
		}
		if err := p.carryOut(ctx, plans...); err != nil {
			return err
		}
		if err := p.restate(ctx, operated, reported); err != nil {
			return err
		}
		after = ids[len(ids)-1]
		p.progress("orders compared", len(ids))
	}
}

// evidence adds what the databases say now to the facts about some orders.
func (p *pass) evidence(ctx context.Context, ids []string) ([]*evidence, error) {
	known, err := p.facts.about(ctx, ids)
	if err != nil {
		return nil, err
	}
	// A letter closes after its payment has ended, and an order's status follows that too. So the ledger is read last.
	open, err := p.Letters.Open(ctx, ids)
	if err != nil {
		return nil, err
	}
	orders, err := p.Orders.Find(ctx, ids)
	if err != nil {
		return nil, err
	}
	payments, err := p.Ledger.Find(ctx, ids)
	if err != nil {
		return nil, err
	}
	horizon, err := Horizon(p.payments.DB.WithContext(ctx), p.payments.Service)
	if err != nil {
		return nil, err
	}
	page := make([]*evidence, len(ids))
	for i, id := range ids {
		page[i] = known[id]
		page[i].order, page[i].payment = rowOf(orders, id), rowOf(payments, id)
		page[i].openLetter, page[i].anyLetter = open[id]
		page[i].pruned = page[i].prunedBy(horizon)
	}
	return page, nil
}

func rowOf(rows map[string]Row, id string) *Row {
	if row, found := rows[id]; found {
		return &row
	}
	return nil
}

// carryOut writes the ledger first. If the run dies before the orders, the next one finds their outcomes there.
func (p *pass) carryOut(ctx context.Context, plans ...plan) error {
	var repairs []Repair
	var rows []Row
	var commands []command
	for _, one := range plans {
		commands = append(commands, one.commands...)
		if one.payment != nil {
			repairs = append(repairs, *one.payment)
		}
		if one.order != nil {
			rows = append(rows, *one.order)
		}
	}
	if p.writes && len(repairs) > 0 {
		if err := p.Ledger.Restore(ctx, repairs); err != nil {
			return err
		}
	}
	if p.writes && len(rows) > 0 {
		if err := p.Orders.Restore(ctx, rows); err != nil {
			return err
		}
	}
	if p.writes && len(commands) > 0 {
		if err := p.sendCommands(ctx, commands); err != nil {
			return err
		}
	}
	for _, one := range plans {
		p.report(one.changes...)
	}
	return nil
}

func (p *pass) mendLetters(ctx context.Context) error {
	if p.lostLetters {
		err := p.eachLostLetter(ctx, func(*kgo.Record) error { return nil }, func(records []*kgo.Record) error {
			if p.writes {
				if err := p.Letters.Restore(ctx, records); err != nil {
					return err
				}
			}
			for _, record := range records {
				key := string(record.Key[:min(len(record.Key), maxIDBytes)])
				p.report(Change{LetterRestored, key, fmt.Sprintf("from partition %d, offset %d of its topic", record.Partition, record.Offset)})
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	if !p.writes {
		return nil
	}
	// An operator may have stopped a job in the lost period.
	stopped, err := p.Letters.StopJobs(ctx)
	if err != nil {
		return err
	}
	for _, id := range stopped {
		p.report(Change{Kind: JobStopped, Detail: "dead-letter job " + strconv.FormatInt(id, 10) + ": start it again if it is still wanted"})
	}
	return p.Letters.Reconcile(ctx)
}

// removeRepeats deletes the events that a backup has brought back into an outbox, after Kafka got them. It comes last,
// because a payment that was under way at the alarm can add its second result until mendOrders has settled it.
// Commands stay, since the ledger takes each request once.
func (p *pass) removeRepeats(ctx context.Context) error {
	if !p.period.stopped {
		return nil // a running relay's last batch would look like one
	}
	for _, events := range []*outbox.Outbox{p.order.Waiting, p.order.Outbox, p.payments.Outbox} {
		if err := p.removeRepeatsOf(ctx, events); err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) published(ctx context.Context, q outbox.Queued, e *evidence) bool {
	switch q.Topic {
	case p.kafka.Name(kafka.OrdersTopic):
		return e.marks.has(onOrders)
	case p.kafka.Name(kafka.PaymentsTopic):
		return e.marks.has(onPayments)
	case p.kafka.Name(kafka.EventsTopic): // a relay sends a payment's events in their order
		event, err := p.Updates.Decode(ctx, q.Value, nil)
		return err == nil && event.Sequence <= e.published
	}
	return false
}

func (p *pass) removeRepeatsOf(ctx context.Context, events *outbox.Outbox) error {
	return events.EachQueued(ctx, func(page []outbox.Queued) error {
		keys := make([]string, len(page))
		for i, q := range page {
			keys[i] = q.Key
		}
		known, err := p.facts.about(ctx, keys)
		if err != nil {
			return err
		}
		var ids []int64
		var changes []Change
		for _, q := range page {
			if p.published(ctx, q, known[q.Key]) {
				ids, changes = append(ids, q.ID), append(changes, Change{RepeatRemoved, q.Key, q.Topic + " has this event already"})
			}
		}
		if p.writes && len(ids) > 0 {
			if err := events.Remove(ctx, ids); err != nil {
				return err
			}
		}
		p.report(changes...)
		return nil
	})
}
