package kafkaclient

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/backoff"
)

const (
	sweepEvery = 2 * time.Second
	// repairAfter is the least time that a transaction hangs before a watchdog repairs it, since two
	// sweeps must find it. A producer that sees its markers sooner knows that no repair is on its way.
	repairAfter = sweepEvery
	// longestTransaction is a little over the most that a broker allows by default. A producer that
	// we know nothing about may rightly hold a partition for that long.
	longestTransaction = 16 * time.Minute
)

// Watchdog repairs hanging transactions whose producer is idle or gone for good, and reports those
// that it cannot repair. Any number may watch the same topics.
type Watchdog struct {
	cluster Cluster
	log     *slog.Logger
	level   atomic.Int32
	trouble atomic.Pointer[error]

	// clearAt is where the partitions ended at the last sweep, if that found nothing blocked.
	clearAt map[partition]int64

	// What readers could not get past at the last sweep.
	partitions map[partition]blockage
	positions  map[position]blockage
	hanging    []coordinatorView
}

type blockage struct {
	offset   int64
	metadata string // of a position
	since    time.Time
}

type position struct {
	group string
	partition
}

// NewWatchdog watches c.Topics, and the positions of the groups in them. Groups are full names.
func NewWatchdog(c Cluster, groups []string, log *slog.Logger) *Watchdog {
	c.groups = groups
	return &Watchdog{cluster: c, log: log}
}

// TransactionVersion is the cluster's transaction.version. It is 0 until Run has connected, and where there is none.
func (w *Watchdog) TransactionVersion() int { return int(w.level.Load()) }

// Ready names a transaction that needs an operator. An outage of Kafka does not fail it.
func (w *Watchdog) Ready(context.Context) error {
	if trouble := w.trouble.Load(); trouble != nil {
		return *trouble
	}
	return nil
}

// Run watches until ctx ends. It rides out every outage.
func (w *Watchdog) Run(ctx context.Context) error {
	var in inspector
	if backoff.Retry(ctx, w.log, "ask Kafka about its transactions", func() (err error) {
		in, err = w.connect(ctx)
		return err
	}) != nil {
		return nil
	}
	defer in.client.Close()
	w.log.Info("watching Kafka's transactions", "transaction_version", in.transactionVersion)

	for backoff.Sleep(ctx, sweepEvery) == nil {
		trouble, err := w.sweep(ctx, in)
		if err != nil {
			// The clients that do the work report an outage. A block that spans one proves nothing.
			w.log.Debug("cannot look for hanging transactions", "error", err)
			w.partitions, w.positions = nil, nil
			continue
		}
		if before := w.trouble.Swap(&trouble); trouble != nil && (before == nil || *before == nil) {
			w.log.Error("readers are held up until an operator acts", "error", trouble)
		}
	}
	return nil
}

func (w *Watchdog) connect(ctx context.Context) (in inspector, err error) {
	in = newInspector(w.cluster, w.log)
	if in.features, err = w.cluster.features(ctx); err != nil {
		return in, err
	}
	w.level.Store(int32(in.transactionVersion))
	in.client, err = w.cluster.NewClient(kgo.MaxVersions(in.versions()))
	return in, err
}

// sweep repairs what has blocked readers since the last sweep. While nothing has, it asks only for offsets.
func (w *Watchdog) sweep(ctx context.Context, in inspector) (trouble, err error) {
	ctx, cancel := context.WithTimeout(ctx, w.cluster.CommitTimeout())
	defer cancel()
	began := time.Now()
	partitions, err := in.partitions(ctx, w.cluster.Topics...)
	if err != nil {
		return nil, err
	}
	// A partition without a leader must not hide the others.
	ends, err := in.offsets(ctx, highWatermark, slices.Values(partitions))
	if len(ends) == 0 {
		return nil, err
	}
	if maps.Equal(ends, w.clearAt) {
		return nil, nil // every transaction of ours writes a record, so there has been none
	}
	w.clearAt = nil
	sawAll := w.noteBlockedPartitions(ctx, in, ends)
	if err := w.noteBlockedPositions(ctx, in, partitions); err != nil {
		return nil, err
	}
	if sawAll && len(w.partitions) == 0 && len(w.positions) == 0 {
		w.clearAt = ends
	}

	// By now a crashed producer's transaction has timed out, and a repair has had several tries.
	maxBlockedTime := 3 * w.cluster.CommitTimeout()
	var blocked bool
	for p, b := range w.positions {
		blocked = blocked || b.since.Before(began)
		if time.Since(b.since) > maxBlockedTime {
			trouble = fmt.Errorf("a transaction has held the position of group %s on %s since %s%s", p.group, p.partition, b.since.Format(time.TimeOnly), seeRunbook)
		}
	}
	for p, b := range w.partitions {
		blocked = blocked || b.since.Before(began)
		if time.Since(b.since) > longestTransaction {
			trouble = fmt.Errorf("a transaction has held %s at offset %d since %s%s", p, b.offset, b.since.Format(time.TimeOnly), seeRunbook)
		}
	}
	if !blocked {
		return nil, nil
	}

	// A repair depends on transaction.version, which an operator can change while we run.
	if now, err := askFeatures(ctx, in.client); err != nil {
		return nil, err
	} else if now != in.features {
		if in, err = w.connect(ctx); err != nil {
			return nil, err
		}
		defer in.client.Close()
	}
	hanging, err := w.repairIdle(ctx, in, partitions)
	if errors.Is(err, ErrHanging) {
		return err, nil
	}
	for _, o := range hanging {
		if b, ok := w.partitions[o.partition]; ok && time.Since(b.since) > maxBlockedTime {
			trouble = errors.Join(fmt.Errorf("the transaction of producer %d on %s from offset %d hangs, and its repair fails%s",
				o.id, o.partition, o.firstOffset, seeRunbook), err)
		}
	}
	if err != nil {
		w.log.Debug("cannot repair a transaction", "error", err)
	}
	return trouble, nil
}

