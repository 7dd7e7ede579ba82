package avrocodec

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"sync"
	"time"

	"github.com/google/uuid"
)

// A refused schema is asked for again, so that a replay works once the registry relents. But
// 50,000 records must not make 50,000 requests, nor make those behind them wait for as many answers.
const (
	// Within a period, we stop asking for a schema that was refused this often.
	refusalPeriod    = time.Second
	maxRefusalsOfOne = 10
	// A schema for which the registry lets us time out is not asked for again for this long.
	restAfterTimeout = time.Minute

	// Refusals also fill a leaky bucket, each by a quarter of the time that it took, or by at least
	// minRefusalCost. While it holds more than a period, we ask only for the subject's own versions.
	minRefusalCost = refusalPeriod / 50
)

type refusal struct {
	err   error
	count int
	until time.Time
}

// refusals counts the schemas that the registry has refused lately.
type refusals struct {
	mu      sync.Mutex
	until   time.Time // the end of this period
	emptyAt time.Time // of the leaky bucket
	byRef   map[SchemaRef]refusal

	listing  sync.Mutex
	listedAt time.Time
	listErr  error
	listed   map[int][2]SchemaRef // the id and the GUID of the subject's versions, by number
}

func (r *refusals) add(ref SchemaRef, err error, took time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.turnPeriod()
	next := refusal{err: err, count: r.byRef[ref].count + 1, until: r.until}
	if took >= requestTimeout {
		next.count, next.until = maxRefusalsOfOne, time.Now().Add(restAfterTimeout)
	}
	r.byRef[ref] = next
	r.emptyAt = time.Now().Add(max(time.Until(r.emptyAt), 0) + max(took/4, minRefusalCost))
}

// turnPeriod begins a new period if this one is over.
func (r *refusals) turnPeriod() {
	now := time.Now()
	if now.Before(r.until) {
		return
	}
	if r.byRef == nil {
		r.byRef = map[SchemaRef]refusal{}
	}
	maps.DeleteFunc(r.byRef, func(_ SchemaRef, old refusal) bool { return !now.Before(old.until) })
	r.until = now.Add(refusalPeriod)
}

// mayAsk returns nil, or the error to give for a schema without asking for it.
func (s *Subject) mayAsk(ctx context.Context, ref SchemaRef) error {
	r := &s.refusals
	r.mu.Lock()
	r.turnPeriod()
	last, flooded := r.byRef[ref], time.Until(r.emptyAt) > refusalPeriod
	r.mu.Unlock()
	if last.count >= maxRefusalsOfOne {
		return last.err
	}
	if !flooded {
		return nil
	}

	// A good producer's schema is a version of the subject, which tells it from the flood.
	r.listing.Lock()
	defer r.listing.Unlock()
	if time.Since(r.listedAt) >= refusalPeriod {
		r.listErr = s.relist(ctx)
		r.listedAt = time.Now()
	}
	if r.listErr != nil {
		return s.Registry.Explain(r.listErr)
	}
	for _, names := range r.listed {
		if ref == names[0] || ref == names[1] {
			return nil
		}
	}
	return fmt.Errorf("%w, %s: it is no version of subject %s, and was not asked for among so many that the registry refuses", ErrWithheld, ref, s.Name)
}

// relist asks only about the versions that are new since it last did.
func (s *Subject) relist(ctx context.Context) error {
	numbers, err := s.numbers(ctx)
	if err != nil {
		return err
	}
	listed := map[int][2]SchemaRef{}
	for _, number := range numbers {
		if names, ok := s.refusals.listed[number]; ok {
			listed[number] = names
		} else if found, err := s.Registry.ask(ctx, http.MethodGet, versionPath(s.Name, number), nil); err == nil {
			guid, _ := uuid.Parse(found.GUID) // an older registry has none
			listed[number] = [2]SchemaRef{{ID: found.ID}, {byGUID: true, guid: guid}}
		}
	}
	s.refusals.listed = listed
	return nil
}
