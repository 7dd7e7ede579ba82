package gateway

// An instance that waited inside Kafka's client would get a whole response the moment records came,
// and so would every other instance of that topic. Their number would then set our memory.
//
// So an instance waits by watching where its partitions end, which costs nothing, and reads from
// Kafka only once it is behind. A few may do so at once, and a few may keep what they read beyond
// their answer. The others read it again for their next fetch.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/kafkaclient"
)

const (
	// maxReading is how many instances may read and convert records at once.
	maxReading = 4
	// maxReadingAhead is how many may keep more than smallReadBytes between two fetches.
	maxReadingAhead = 4
	smallReadBytes  = 128 << 10
	// recordCost is about what the client allocates for a record, beside its bytes.
	recordCost = 200

	// readAheadBytes is how much a consumer asks one broker for at a time.
	readAheadBytes = 1 << 20
	// readPatience is how long a silent broker may hold up one instance's turn.
	readPatience = 5 * time.Second
)

// awaitRecords returns a batch once it has records, or when wait ends.
func (s *Service) awaitRecords(ctx, wait context.Context, c *consumer, limit int) (batch, error) {
	for asOf := time.Now(); ; {
		if err := s.follow(ctx, c); err != nil {
			return batch{}, err
		}
		if err := c.groupError(); err != nil {
			return batch{}, err
		}
		c.retryBlocked()
		if err := c.blockedError(true); err != nil {
			return batch{}, err
		}
		due, err := len(c.ahead) > 0, error(nil)
		if !due {
			due, err = s.behind(c, asOf)
		}
		if err != nil {
			return batch{}, err
		}
		if due {
			if b, err := s.readAndRender(ctx, c, limit); err != nil || b.count > 0 {
				return b, err
			}
			if wait.Err() == nil {
				continue
			}
		} else {
			c.caughtUp()
		}
		if err := c.blockedError(false); err != nil {
			return batch{}, err
		}
		if asOf = time.Now(); backoff.Sleep(wait, watchInterval) != nil {
			return batch{}, nil
		}
	}
}

func (s *Service) readAndRender(ctx context.Context, c *consumer, limit int) (batch, error) {
	select {
	case s.reading <- struct{}{}:
		defer func() { <-s.reading }()
	case <-ctx.Done():
		return batch{}, fmt.Errorf("wait for other instances to finish reading: %w", ctx.Err())
	}
	if len(c.ahead) > 0 {
		return c.render(ctx, limit)
	}
	size, err := s.poll(ctx, c)
	if err != nil {
		c.rewind()
		return batch{}, err
	}
	b, err := c.render(ctx, limit)
	if size > smallReadBytes && c.keepsMuch == nil {
		select {
		case s.readingAhead <- struct{}{}:
			c.keepsMuch = s.readingAhead
		default:
			c.dropReadAhead()
		}
	}
	return b, err
}

// poll fills c.ahead from one response, and returns about how much memory that takes.
func (s *Service) poll(ctx context.Context, c *consumer) (size int, err error) {
	if c.reader == nil {
		if err := s.startReader(c); err != nil {
			return 0, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, readPatience)
	defer cancel()
	fetches := c.reader.PollFetches(ctx)
	if failures := fetches.Errors(); len(failures) > 0 {
		if fetches.NumRecords() == 0 && errors.Is(failures[0].Err, ctx.Err()) {
			// The records may all have been aborted. A response that came later would be outside our turn.
			c.closeReader()
			return 0, nil
		}
		return 0, fmt.Errorf("read partition %d of %s: %w", failures[0].Partition, failures[0].Topic, failures[0].Err)
	}
	now := time.Now()
	c.ahead = slices.Grow(c.ahead, fetches.NumRecords())
	fetches.EachRecord(func(r *kgo.Record) {
		p := partition{s.topics[r.Topic[len(s.kafka.Prefix):]], r.Partition}
		c.cursors[p].read, c.cursors[p].movedAt = r.Offset+1, now
		if size += recordCost + kafkaclient.RecordSize(r); !r.Attrs.IsControl() {
			c.ahead = append(c.ahead, bufferedRecord{p, r})
		}
	})
	return size, nil
}

func (s *Service) startReader(c *consumer) (err error) {
	from := map[string]map[int32]kgo.Offset{}
	for p, cur := range c.cursors {
		if cur.blocked != nil {
			continue
		}
		if from[p.topic.fullName] == nil {
			from[p.topic.fullName] = map[int32]kgo.Offset{}
		}
		from[p.topic.fullName][p.number] = kgo.NewOffset().At(cur.read)
	}
	c.reader, err = s.kafka.NewClient(
		kgo.ConsumePartitions(from),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()), // repeat rather than skip
		kgo.KeepControlRecords(),                          // a partition may end in one, and we must see that we are there
		kgo.MaxConcurrentFetches(0),                       // only while we poll
		kgo.FetchMaxWait(10*time.Millisecond),             // another broker may be the one that has records
		kgo.FetchMaxBytes(readAheadBytes),
		kgo.DisableFetchSessions(), // closing one takes a request
	)
	return err
}
