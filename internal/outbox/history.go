package outbox

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
)

// historyFetchBytes bounds what is read from one broker at a time.
const historyFetchBytes = 1 << 20

// A leftover is a batch that an earlier relay stamped and did not delete.
type leftover struct {
	token  token
	rows   []row
	queued time.Time // when its newest row was added
}

// arrived reports whether the batch's topics hold it. The relay that stamped it
// must have been fenced, so that the answer cannot change.
//
// A record with equal bytes is no proof, since a dead letter can be replayed with
// the bytes of an earlier replay. So the record's timestamp must also be the time
// in the batch's stamp. One such record is enough, as a batch is committed whole.
//
// That test cannot be used on a stamp of the first release, which has no time, or
// on a topic that replaces timestamps with the broker's. In those cases every row
// must have an equal record that was written after the rows were queued.
func (b leftover) arrived(ctx context.Context, cluster kafka.Config) (bool, error) {
	unseen, topics := map[[sha256.Size]byte]int{}, map[string]bool{}
	for _, r := range b.rows {
		unseen[digest(r.topic, r.key, r.value, r.headers)]++
		topics[r.topic] = true
	}
	stampedAt := b.token.time()
	since := b.queued.Truncate(time.Millisecond)
	if !stampedAt.IsZero() && stampedAt.Before(since) {
		since = stampedAt // the relay's clock is behind the writer's
	}

	found := false
	search := func(r *kgo.Record) (done bool) {
		id := digest(r.Topic, r.Key, r.Value, encodeHeaders(r.Headers))
		switch {
		case unseen[id] == 0, r.Timestamp.Before(since):
		case !stampedAt.IsZero() && r.Attrs.TimestampType() == 0: // the producer's own time
			found = r.Timestamp.Equal(stampedAt)
		default:
			if unseen[id]--; unseen[id] == 0 {
				delete(unseen, id)
			}
			found = len(unseen) == 0
		}
		return found
	}
	for topic := range topics {
		if err := readSince(ctx, cluster, topic, since, search); err != nil {
			return false, fmt.Errorf("look for the last batch on %s: %w", topic, err)
		}
		if found {
			break
		}
	}
	return found, nil
}

func digest(topic string, key, value, headers []byte) [sha256.Size]byte {
	return sha256.Sum256(append(encodeHeaders([]kgo.RecordHeader{{Key: topic, Value: key}, {Value: value}}), headers...))
}

// readSince hands a topic's committed records to visit, from a time up to the
// topic's present end, until visit is done. It may take any time while records
// keep coming.
func readSince(ctx context.Context, cluster kafka.Config, topic string, since time.Time, visit func(*kgo.Record) (done bool)) error {
	client, err := cluster.NewClient(
		kgo.KeepControlRecords(), // without them, the end of a partition is never reached
		kgo.FetchMaxBytes(historyFetchBytes),
	)
	if err != nil {
		return err
	}
	defer client.Close()
	ends, err := consumeSince(ctx, client, topic, since)
	if err != nil {
		return err
	}
	for len(ends) > 0 {
		patience, cancel := context.WithTimeout(ctx, kafkaTimeout)
		fetches := client.PollFetches(patience)
		cancel()
		if err := fetches.Err(); err != nil {
			return err
		}
		for r := range fetches.RecordsAll() {
			if !r.Attrs.IsControl() && visit(r) {
				return nil
			}
			if r.Offset+1 >= ends[r.Partition] {
				delete(ends, r.Partition)
			}
		}
	}
	return nil
}

// consumeSince points the client at the partitions that have records from that
// time on, and returns their ends. An end includes open transactions, so the
// reader waits for the marker of a commit that is still on its way.
func consumeSince(ctx context.Context, client *kgo.Client, topic string, since time.Time) (map[int32]int64, error) {
	ctx, cancel := context.WithTimeout(ctx, kafkaTimeout)
	defer cancel()
	admin := kadm.NewClient(client)
	starts, err := checked(admin.ListOffsetsAfterMilli(ctx, since.UnixMilli(), topic))
	if err != nil {
		return nil, err
	}
	listed, err := checked(admin.ListEndOffsets(ctx, topic))
	if err != nil {
		return nil, err
	}
	from, ends := map[int32]kgo.Offset{}, map[int32]int64{}
	for partition, end := range listed[topic] {
		if start := starts[topic][partition].Offset; start < end.Offset {
			from[partition], ends[partition] = kgo.NewOffset().At(start), end.Offset
		}
	}
	client.AddConsumePartitions(map[string]map[int32]kgo.Offset{topic: from})
	return ends, nil
}

func checked(listed kadm.ListedOffsets, err error) (kadm.ListedOffsets, error) {
	if err == nil {
		err = listed.Error()
	}
	return listed, err
}
