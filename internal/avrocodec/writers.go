package avrocodec

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
)

const (
	// These bound the schemas that one subject remembers, by number and by their text.
	maxRemembered      = 128
	maxRememberedBytes = 4 * maxSchemaBytes

	maxFetches = 8 // at once, for one subject
)

// Fetch returns the schema that a record names. A registered schema never changes, so it is fetched once.
func (s *Subject) Fetch(ctx context.Context, ref SchemaRef) (version *Version, err error) {
	if version = s.versions.get(ref); version == nil {
		if version, err = s.fetchShared(ctx, ref); err != nil {
			return nil, err
		}
	}
	if version.Unusable != nil {
		return nil, Undecodable("%s: %w", ref, version.Unusable)
	}
	return version, nil
}

// Cached returns the schema with that id if it is remembered, and otherwise nil.
func (s *Subject) Cached(id uint32) *Version { return s.versions.get(SchemaRef{ID: id}) }

// Load turns an answer of [Subject.LookUp] into a version, and remembers it.
func (s *Subject) Load(ctx context.Context, found Registered) (*Version, error) {
	version, err := s.build(ctx, found, nil)
	if err != nil {
		return nil, s.Registry.Explain(err)
	}
	s.versions.add(SchemaRef{ID: version.ID}, version)
	return version, nil
}

func (s *Subject) fetchShared(ctx context.Context, ref SchemaRef) (*Version, error) {
	if ref.byGUID && s.noGUIDs {
		return nil, Undecodable("%s is named by GUID, and this registry has no GUIDs", ref)
	}
	// Callers share the fetch, so none of them may cancel it. The registry's timeout ends it.
	fetched := s.fetches.DoChan(ref.path(), func() (any, error) {
		return s.fetchOnce(context.WithoutCancel(ctx), ref)
	})
	select {
	case <-ctx.Done():
		return nil, fmt.Errorf("fetch %s: %w", ref, ctx.Err())
	case result := <-fetched:
		version, _ := result.Val.(*Version)
		return version, result.Err
	}
}

func (s *Subject) fetchOnce(ctx context.Context, ref SchemaRef) (*Version, error) {
	select {
	case s.slots <- struct{}{}:
		defer func() { <-s.slots }()
	case <-time.After(requestTimeout):
		return nil, s.Registry.Explain(context.DeadlineExceeded)
	}
	if version := s.versions.get(ref); version != nil {
		return version, nil // another fetch ended since the caller looked
	}
	if err := s.mayAsk(ctx, ref); err != nil {
		return nil, err
	}

	began := time.Now()
	version, err := s.download(ctx, ref)
	if err != nil && !isMissing(err) {
		// The failure is this schema's own only if the registry answers another
		// question between two of them. One alone could be the end of an outage.
		if StatusOf(err) == http.StatusTooManyRequests {
			return nil, s.Registry.Explain(err)
		}
		if _, probeErr := s.numbers(ctx); probeErr != nil {
			return nil, s.Registry.Explain(err)
		}
		version, err = s.download(ctx, ref)
	}
	if err == nil {
		s.versions.add(ref, version)
		return version, nil
	}
	if isMissing(err) {
		err = missingError{Undecodable("the registry has no %s, or lacks one that it refers to", ref)}
	} else {
		err = fmt.Errorf("%w, %s: %s", ErrWithheld, ref, s.Registry.Explain(err).Error())
	}
	s.refusals.add(ref, err, time.Since(began))
	return nil, err
}

func (s *Subject) download(ctx context.Context, ref SchemaRef) (*Version, error) {
	// With the subject, the registry also finds an id in the subject's context.
	// Without it, it finds one that was registered under any other subject.
	found, err := s.Registry.ask(sr.WithParams(ctx, sr.Subject(s.Name)), http.MethodGet, ref.path(), nil)
	if isMissing(err) {
		found, err = s.Registry.ask(ctx, http.MethodGet, ref.path(), nil)
	}
	found.ID = ref.ID // this answer need not repeat it
	return s.build(ctx, found, err)
}

func isMissing(err error) bool {
	return IsNotFound(err, sr.ErrSchemaNotFound, sr.ErrSubjectNotFound, sr.ErrVersionNotFound)
}

// missingError is both the ErrUndecodable that it wraps, and ErrWithheld.
type missingError struct{ error }

func (e missingError) Unwrap() []error { return []error{e.error, ErrWithheld} }

// versionCache forgets versions at random when it is full.
type versionCache struct {
	adding sync.Mutex
	known  atomic.Pointer[map[SchemaRef]*Version] // replaced whole, so that readers take no lock
}

func (c *versionCache) get(ref SchemaRef) *Version {
	if known := c.known.Load(); known != nil {
		return (*known)[ref]
	}
	return nil
}

func (c *versionCache) add(ref SchemaRef, version *Version) {
	c.adding.Lock()
	defer c.adding.Unlock()
	next, size := map[SchemaRef]*Version{ref: version}, version.bytes()
	if known := c.known.Load(); known != nil {
		for ref, kept := range *known {
			if next[ref] == nil && len(next) < maxRemembered && size+kept.bytes() <= maxRememberedBytes {
				next[ref], size = kept, size+kept.bytes()
			}
		}
	}
	c.known.Store(&next)
}

func (v *Version) bytes() int {
	if v.Schema == nil {
		return 0
	}
	return v.Schema.bytes
}
