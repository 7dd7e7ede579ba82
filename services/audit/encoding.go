package audit

import (
	"encoding/binary"
	"fmt"
	"time"
)

// A dossier is read and written a few times for every order, so it is stored
// as varints, not JSON. One function describes the layout for both directions.
// A new layout needs a new version, and must go on reading the earlier ones.
const dossierVersion = 3

func (d *dossier) layout(c *coder, version byte) {
	number(c, &d.created)
	number(c, &d.statusChecked)
	number(c, &d.prunedBefore)
	number(c, &d.uncopied)
	c.text(&d.place)
	list(c, &d.marks, func(m *mark) {
		number(c, &m.stage)
		number(c, &m.at)
		number(c, &m.amount)
		c.text(&m.currency)
		c.text(&m.status)
		c.text(&m.intent)
		number(c, &m.partition)
		number(c, &m.offset)
		number(c, &m.step)
		c.flag(&m.timed)
	})
	list(c, &d.intents, func(in *openIntent) {
		c.text(&in.id)
		c.text(&in.newer)
		number(c, &in.created)
		number(c, &in.checked)
	})
	list(c, &d.doubts, func(q *doubt) {
		c.text(&q.kind)
		number(c, &q.stage)
		number(c, &q.since)
		number(c, &q.raised)
		c.flag(&q.confirmed)
	})
	list(c, &d.findings, func(f *Finding) {
		c.text(&f.Kind)
		c.text(&f.Stage)
		c.text(&f.Detail)
		found := f.FoundAt.UnixMilli()
		number(c, &found)
		f.OrderID, f.FoundAt = d.id, time.UnixMilli(found).UTC()
	})
	if version == 1 {
		return
	}
	c.flag(&d.hasNamedIntent)
	for i := range d.marks {
		m := &d.marks[i]
		number(c, &m.origin)
		number(c, &m.intentCreated)
		c.text(&m.providerRef)
		c.flag(&m.resent)
	}
	for i := range d.intents {
		number(c, &d.intents[i].origin)
		c.flag(&d.intents[i].processing)
	}
	if version > 2 {
		number(c, &d.unread)
	}
}

func (d *dossier) encode() []byte {
	version := byte(dossierVersion)
	if d.unread == allRead {
		version = 2 // which the previous release reads too, should it take over during an upgrade
	}
	c := coder{bytes: append(make([]byte, 0, 256), version)}
	d.layout(&c, version)
	return c.bytes
}

func decodeDossier(id string, stored []byte) (*dossier, error) {
	if len(stored) == 0 || stored[0] < 1 || stored[0] > dossierVersion {
		return nil, fmt.Errorf("the audit's row for order %q is from a newer payonce: upgrade this one", id)
	}
	d, c := &dossier{id: id}, coder{bytes: stored[1:], reading: true}
	if d.layout(&c, stored[0]); c.damaged || len(c.bytes) > 0 {
		return nil, fmt.Errorf("the audit's row for order %q is damaged", id)
	}
	return d, nil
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
