package audit

import (
	"context"
	"maps"
	"time"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/text"
)

// The names of the sources.
const (
	ordersSource    = "order-api"
	topicsSource    = "topics"
	providerSource  = "provider"
	aggregateSource = "aggregate"
)

// A source is somewhere that orders can be seen. Each is read by a goroutine of
// its own, so one that hangs holds up no other.
type source interface {
	// read sends what is new since p, moving p on as it goes.
	read(ctx context.Context, p *progress, out *feed) error
	close()
}

// progress is how far a source has been read.
type progress struct {
	// Through is a time at which the source held nothing that is still unread.
	Through       millis `json:"through"`
	ReadableSince millis `json:"readable_since"`
	Error         string `json:"error,omitempty"`

	// A list is read twice: at its head, and by a sweep that follows at a distance.
	HeadID    string `json:"head_id,omitempty"`
	SweptID   string `json:"swept_id,omitempty"`
	HeadTime  millis `json:"head_time,omitempty"`
	SweptTime millis `json:"swept_time,omitempty"`

	// Next holds the offsets to read from.
	Next offsets `json:"next,omitempty"`
	// Passed holds the offsets below which the pipeline's consumers will handle
	// nothing more. A topic that nobody consumes is left out.
	Passed offsets `json:"passed,omitempty"`
	// BlindBefore bounds the times of records that were deleted unread.
	BlindBefore map[stage]millis `json:"blind_before,omitempty"`
}

type offsets map[stage]map[int32]int64

func (o offsets) set(s stage, partition int32, offset int64) {
	if o[s] == nil {
		o[s] = map[int32]int64{}
	}
	o[s][partition] = offset
}

// holds reports whether the record still lies ahead of its topic's consumer.
func (p progress) holds(record *mark) bool {
	passed, consumed := p.Passed[record.stage]
	return consumed && record.offset >= passed[record.partition]
}

// clone shares Passed, which is only ever replaced whole.
func (p progress) clone() progress {
	next, blind := offsets{}, map[stage]millis{}
	for s, partitions := range p.Next {
		next[s] = maps.Clone(partitions)
	}
	maps.Copy(blind, p.BlindBefore)
	p.Next, p.BlindBefore = next, blind
	return p
}

// A batch is stored whole or not at all.
type batch struct {
	source      string
	sightings   []sighting
	undecodable []mark
	progress    *progress     // with the batch read; nil leaves it as it is
	stored      chan struct{} // ends a round, and is closed once that is stored
}

// A feed takes one source's batches to the bookkeeper.
type feed struct {
	source  string
	batches chan<- batch
}

func (f *feed) send(ctx context.Context, b batch) error {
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

// follow reads a source in rounds until ctx ends.
func (s *Service) follow(ctx context.Context, src source, p progress, out *feed) {
	defer src.close()
	for {
		if p.Error != "" {
			p.ReadableSince = now()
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
		if p.Error = ""; err != nil {
			p.Error = text.Clean(err.Error(), 300)
		}

		stored := make(chan struct{})
		if out.send(ctx, batch{progress: &p, stored: stored}) != nil {
			return
		}
		select {
		case <-stored:
		case <-ctx.Done():
		}
		// All sources wake together, so that an order's sightings share a write.
		if backoff.Sleep(ctx, time.Until(time.Now().Truncate(s.cfg.Interval).Add(s.cfg.Interval))) != nil {
			return
		}
	}
}
