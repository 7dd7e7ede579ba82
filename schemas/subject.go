package schemas

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
)

// latestFor is how long a subject's newest version is believed to be the newest.
const latestFor = 10 * time.Second

// ErrNotRegistered marks a schema that is not a usable version of a subject.
var ErrNotRegistered = errors.New("not a usable schema")

// Subject gives the schemas of a topic's values, for code that has no Go type
// for them. It registers nothing, and is safe for concurrent use.
type Subject struct {
	registry *Registry
	name     string

	byText memo[string]    // versions of this subject
	byID   memo[int]       // versions of this subject
	byRef  memo[schemaRef] // any schema that a record has named

	mu       sync.Mutex
	latest   *Version
	latestAt time.Time
}

// Version is a registered schema. It converts values to and from JSON.
type Version struct {
	id     uint32
	text   string
	schema *Schema
}

// ID returns the registry's id for the schema.
func (v *Version) ID() int { return int(v.id) }

// NewSubject returns the subject for a topic, given by its full name. It makes
// no request.
func NewSubject(r *Registry, topic string) *Subject {
	return &Subject{registry: r, name: subjectOf(topic)}
}

// Latest returns the newest version, or nil when the topic has no schema. While
// the registry is away, it returns the last one that it saw.
func (s *Subject) Latest(ctx context.Context) (*Version, error) {
	s.mu.Lock()
	known, fresh := s.latest, time.Since(s.latestAt) < latestFor
	if known != nil && !fresh {
		s.latestAt = time.Now() // one caller asks, and the others go on meanwhile
	}
	s.mu.Unlock()
	if known != nil && fresh {
		return known, nil
	}

	var found registered
	err := s.registry.client.Do(ctx, http.MethodGet, s.path()+"/versions/latest", nil, &found)
	switch {
	case err != nil && known != nil:
		return known, nil
	case isNotFound(err, sr.ErrSubjectNotFound):
		return nil, nil
	case err != nil:
		return nil, s.registry.fault(err)
	}
	latest, err := newVersion(found)
	if err != nil {
		return nil, fmt.Errorf("%w: the newest version of subject %s: %w", ErrNotRegistered, s.name, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latest, s.latestAt = latest, time.Now()
	return latest, nil
}

// ByText returns the version that has this schema.
func (s *Subject) ByText(ctx context.Context, text string) (*Version, error) {
	return s.byText.get(text, func() (*Version, error) {
		if _, err := Parse(text); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrNotRegistered, err)
		}
		var found registered
		err := s.registry.client.Do(ctx, http.MethodPost, s.path(), sr.Schema{Schema: text}, &found)
		refusal, _ := errors.AsType[*sr.ResponseError](err)
		switch {
		case isNotFound(err, sr.ErrSubjectNotFound), isNotFound(err, sr.ErrSchemaNotFound),
			refusal != nil && refusal.StatusCode == http.StatusUnprocessableEntity:
			return nil, fmt.Errorf("%w: it is not registered under subject %s", ErrNotRegistered, s.name)
		case err != nil:
			return nil, s.registry.fault(err)
		case found.Schema == "":
			return nil, s.registry.fault(errNoSchema)
		}
		version, err := newVersion(found)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrNotRegistered, err)
		}
		return version, nil
	})
}

// ByID returns the version that has this id.
func (s *Subject) ByID(ctx context.Context, id int) (*Version, error) {
	return s.byID.get(id, func() (*Version, error) {
		if id < 0 || id > math.MaxInt32 {
			return nil, fmt.Errorf("%w: no registry can have schema %d", ErrNotRegistered, id)
		}
		anywhere, err := s.fetch(ctx, schemaRef{id: uint32(id)})
		if errors.Is(err, ErrUndecodable) {
			return nil, fmt.Errorf("%w: schema %d is not registered under subject %s", ErrNotRegistered, id, s.name)
		}
		if err != nil {
			return nil, err
		}
		if _, err := s.ByText(ctx, anywhere.text); err != nil {
			return nil, err
		}
		return anywhere, nil
	})
}

// Check demands that a value in the Confluent wire format be exactly one value
// of one of the subject's versions, and returns it in Avro's JSON encoding.
func (s *Subject) Check(ctx context.Context, value []byte) ([]byte, error) {
	ref, body, err := unframe(value, nil)
	if err != nil {
		return nil, err
	}
	version, err := s.ByID(ctx, int(ref.id))
	if err != nil {
		return nil, err
	}
	return version.toJSON(body)
}

// ToJSON returns a record's value in Avro's JSON encoding, under the schema that
// it was written with. Its arguments and errors are those of [Codec.Decode].
func (s *Subject) ToJSON(ctx context.Context, value, schemaIDHeader []byte) ([]byte, error) {
	ref, body, err := unframe(value, schemaIDHeader)
	if err != nil {
		return nil, err
	}
	version, err := s.fetch(ctx, ref)
	if err != nil {
		return nil, err
	}
	return version.toJSON(body)
}

func (s *Subject) fetch(ctx context.Context, ref schemaRef) (*Version, error) {
	return s.byRef.get(ref, func() (*Version, error) {
		found, err := s.registry.fetch(ctx, ref)
		if err != nil {
			return nil, err
		}
		found.ID = ref.id // this answer need not repeat it
		version, err := newVersion(found)
		if err != nil {
			return nil, undecodable("%s: %w", ref, err)
		}
		return version, nil
	})
}

func (s *Subject) path() string { return "/subjects/" + url.PathEscape(s.name) }

func newVersion(found registered) (*Version, error) {
	if found.unusable != nil {
		return nil, found.unusable
	}
	if found.Type != "" && !strings.EqualFold(found.Type, "AVRO") || len(found.References) > 0 {
		return nil, errors.New("only Avro schemas without references are supported")
	}
	schema, err := Parse(found.Schema)
	if err != nil {
		return nil, err
	}
	return &Version{id: found.ID, text: found.Schema, schema: schema}, nil
}

// memo remembers up to maxWriters versions, and no failures: a schema that is
// missing now may be registered later.
type memo[K comparable] struct {
	mu    sync.Mutex
	known map[K]*Version
}

func (m *memo[K]) get(key K, load func() (*Version, error)) (*Version, error) {
	m.mu.Lock()
	version := m.known[key]
	m.mu.Unlock()
	if version != nil {
		return version, nil
	}
	version, err := load()
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.known == nil || len(m.known) >= maxWriters {
		m.known = map[K]*Version{}
	}
	m.known[key] = version
	return version, nil
}
