package load

import (
	"maps"
	"slices"
	"time"
)

// tally follows orders from state to state.
type tally struct {
	sending
	count [states]int
	open  map[string]*order // pending or dead-lettered
	done  map[string]*order // all the others
	twins []string          // ids that the API gave to two different orders
}

func (t *tally) add(o *order) {
	if t.find(o.id) != nil {
		t.twins = append(t.twins, o.id)
		return
	}
	t.open[o.id] = o
	t.count[pending]++
}

func (t *tally) find(id string) *order {
	if o := t.open[id]; o != nil {
		return o
	}
	return t.done[id]
}

func (t *tally) move(o *order, to state) {
	t.count[o.state]--
	t.count[to]++
	o.state = to
	if to >= finished {
		delete(t.open, o.id)
		t.done[o.id] = o
	} else {
		delete(t.done, o.id)
		t.open[o.id] = o
	}
}

// forget keeps the memory of endless traffic bounded. The counts stay.
func (t *tally) forget(now time.Duration) {
	maps.DeleteFunc(t.done, func(_ string, o *order) bool {
		return o.state != finished || now-o.accepted > followFor
	})
	maps.DeleteFunc(t.open, func(_ string, o *order) bool {
		return o.state == deadLettered || now-o.accepted > followFor || len(t.open) > maxFollows
	})
}

// all returns the orders in the order they were due.
func (t *tally) all() []*order {
	orders := slices.AppendSeq(slices.Collect(maps.Values(t.open)), maps.Values(t.done))
	slices.SortFunc(orders, func(a, b *order) int { return a.number - b.number })
	return orders
}

// oldest returns a time no later than the creation of any of the orders.
func oldest(orders map[string]*order) time.Time {
	var t time.Time
	for _, o := range orders {
		if t.IsZero() || o.created.Before(t) {
			t = o.created
		}
	}
	return t.Add(-time.Second) // the API may filter by a coarser clock than it shows
}
