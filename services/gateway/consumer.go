package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// readAheadBytes is how much a consumer asks one broker for at a time.
	readAheadBytes = 1 << 20
	// maxBatchBytes bounds a compressed batch once it is unpacked.
	maxBatchBytes = 16 << 20
)

type partition struct {
	topic  *topic
	number int32
}

func (p partition) String() string { return fmt.Sprintf("partition %d of %s", p.number, p.topic.name) }

// cursor is a consumer's place in one partition.
type cursor struct {
	tenure    tenure
	next      int64 // the first offset that the caller has not been sent
	committed int64 // what next was when it was last committed
}

// held is a record that was read from Kafka and not yet sent.
type held struct {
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

	member   *membership          // after a subscription
	assigned map[partition]tenure // after an assignment
	cursors  map[partition]*cursor

	reader *kgo.Client // nil when it must start again from the cursors
	ahead  []held
}

// rewind drops what was read ahead.
func (c *consumer) rewind() {
	if c.reader != nil {
		c.reader.Close()
	}
	c.reader, c.ahead = nil, nil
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
// returns those owned now, and a context that ends when they change.
func (c *consumer) release() (map[partition]tenure, context.Context) {
	owned, changed := c.assigned, context.Background()
	if c.member != nil {
		owned, changed = c.member.current()
	}
	for p, cur := range c.cursors {
		if tenure, ok := owned[p]; !ok || tenure != cur.tenure {
			delete(c.cursors, p)
			c.rewind()
		}
	}
	return owned, changed
}

// follow gives the consumer a cursor for exactly the partitions that it owns.
func (s *Service) follow(ctx context.Context, c *consumer) (changed context.Context, err error) {
	owned, changed := c.release()
	if len(owned) == len(c.cursors) {
		return changed, nil
	}
	committed, err := s.committed(ctx, c)
	if err != nil {
		return nil, err
	}
	c.rewind()
	if c.cursors == nil {
		c.cursors = map[partition]*cursor{}
	}
	limits := s.bounds(ctx)
	for p, tenure := range owned {
		if c.cursors[p] != nil {
			continue
		}
		// An instance that asks for the earliest records is not held to where another one started.
		if at, ok := committed.Lookup(p.topic.fullName, p.number); ok && at.At >= 0 && (!c.fromStart || at.Metadata != startMetadata) {
			c.cursors[p] = &cursor{tenure: tenure, next: at.At, committed: at.At}
			continue
		}
		held, err := limits(p)
		if err != nil {
			return nil, err
		}
		start := held.stable
		// A subscription stored an offset for every partition, so this one was added since.
		if c.fromStart || c.member != nil {
			start = held.start
		}
		c.cursors[p] = &cursor{tenure: tenure, next: start, committed: -1}
	}
	return changed, nil
}

// readAhead returns once c.ahead holds records, or when wait ends.
func (s *Service) readAhead(ctx, wait context.Context, c *consumer) error {
	for {
		changed, err := s.follow(ctx, c)
		if err != nil || len(c.ahead) > 0 {
			return err
		}
		if err := s.poll(wait, changed, c); err != nil {
			return err
		}
		if wait.Err() != nil && len(c.ahead) == 0 {
			return nil
		}
	}
}

func (s *Service) poll(ctx, changed context.Context, c *consumer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(changed, cancel)()

	if c.member != nil {
		// A lost session is followed by a new one, so it matters only until then.
		if err := c.member.trouble(); err != nil && len(c.cursors) == 0 {
			return fmt.Errorf("join the group: %w", err)
		}
	}
	if len(c.cursors) == 0 {
		<-ctx.Done()
		return nil
	}
	if c.reader == nil {
		if err := s.startReader(c); err != nil {
			return err
		}
	}
	fetches := c.reader.PollFetches(nil) //nolint:staticcheck // nil takes what is there, even with no time to wait
	if len(fetches) == 0 {
		fetches = c.reader.PollFetches(ctx)
	}
	fetches.EachRecord(func(r *kgo.Record) {
		c.ahead = append(c.ahead, held{partition{s.topics[r.Topic[len(s.kafka.Prefix):]], r.Partition}, r})
	})
	failures := slices.DeleteFunc(fetches.Errors(), func(e kgo.FetchError) bool { return errors.Is(e.Err, ctx.Err()) })
	if len(failures) > 0 {
		c.rewind()
		return fmt.Errorf("read partition %d of %s: %w", failures[0].Partition, failures[0].Topic, failures[0].Err)
	}
	return nil
}

func (s *Service) startReader(c *consumer) (err error) {
	from := map[string]map[int32]kgo.Offset{}
	for p, cur := range c.cursors {
		if from[p.topic.fullName] == nil {
			from[p.topic.fullName] = map[int32]kgo.Offset{}
		}
		from[p.topic.fullName][p.number] = kgo.NewOffset().At(cur.next)
	}
	c.reader, err = s.kafka.NewClient(
		kgo.ConsumePartitions(from),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()), // repeat rather than skip
		kgo.FetchMaxBytes(readAheadBytes),
		kgo.MaxDecompressBatchBytes(maxBatchBytes),
		kgo.DisableFetchSessions(), // closing one takes a request
	)
	return err
}

// sent moves the cursors past the first n records that were read ahead.
func (c *consumer) sent(n int) {
	for _, record := range c.ahead[:n] {
		c.cursors[record.partition].next = record.Offset + 1
	}
	clear(c.ahead[:n])
	c.ahead = c.ahead[n:]
}
