package kafka

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// readFetchBytes bounds what a Reader takes from one broker at a time.
	readFetchBytes = 1 << 20
	// readPatience outlasts the open transaction of a producer that has crashed.
	readPatience = 15 * time.Second
)

// A Reader goes through a stretch of one topic, outside any consumer group.
type Reader struct {
	client *kgo.Client
	admin  *kadm.Client
	topic  string
}

// NewReader takes a topic's full name. It reads committed records only, unless opts say otherwise.
func (c Config) NewReader(topic string, opts ...kgo.Opt) (*Reader, error) {
	client, err := c.NewClient(append([]kgo.Opt{
		kgo.KeepControlRecords(), // without them, the end of a partition is never reached
		kgo.FetchMaxBytes(readFetchBytes),
	}, opts...)...)
	if err != nil {
		return nil, err
	}
	return &Reader{client, kadm.NewClient(client), topic}, nil
}

// Close hangs up.
func (r *Reader) Close() { r.client.Close() }

// Ends gives the offset that each partition's next record will get.
func (r *Reader) Ends(ctx context.Context) (map[int32]int64, error) {
	return r.list(ctx, r.admin.ListEndOffsets)
}

// At gives each partition's first offset from a time on, or else its end.
func (r *Reader) At(ctx context.Context, t time.Time) (map[int32]int64, error) {
	return r.list(ctx, func(ctx context.Context, topics ...string) (kadm.ListedOffsets, error) {
		return r.admin.ListOffsetsAfterMilli(ctx, max(t.UnixMilli(), 0), topics...)
	})
}

func (r *Reader) list(ctx context.Context, lister func(context.Context, ...string) (kadm.ListedOffsets, error)) (map[int32]int64, error) {
	ctx, cancel := context.WithTimeout(ctx, readPatience)
	defer cancel()
	listed, err := lister(ctx, r.topic)
	if err == nil {
		err = listed.Error()
	}
	if err != nil {
		return nil, fmt.Errorf("list the offsets of %s: %w", r.topic, err)
	}
	offsets := map[int32]int64{}
	listed.Each(func(o kadm.ListedOffset) { offsets[o.Partition] = o.Offset })
	return offsets, nil
}

// Read hands records to visit, from these offsets up to the topic's present end, until visit is done.
// The end includes open transactions, so Read waits for the marker of a commit that is still on its way.
// Call it once.
func (r *Reader) Read(ctx context.Context, from map[int32]int64, visit func(*kgo.Record) (done bool)) error {
	starts, err := r.list(ctx, r.admin.ListStartOffsets)
	if err != nil {
		return err
	}
	ends, err := r.Ends(ctx)
	if err != nil {
		return err
	}
	unread := map[int32]kgo.Offset{}
	for partition, end := range ends {
		if start := max(from[partition], starts[partition]); start < end {
			unread[partition] = kgo.NewOffset().At(start)
		} else {
			delete(ends, partition)
		}
	}
	r.client.AddConsumePartitions(map[string]map[int32]kgo.Offset{r.topic: unread})

	for len(ends) > 0 {
		patience, cancel := context.WithTimeout(ctx, readPatience)
		fetches := r.client.PollFetches(patience)
		cancel()
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("read %s: %w", r.topic, err)
		}
		for record := range fetches.RecordsAll() {
			end, wanted := ends[record.Partition]
			if wanted && !record.Attrs.IsControl() && visit(record) {
				return nil
			}
			if wanted && record.Offset+1 >= end {
				delete(ends, record.Partition)
				r.client.PauseFetchPartitions(map[string][]int32{r.topic: {record.Partition}})
			}
		}
	}
	return nil
}
