package txkafka

import (
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/kafkaclient"
)

// lazyCommit is how long a position may wait when there are no outputs. Nobody
// is waiting for it: it only saves work after a crash.
const lazyCommit = 500 * time.Millisecond

var errMemberReplaced = errors.New("the group took this member back under a new id, so others may have had its partitions")

// batch is everything finished since the last commit, as of one instant.
type batch struct {
	parts     []batchPart
	outputs   []*kgo.Record
	positions []kafkaclient.Position
}

type batchPart struct {
	partition *partition
	version   int
	outputs   int
}

// commitLoop commits whatever has finished: soon if it has outputs, otherwise lazily.
func (s *session) commitLoop() {
	pace := commitPace{Tuning: s.cfg.Tuning}
	for failures := 0; ; {
		select {
		case <-s.scheduler.changed:
		case <-s.ctx.Done():
			return
		}
		select {
		case <-s.scheduler.staged:
		case <-time.After(lazyCommit):
		case <-s.ctx.Done():
		}

		started := time.Now()
		s.commitMu.Lock()
		b := s.scheduler.snapshot()
		err := s.commit(b)
		s.commitMu.Unlock()

		pause := pace.rest(b.outputs, time.Since(started))
		if err == nil {
			failures = 0
		} else {
			failures++
			pause = backoff.Delay(failures)
			signal(s.scheduler.changed)
			signal(s.scheduler.staged)
		}
		if failures != 1 { // one abort is usual in a rebalance
			s.health.set(&s.health.commits, err)
		}
		_ = backoff.Sleep(s.ctx, pause)
	}
}

// commit writes the outputs of finished records together with the positions
// that say they are finished. The caller has held commitMu since it took the snapshot.
func (s *session) commit(b batch) error {
	if err := s.ctx.Err(); err != nil || len(b.parts) == 0 {
		return err
	}

	// Kafka checks the member and its generation, but not that it still owns these partitions.
	member, generation := s.consumer.GroupMetadata()
	for _, part := range b.parts {
		if part.partition.member != member || member == "" {
			s.end(errMemberReplaced)
			return errMemberReplaced
		}
	}

	offsets := kafkaclient.Offsets{Group: s.cfg.Group, MemberID: member, Generation: generation, Positions: b.positions}
	err := s.commitWithFallbacks(b, offsets)
	s.writeFailure.note(err)
	switch {
	case err == nil:
		s.cfg.Observer.Committed()
		s.scheduler.committed(b)
	case errors.Is(err, kafkaclient.ErrAborted):
		// The scheduler still holds the batch, and the next snapshot includes it.
		s.cfg.Observer.CommitAborted()
		s.logAbort.Do(func() { s.log.Warn("commit refused; will try again", "error", err) })
	default:
		// Sending it again could double the outputs, and dropping it could lose them.
		s.cfg.Observer.CommitUnknown()
		s.end(err)
	}
	return err
}

// commitLastTime tries a few times, since members that stop together keep the
// group rebalancing.
func (s *session) commitLastTime() {
	for failures := 1; failures < 5 && errors.Is(s.commit(s.scheduler.snapshot()), kafkaclient.ErrAborted); failures++ {
		_ = backoff.Sleep(s.ctx, backoff.Delay(failures))
	}
}

func (sc *scheduler) snapshot() batch {
	sc.mu.Lock()
	defer sc.mu.Unlock()

	var b batch
	for _, p := range sc.partitions {
		if p.version == p.committedVersion {
			continue
		}
		offset, metadata := p.progress.checkpoint()
		b.positions = append(b.positions, kafkaclient.Position{Topic: sc.topic, Partition: p.id, Offset: offset, Metadata: metadata})
		b.outputs = append(b.outputs, p.outputs...)
		b.parts = append(b.parts, batchPart{partition: p, version: p.version, outputs: len(p.outputs)})
	}
	return b
}

func (sc *scheduler) committed(b batch) {
	sc.mu.Lock()
	defer sc.mu.Unlock()

	for i, part := range b.parts {
		p := part.partition
		if p.dropped {
			continue
		}
		for _, output := range p.outputs[:part.outputs] {
			sc.addHeldBytes(p, -heldSize(output))
		}
		p.outputs = slices.Delete(p.outputs, 0, part.outputs)
		p.committedVersion, p.committedOffset = part.version, b.positions[i].Offset
	}
	sc.advance()
}
