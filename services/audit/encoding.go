package audit

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"
)

// An orderRecord is read and written a few times for every order, so it is stored
// as varints, not JSON. One function describes the layout for both directions.
// A new layout needs a new version, and must go on reading the earlier ones.
const recordVersion = 6

func (o *orderRecord) layout(c *coder, version byte) {
	number(c, &o.created)
	number(c, &o.statusChecked)
	number(c, &o.prunedBefore)
	number(c, &o.uncopied)
	c.text(&o.waitingAt)
	list(c, &o.events, func(e *event) {
		number(c, &e.stage)
		number(c, &e.at)
		number(c, &e.amount)
		c.text(&e.currency)
		c.text(&e.status)
		c.text(&e.intent)
		number(c, &e.partition)
		number(c, &e.offset)
		number(c, &e.step)
		c.flag(&e.timed)
	})
	list(c, &o.intents, func(in *openIntent) {
		c.text(&in.id)
		c.text(new(string)) // a field that is no longer used, and still has its place
		number(c, &in.created)
		number(c, &in.checked)
	})
	list(c, &o.suspicions, func(s *suspicion) {
		c.text(&s.kind)
		number(c, &s.stage)
		number(c, &s.since)
		number(c, &s.raised)
		c.flag(&s.confirmed)
	})
	list(c, &o.findings, func(f *Finding) {
		c.text(&f.Kind)
		c.text(&f.Stage)
		c.text(&f.Detail)
		found := f.FoundAt.UnixMilli()
		number(c, &found)
		f.FoundAt = time.UnixMilli(found).UTC()
	})
	if version == 1 {
		return
	}
	c.flag(&o.hasNamedIntent)
	for i := range o.events {
		e := &o.events[i]
		number(c, &e.origin)
		number(c, &e.intentCreated)
		c.text(&e.providerRef)
		c.flag(&e.resent)
	}
	for i := range o.intents {
		number(c, &o.intents[i].origin)
		c.flag(&o.intents[i].processing)
	}
	if version > 2 {
		number(c, &o.unread)
	}
	if version > 3 {
		c.flag(&o.uncounted)
		list(c, &o.claims, func(cl *claim) {
			c.text(&cl.reference)
			c.text(&cl.holder)
		})
	}
	if version > 4 {
		o.operationsLayout(c)
	}
	if version > 5 {
		number(c, &o.letter.id)
		c.text(&o.letter.state)
		c.text(&o.letter.payment)
		number(c, &o.letter.step)
		number(c, &o.letter.closedAt)
		number(c, &o.letter.checked)
	}
}

func (o *orderRecord) operationsLayout(c *coder) {
	for i := range o.events {
		number(c, &o.events[i].captured)
		c.flag(&o.events[i].canceled)
	}
	for i := range o.intents {
		c.text((*string)(&o.intents[i].waiting))
	}
	c.text((*string)(&o.phase))
	number(c, &o.sequence)
	number(c, &o.eventAt)
	number(c, &o.changed)
	number(c, &o.refundedOnTopic)
	number(c, &o.refundedAtAPI)
	c.flag(&o.freed)
	number(c, &o.listed)
	number(c, &o.listAt)
	list(c, &o.requests, func(r *refundRequest) {
		c.text(&r.id)
		number(c, &r.amount)
		c.text((*string)(&r.status))
		number(c, &r.since)
		number(c, &r.sequence)
	})
	list(c, &o.refunds, func(r *providerRefund) {
		c.text(&r.id)
		c.text(&r.intent)
		c.text(&r.requestID)
		number(c, &r.amount)
		c.text(&r.currency)
		c.text((*string)(&r.state))
		number(c, &r.created)
		c.flag(&r.counted)
	})
}

// hasOperations reports whether any of that layout's fields is set. One that is not is stored as a zero byte.
func (o *orderRecord) hasOperations() bool {
	c := coder{bytes: make([]byte, 0, 32)}
	o.operationsLayout(&c)
	return slices.Max(c.bytes) != 0
}

func (o *orderRecord) encode() []byte {
	// The oldest layout that holds it all lets an earlier release read it, should that take over during an upgrade.
	version := byte(2)
	switch {
	case o.letter != letter{}, o.listAt != 0 && o.paidBy() == nil: // an earlier release can list only the refunds of a paying charge
		version = recordVersion
	case o.hasOperations():
		version = 5
	case o.uncounted || len(o.claims) > 0:
		version = 4
	case o.unread != allRead:
		version = 3
	}
	c := coder{bytes: append(make([]byte, 0, 256), version)}
	o.layout(&c, version)
	return c.bytes
}

func decodeOrderRecord(id string, stored []byte) (*orderRecord, error) {
	if len(stored) == 0 || stored[0] < 1 || stored[0] > recordVersion {
		return nil, fmt.Errorf("the audit's row for order %q is from a newer payonce: upgrade this one", id)
	}
	o, c := &orderRecord{id: id}, coder{bytes: stored[1:], reading: true}
	if o.layout(&c, stored[0]); c.damaged || len(c.bytes) > 0 {
		return nil, fmt.Errorf("the audit's row for order %q is damaged", id)
	}
	return o, nil
}

// A coder appends to its bytes or, when reading, consumes them.
type coder struct {
	bytes   []byte
	reading bool
	damaged bool
}

func number[T ~int | ~int32 | ~int64](c *coder, v *T) {
	if !c.reading {
		c.bytes = binary.AppendVarint(c.bytes, int64(*v))
		return
	}
	value, size := binary.Varint(c.bytes)
	if size <= 0 {
		c.damaged = true
		return
	}
	*v, c.bytes = T(value), c.bytes[size:]
}

// length codes a count of things that each take at least a byte.
func (c *coder) length(n int) int {
	if number(c, &n); c.reading && (n < 0 || n > len(c.bytes)) {
		c.damaged = true
		return 0
	}
	return n
}

func (c *coder) text(s *string) {
	if n := c.length(len(*s)); c.reading {
		*s, c.bytes = string(c.bytes[:n]), c.bytes[n:]
	} else {
		c.bytes = append(c.bytes, *s...)
	}
}

func (c *coder) flag(b *bool) {
	n := 0
	if *b {
		n = 1
	}
	number(c, &n)
	*b = n == 1
}

func list[T any](c *coder, items *[]T, each func(*T)) {
	if n := c.length(len(*items)); c.reading && n > 0 {
		*items = make([]T, n)
	}
	for i := range *items {
		each(&(*items)[i])
	}
}
