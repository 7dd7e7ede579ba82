package gateway

import (
	"slices"
	"time"
)

// blockedRetry is how often a record that could not be converted is tried, and reported, again.
const blockedRetry = 5 * time.Second

// blocked marks a partition that has stopped at a record which cannot be sent. The cursor stays before
// the record
// until it can be converted or the caller seeks, so no commit passes it.
type blocked struct {
	why      *refusal
	since    time.Time
	reported time.Time // zero until the caller has been told
}

// block stops reading one partition. All of its records before this one must have been sent.
func (c *consumer) block(record bufferedRecord, why error) {
	const pass = `POST {"offsets":[{"topic":%q,"partition":%d,"offset":%d}]} to /positions to pass it`
	failure := refuse(codeConversion, "offset %d in %s cannot be sent as %s (%.500v): that partition waits, and the others go on; "+pass,
		record.Offset, record.partition, c.format, why, record.topic.name, record.number, record.Offset+1)
	failure.Position = record.at(record.Offset)

	cur := c.cursors[record.partition]
	cur.blocked, cur.read = &blocked{why: failure, since: time.Now()}, cur.next
	c.othersServed = false
	c.ahead = slices.DeleteFunc(c.ahead, func(h bufferedRecord) bool { return h.partition == record.partition })
	c.closeReader() // the next one leaves this partition out
}

// retryBlocked reads blocked partitions again after a while, since the registry may give us the schema
// by then.
// The other partitions go first, or a caller who fetches seldom would get nothing but the error.
func (c *consumer) retryBlocked() {
	for _, cur := range c.cursors {
		if b := cur.blocked; b != nil && !b.reported.IsZero() && time.Since(b.since) >= blockedRetry && c.othersServed {
			cur.blocked = nil
			c.closeReader()
		}
	}
}

// blockedError returns the error of a blocked partition, each in turn, or nil. An error that the
// caller has not seen yet goes before other partitions' records, or a busy topic would hide it.
func (c *consumer) blockedError(onlyNews bool) error {
	var all []*blocked
	for _, cur := range c.cursors {
		if cur.blocked != nil && (!onlyNews || cur.blocked.reported.IsZero()) {
			all = append(all, cur.blocked)
		}
	}
	if len(all) == 0 {
		return nil
	}
	next := slices.MinFunc(all, func(a, b *blocked) int { return a.reported.Compare(b.reported) })
	next.reported = time.Now()
	return next.why
}