func (w *Watchdog) noteBlockedPartitions(ctx context.Context, in inspector, ends map[partition]int64) (sawAll bool) {
	stable, _ := in.offsets(ctx, lastStableOffset, maps.Keys(ends))
	blocked := map[partition]blockage{}
	for p, offset := range stable {
		if before, ok := w.partitions[p]; ok && before.offset == offset {
			blocked[p] = before
		} else if offset < ends[p] {
			blocked[p] = blockage{offset: offset, since: time.Now()}
		}
	}
	w.partitions = blocked
	return len(stable) == len(ends)
}

func (w *Watchdog) noteBlockedPositions(ctx context.Context, in inspector, partitions []partition) error {
	blocked := map[position]blockage{}
	for _, group := range w.cluster.groups {
		held, err := in.unstable(ctx, group, partitions)
		if err != nil {
			return err
		}
		if len(held) == 0 {
			continue
		}
		// A busy group is often inside a transaction. A position that moves is not blocked.
		committed, err := kadm.NewClient(in.client).FetchOffsets(ctx, group)
		if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
			return fmt.Errorf("read the positions of group %s: %w", group, err)
		}
		for _, p := range held {
			now, _ := committed.Lookup(p.topic, p.index)
			b, ok := w.positions[position{group, p}]
			if !ok || b.offset != now.At || b.metadata != now.Metadata {
				b = blockage{now.At, now.Metadata, time.Now()}
			}
			blocked[position{group, p}] = b
		}
	}
	w.positions = blocked
	return nil
}

// repairIdle returns the transactions that are open although their coordinator has finished with them,
// and repairs those that it found last time too. It leaves other applications' ids alone: their producers
// do not wait for markers, so the stored outcome may be that of a later transaction.
func (w *Watchdog) repairIdle(ctx context.Context, in inspector, partitions []partition) (all []openTransaction, failures error) {
	foundBefore := w.hanging
	w.hanging = nil
	open, _, err := in.openAnywhere(ctx, partitions)
	if err != nil || len(open) == 0 {
		return nil, err
	}
	var producers []int64
	for _, o := range open {
		producers = append(producers, o.id)
	}
	// One coordinator that is away must not hide the ids of the others.
	ids, failures := kadm.NewClient(in.client).ListTransactions(ctx, producers, []string{stateEmpty, stateCompleteCommit, stateCompleteAbort})
	for id := range ids {
		if !in.cluster.owns(id) {
			continue
		}
		view, err := in.describe(ctx, id)
		if err != nil || !view.idle() {
			failures = errors.Join(failures, err)
			continue
		}
		hanging, hidden, err := in.hanging(ctx, view, partitions)
		// Every application's positions share one topic, and those of other groups hold none of our readers up.
		ours := in.cluster.groupOf(id) != "" || slices.ContainsFunc(hanging, func(o openTransaction) bool { return o.topic != offsetsTopic })
		if len(hanging) > 0 && ours {
			all, w.hanging = append(all, hanging...), append(w.hanging, view)
			if slices.Contains(foundBefore, view) {
				err = in.repair(ctx, view, hanging, hidden)
			}
		}
		failures = errors.Join(failures, err)
	}
	return all, failures
}
