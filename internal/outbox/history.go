package outbox

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
)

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

func readSince(ctx context.Context, cluster kafka.Config, topic string, since time.Time, visit func(*kgo.Record) (done bool)) error {
	reader, err := cluster.NewReader(topic)
	if err != nil {
		return err
	}
	defer reader.Close()
	from, err := reader.At(ctx, since)
	if err != nil {
		return err
	}
	return reader.Read(ctx, from, visit)
}
