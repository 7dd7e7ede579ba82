package gateway

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type partition struct {
	topic  *topic
	number int32
}

func (p partition) String() string { return fmt.Sprintf("partition %d of %s", p.number, p.topic.name) }

// cursor is a consumer's place in one partition.
type cursor struct {
	grant     grant
	next      int64 // the first offset that the caller has not been sent
	committed int64 // what next was when it was last committed

	read    int64     // the first offset that has not been read from Kafka
	movedAt time.Time // when read was last set to an offset that Kafka had
	blocked *blocked  // nil while the partition flows
}

// bufferedRecord is a record that was read from Kafka and not yet sent.
type bufferedRecord struct {
	partition
	*kgo.Record
}

// consumer is the state behind an instance. Only a sent record moves a cursor,
// and only cursors are committed, so dropping what was read ahead loses nothing.
type consumer struct {
	group      string // in the cluster
	format     format
	fromStart  bool // where a partition without a committed offset begins
	autoCommit bool

	member   *membership         // after a subscription
	assigned map[partition]grant // after an assignment
	cursors  map[partition]*cursor

	reader    *kgo.Client // nil when it must start again from the cursors
	ahead     []bufferedRecord
	keepsMuch chan struct{} // Service.readingAhead, while the consumer has a token in it

	othersServed bool // the partitions that flow have had a fetch since one was last blocked
}

// rewind drops what was read ahead, so that reading starts again from the cursors.
func (c *consumer) rewind() {
	c.closeReader()
	c.ahead = nil
	for _, cur := range c.cursors {
		cur.read = cur.next
	}
	c.releaseReadAheadSlot()
}

// caughtUp notes that there is nothing to read.
func (c *consumer) caughtUp() {
	c.othersServed = true
	c.releaseReadAheadSlot()
}

// releaseReadAheadSlot lets another instance keep a large read. c.ahead must be empty.
func (c *consumer) releaseReadAheadSlot() {
	if c.keepsMuch != nil {
		c.closeReader()
		c.ahead = nil
		<-c.keepsMuch
		c.keepsMuch = nil
	}
}

// dropReadAhead is rewind for only the records that are in no answer yet.
func (c *consumer) dropReadAhead() {
	for _, record := range c.ahead {
		cur := c.cursors[record.partition]
		cur.read = min(cur.read, record.Offset)
	}
	c.closeReader()
	c.ahead = nil
}

func (c *consumer) closeReader() {
	if c.reader != nil {
		c.reader.Close()
		c.reader = nil
	}
}

// leave gives up every partition.
func (c *consumer) leave() {
	c.rewind()
	if c.member != nil {
		c.member.leave()
	}
	c.member, c.assigned, c.cursors = nil, nil, nil
}

// release drops the cursors of partitions that have gone to other members. It
// returns those owned now.
func (c *consumer) release() map[partition]grant {
	owned := c.assigned
	if c.member != nil {
		owned = c.member.current()
	}
	for p, cur := range c.cursors {
		if grant, ok := owned[p]; !ok || grant != cur.grant {
			delete(c.cursors, p)
			c.rewind()
		}
	}
	return owned
}

// follow gives the consumer a cursor for exactly the partitions that it owns.
func (s *Service) follow(ctx context.Context, c *consumer) error {
	owned := c.release()
	if len(owned) == len(c.cursors) {
		return nil
	}
	committed, err := s.committed(ctx, c)
	if err != nil {
		return err
	}
	c.rewind()
	if c.cursors == nil {
		c.cursors = map[partition]*cursor{}
	}
	limits := s.bounds(ctx)
	for p, grant := range owned {
		if c.cursors[p] != nil {
			continue
		}
		// An instance that asks for the earliest records is not held to where another one started.
		if at, ok := committed.Lookup(p.topic.fullName, p.number); ok && at.At >= 0 && (!c.fromStart || at.Metadata != startMetadata) {
			c.cursors[p] = &cursor{grant: grant, next: at.At, read: at.At, movedAt: time.Now(), committed: at.At}
			continue
		}
		stored, err := limits(p)
		if err != nil {
			return err
		}
		start := stored.stable
		// A subscription stored an offset for every partition, so this one was added since.
		if c.fromStart || c.member != nil {
			start = stored.start
		}
		c.cursors[p] = &cursor{grant: grant, next: start, read: start, movedAt: time.Now(), committed: -1}
	}
	return nil
}

// groupError returns why the consumer cannot join its group, if it cannot.
func (c *consumer) groupError() error {
	if c.member == nil {
		return nil
	}
	// A lost session is followed by a new one, so it matters only until then.
	if err := c.member.clientError(); err != nil && len(c.cursors) == 0 {
		return fmt.Errorf("join the group: %w", err)
	}
	return nil
}

// sent moves the cursors past a batch that the caller has.
func (c *consumer) sent(b batch) {
	c.othersServed = true
	for p, share := range b.shares {
		cur := c.cursors[p]
		cur.next, cur.read = share.next, max(cur.read, share.next)
	}
}
