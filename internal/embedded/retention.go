package embedded

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/payonce/internal/backoff"
)

// limits bound the memory of a demo that is left running. kfake keeps an index
// entry in memory for every batch, and without a folder the batch too.
type limits struct {
	partitionBytes int64 // past this size, a partition loses the oldest records that have been read
	backlogBytes   int64 // how far unread records may take all partitions together past that size
	every          time.Duration
}

var defaultLimits = limits{partitionBytes: 16 << 20, backlogBytes: 256 << 20, every: 2 * time.Second}

// A trimmer keeps a broker within its limits. When it cannot do so by dropping
// records that were read, it applies back-pressure: the partitions with a
// backlog refuse writes, with an error that producers retry.
type trimmer struct {
	limits
	cluster *kfake.Cluster
	admin   *kadm.Client

	refusals *kfake.FaultHandle // nil while every write is taken
}

func (t *trimmer) run(ctx context.Context) {
	for backoff.Sleep(ctx, t.every) == nil {
		if err := t.trim(ctx); err != nil && ctx.Err() == nil {
			slog.Warn("the embedded broker could not trim its topics", "error", err)
		}
	}
}

func (t *trimmer) trim(ctx context.Context) error {
	// This applies the topics' own retention settings. kfake's cleaner does not
	// start with a broker that loads its topics from a folder.
	t.cluster.ApplyRetention()
	topics, err := t.admin.ListTopics(ctx)
	if err != nil {
		return err
	}
	var backlog int64
	var behind []kfake.Fault
	for topic := range topics {
		for _, p := range t.cluster.PartitionInfos(topic) {
			excess := p.NumBytes - t.partitionBytes
			if excess <= 0 {
				continue
			}
			read, err := t.readUpTo(ctx, topic, p.Partition)
			if err != nil {
				return err
			}
			// Records are taken to be of one size. The next round corrects a cut that was too short.
			share := float64(excess) / float64(p.NumBytes)
			cut := p.LogStartOffset + int64(math.Ceil(share*float64(p.HighWatermark-p.LogStartOffset)))
			if read < cut {
				cut, backlog = read, backlog+excess
				behind = append(behind, kfake.Fault{
					Keys: []kmsg.Key{kmsg.Produce}, Topic: topic, Partitions: []int32{p.Partition}, Err: kerr.KafkaStorageError, Count: -1,
				})
			}
			if cut > p.LogStartOffset {
				_ = t.cluster.DeleteRecords(topic, p.Partition, cut) // fails only if a client has deleted them first
			}
		}
	}
	if backlog <= t.backlogBytes {
		behind = nil
	}
	t.refuse(behind)
	return nil
}

// readUpTo returns the offset that every group which reads a partition has
// passed. It is 0 when no group reads it.
func (t *trimmer) readUpTo(ctx context.Context, topic string, partition int32) (int64, error) {
	if info := t.cluster.TopicInfo(topic); info != nil && *cmp.Or(info.Configs["cleanup.policy"], new("")) == "compact" {
		return math.MaxInt64, nil // only its newest records matter, and kfake would keep their markers for ever
	}
	groups, err := t.admin.ListGroups(ctx)
	if err != nil {
		return 0, err
	}
	read, readers := int64(math.MaxInt64), 0
	for name, listed := range groups {
		group := t.cluster.GroupInfo(name)
		if group == nil {
			continue
		}
		commit, reads := group.Commits[topic][partition]
		if listed.ProtocolType == "" && (commit.Offset <= 0 || strings.HasSuffix(name, "_outbox-relay")) {
			continue // it has never had a member: an outbox relay keeps its token and its count in such a commit
		}
		for _, member := range group.Members {
			reads = reads || len(member.Assignment[topic]) > 0
		}
		if reads {
			read, readers = min(read, commit.Offset), readers+1
		}
	}
	if readers == 0 {
		return 0, nil
	}
	return read, nil
}

// refuse changes which partitions refuse writes. It installs the new rule before it removes the old
// one, so that no write slips through in between.
func (t *trimmer) refuse(writes []kfake.Fault) {
	earlier := t.refusals
	if t.refusals = nil; len(writes) > 0 {
		t.refusals = t.cluster.Fault(writes...)
		if earlier == nil {
			slog.Warn("the embedded broker is full of unread records, and holds writes back: "+
				"read the topic, or delete it or the group that is behind", "topic", writes[0].Topic)
		}
	}
	if earlier != nil {
		earlier.Remove()
	}
}
