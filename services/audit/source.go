package audit

import (
	"context"
	"maps"
	"time"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/text"
)

// These bound the look-ups of single orders in a round, so that they never keep a source from its list.
const (
	maxLookUpOrders   = 4000
	maxLookUpRequests = 100
)

// The names of the sources.
const (
	ordersSource    = "order-api"
	topicsSource    = "topics"
	providerSource  = "provider"
	lettersSource   = "dead-letters"
	aggregateSource = "aggregate"
)

// A source is somewhere that orders can be seen. Each is read by a goroutine of
// its own, so one that hangs holds up no other.
type source interface {
	// read sends what is new since p, moving p on as it goes.
	read(ctx context.Context, p *progress, out *batchSender) error
	close()
}

// progress is how far a source has been read.
type progress struct {
	// Through is the source's watermark: all that it held at this time has been read.
	Through       millis.Time `json:"through"`
	ReadableSince millis.Time `json:"readable_since"`
	Error         string      `json:"error,omitempty"`
	RestsUntil    millis.Time `json:"rests_until,omitempty"` // set while the provider is left unread
	Refreshed     millis.Time `json:"refreshed,omitempty"`   // the last request for a refresh that it has answered

	// HeldAt is when the order API last said that it keeps orders from Kafka for an upgrade.
	HeldAt millis.Time `json:"held_at,omitempty"`
	// Horizon is the time from before which the order API may have pruned an order.
	Horizon millis.Time `json:"horizon,omitempty"`

	// A list is read twice: new items at its head, and the same items again by a sweep, sweepLag
	// later. The order API's list goes by id, and the provider's by time.
	HeadID    string      `json:"head_id,omitempty"`
	SweptID   string      `json:"swept_id,omitempty"`
	HeadTime  millis.Time `json:"head_time,omitempty"`
	SweptTime millis.Time `json:"swept_time,omitempty"`
	// RefundsTime is when the provider's new refunds were last listed, and ReturnsTime when all that can still fail were.
	RefundsTime millis.Time `json:"refunds_time,omitempty"`
	ReturnsTime millis.Time `json:"returns_time,omitempty"`

	// Next holds the offsets to read from.
	Next offsets `json:"next,omitempty"`
	// Passed holds the offsets below which the pipeline's consumers will handle
	// nothing more. A topic that nobody consumes is left out.
	Passed offsets `json:"passed,omitempty"`
	// BlindBefore says, for a stage, that records up to that time were deleted unread.
	BlindBefore map[stage]millis.Time `json:"blind_before,omitempty"`
	// TopicIDs tell a topic from one that has replaced it. Replaced says when the audit last found that.
	TopicIDs map[stage]string      `json:"topic_ids,omitempty"`
	Replaced map[stage]millis.Time `json:"replaced,omitempty"`
}

type offsets map[stage]map[int32]int64

func (o offsets) set(s stage, partition int32, offset int64) {
	if o[s] == nil {
		o[s] = map[int32]int64{}
	}
	o[s][partition] = offset
}

// awaitsConsumer reports whether the record still lies ahead of its topic's consumer.
func (p progress) awaitsConsumer(record *event) bool {
	passed, consumed := p.Passed[record.stage]
	return consumed && record.at > p.Replaced[record.stage] && record.offset >= passed[record.partition]
}

// clone shares Passed, TopicIDs and Replaced, which are never changed in place.
func (p progress) clone() progress {
	next, blind := offsets{}, map[stage]millis.Time{}
	for s, partitions := range p.Next {
		next[s] = maps.Clone(partitions)
	}
	maps.Copy(blind, p.BlindBefore)
	p.Next, p.BlindBefore = next, blind
	return p
}

// A batch is stored whole or not at all.
type batch struct {
	source       string
	observations []observation
	undecodable  []event
	progress     *progress     // the source's progress after this batch; nil leaves it as it is
	trouble      *string       // the source's error in the middle of a round, or "" once that has passed
	stored       chan struct{} // set on a round's last batch, and closed once that is stored
}

// A batchSender takes one source's batches to the writer.
type batchSender struct {
	source  string
	batches chan<- batch
}

func (f *batchSender) send(ctx context.Context, b batch) error {
	if b.source = f.source; b.progress != nil {
		b.progress = new(b.progress.clone())
	}
	select {
	case f.batches <- b:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// showTrouble has the report show an error that the source is still trying to get past, or with nil no longer.
func (f *batchSender) showTrouble(ctx context.Context, err error) {
	_ = f.send(ctx, batch{trouble: new(errorText(err))}) // it fails only when ctx ends
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return text.Clean(err.Error(), 300)
}

// readInRounds reads a source in rounds until ctx ends.
func (s *Service) readInRounds(ctx context.Context, src source, p progress, out *batchSender) {
	defer src.close()
	for {
		if p.Error != "" {
			p.ReadableSince = millis.Now()
		}
		err := src.read(ctx, &p, out)
		if ctx.Err() != nil {
			return
		}
		switch {
		case err != nil && p.Error == "":
			s.log.WarnContext(ctx, "the audit cannot read a source", "source", out.source, "error", err)
		case err == nil && p.Error != "":
			s.log.InfoContext(ctx, "the audit reads a source again", "source", out.source)
		}
		p.Error = errorText(err)

		stored := make(chan struct{})
		if out.send(ctx, batch{progress: &p, stored: stored}) != nil {
			return
		}
		select {
		case <-stored:
		case <-ctx.Done():
		}
		// All sources wake together, so that an order's observations share a write.
		if backoff.Sleep(ctx, time.Until(time.Now().Truncate(s.cfg.Interval).Add(s.cfg.Interval))) != nil {
			return
		}
	}
}
