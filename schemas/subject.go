package schemas

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
	"golang.org/x/sync/singleflight"
)

const (
	// latestFor is how long a subject's newest version is believed to be the newest.
	latestFor = 10 * time.Second
	// maxSearched bounds a search through a subject's versions, which begins with the newest.
	maxSearched = 100
)

// ErrNotRegistered marks a schema that is not a usable version of a subject.
var ErrNotRegistered = errors.New("not a usable schema")

// Subject gives the schemas of a topic's values. It registers nothing, and is safe for concurrent use.
type Subject struct {
	registry *Registry
	name     string
	event    *eventType // what the topic's consumers read; nil when it is not one of our topics
	noGUIDs  bool

	versions versionCache // any schema that a record has named
	fetches  singleflight.Group
	slots    chan struct{} // one for each fetch under way
	refusals refusals

	mu       sync.Mutex
	members  map[any]uint32 // the ids of this subject's versions, by id and by the digest of a text
	latest   *Version
	latestAt time.Time
}

// Version is a registered schema. It converts values to and from JSON.
type Version struct {
	id       uint32
	source   sr.Schema
	schema   *Schema
	reader   *reader // nil when the subject is not one of our events
	unusable error   // when set, there is no schema
}

// ID returns the registry's id for the schema.
func (v *Version) ID() int { return int(v.id) }

// NewSubject returns the subject for a topic, given by its full name. It makes no request.
func NewSubject(r *Registry, topic string) *Subject {
	return &Subject{registry: r, name: subjectOf(topic), slots: make(chan struct{}, maxFetches)}
}

// NewSubjectOf is [NewSubject] for a topic whose consumers read E. It gives out only
// versions that they can read, and those take only values that they can decode.
func NewSubjectOf[E Event](r *Registry, topic string) *Subject {
	s := NewSubject(r, topic)
	s.event = newEventType[E]()
	return s
}

// Latest returns the newest version that can be written, or nil when the topic has no
// schema. While the registry is away, it returns the last one that it saw.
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

	latest, err := s.newestWritable(ctx)
	if latest == nil {
		if known != nil {
			return known, nil
		}
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latest, s.latestAt = latest, time.Now()
	return latest, nil
}

func (s *Subject) newestWritable(ctx context.Context) (*Version, error) {
	latest, _, err := s.numbered(ctx, "latest")
	if s.event == nil {
		switch {
		case isNotFound(err, sr.ErrSubjectNotFound):
			return nil, nil
		case err != nil:
			return nil, s.registry.fault(err)
		}
		return latest.forWriting()
	}

	// Someone else's new version must not stop callers who name none, and so never asked for it.
	writable := func(v *Version) bool {
		_, err := v.forWriting()
		return err == nil && v.schema.checkDefaults() == nil
	}
	if err == nil && writable(latest) {
		return latest, nil
	}
	if err == nil || statusOf(err) != 0 {
		latest, _, err = s.search(ctx, writable)
	}
	if err != nil {
		return nil, s.registry.fault(err)
	}
	if latest == nil {
		return nil, fmt.Errorf("%w: subject %s has no version that payonce can read: run `payonce setup`", ErrNotRegistered, s.name)
	}
	return latest, nil
}

// numbers lists the subject's newest versions, from the newest down.
func (s *Subject) numbers(ctx context.Context) (numbers []int, err error) {
	err = s.registry.client.Do(ctx, http.MethodGet, subjectPath(s.name)+"/versions", nil, &numbers)
	if isNotFound(err, sr.ErrSubjectNotFound) {
		return nil, nil
	}
	slices.Sort(numbers)
	slices.Reverse(numbers)
	return numbers[:min(len(numbers), maxSearched)], err
}

func (s *Subject) numbered(ctx context.Context, number any) (*Version, registered, error) {
	found, err := s.registry.ask(ctx, http.MethodGet, versionPath(s.name, number), nil)
	version, err := s.build(ctx, found, err)
	return version, found, err
}

// search returns the newest version that is wanted, or nil. It passes over those that are denied to us.
func (s *Subject) search(ctx context.Context, wanted func(*Version) bool) (*Version, registered, error) {
	numbers, err := s.numbers(ctx)
	for _, number := range numbers {
		version, found, err := s.numbered(ctx, number)
		if isDenied(err) {
			continue
		}
		if err != nil || version.unusable == nil && wanted(version) {
			return version, found, err
		}
	}
	return nil, registered{}, err
}

// build takes what the registry answered about a schema, and fetches its references.
// It fails if a later try may work; what is wrong with the schema itself is in the version.
func (s *Subject) build(ctx context.Context, found registered, err error) (*Version, error) {
	if known := s.versions.get(schemaRef{id: found.ID}); err == nil && known != nil && known.source.Schema == found.Schema {
		return known, nil
	}
	if err == nil && found.Type != "" && !strings.EqualFold(found.Type, "AVRO") {
		return &Version{id: found.ID, unusable: fmt.Errorf("it is %s, not Avro", oneLine(found.Type))}, nil
	}
	var references []string
	if err == nil {
		references, err = s.registry.referred(ctx, found)
	}
	for _, limit := range []error{errHugeSchema, errManyReferences} {
		if errors.Is(err, limit) {
			return &Version{id: found.ID, unusable: limit}, nil
		}
	}
	if err != nil {
		return nil, err
	}
	v := &Version{id: found.ID}
	if v.schema, v.unusable = parse(found.Schema, references...); v.unusable != nil {
		return v, nil
	}
	v.source = sr.Schema{Schema: found.Schema, References: found.References}
	if s.event != nil {
		v.reader = newReader(s.event, v.schema)
	}
	return v, nil
}

func (v *Version) forWriting() (*Version, error) {
	if v.unusable != nil {
		return nil, fmt.Errorf("%w: schema %d: %w", ErrNotRegistered, v.id, v.unusable)
	}
	if v.reader != nil && v.reader.unusable != nil {
		return nil, fmt.Errorf("%w: payonce could not read what is written with schema %d: %w", ErrNotRegistered, v.id, v.reader.unusable)
	}
	return v, nil
}

// ByText returns the version that has this schema.
func (s *Subject) ByText(ctx context.Context, text string) (*Version, error) {
	digest := sha256.Sum256([]byte(text))
	if version := s.member(digest); version != nil {
		return version.forWriting()
	}
	if _, err := parse(text); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotRegistered, err)
	}
	found, err := s.lookUp(ctx, sr.Schema{Schema: text})
	if err != nil {
		return nil, err
	}
	version, err := s.build(ctx, found, nil)
	if err != nil {
		return nil, s.registry.fault(err)
	}
	s.versions.add(schemaRef{id: version.id}, version)
	s.addMember(digest, version.id)
	return version.forWriting()
}

// ByID returns the version that has this id.
func (s *Subject) ByID(ctx context.Context, id int) (*Version, error) {
	if version := s.member(id); version != nil {
		return version.forWriting()
	}
	if id < 0 || id > math.MaxInt32 {
		return nil, fmt.Errorf("%w: no registry can have schema %d", ErrNotRegistered, id)
	}
	version, err := s.fetch(ctx, schemaRef{id: uint32(id)})
	if errors.Is(err, ErrUndecodable) {
		return nil, fmt.Errorf("%w: schema %d is not registered under subject %s (%s)", ErrNotRegistered, id, s.name, err.Error())
	}
	if err != nil {
		return nil, err
	}
	if _, err := s.lookUp(ctx, version.source); err != nil {
		return nil, err
	}
	s.addMember(id, version.id)
	return version.forWriting()
}

// lookUp finds a schema among the subject's versions.
func (s *Subject) lookUp(ctx context.Context, schema sr.Schema) (registered, error) {
	found, err := s.registry.ask(ctx, http.MethodPost, subjectPath(s.name), schema)
	switch {
	case isNotFound(err, sr.ErrSubjectNotFound, sr.ErrSchemaNotFound), statusOf(err) == http.StatusUnprocessableEntity:
		return found, fmt.Errorf("%w: it is not registered under subject %s", ErrNotRegistered, s.name)
	case err != nil:
		return found, s.registry.fault(err)
	}
	return found, nil
}

func (s *Subject) member(key any) *Version {
	s.mu.Lock()
	defer s.mu.Unlock()
	if id, ok := s.members[key]; ok {
		return s.versions.get(schemaRef{id: id})
	}
	return nil
}

func (s *Subject) addMember(key any, id uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.members == nil || len(s.members) >= maxRemembered {
		s.members = map[any]uint32{}
	}
	s.members[key] = id
}

// Check demands that a value in the Confluent wire format be exactly one value of one
// of the subject's versions. It returns what consumers will read, in Avro's JSON encoding.
func (s *Subject) Check(ctx context.Context, value []byte) ([]byte, error) {
	ref, body, err := unframe(value, nil)
	if err != nil {
		return nil, err
	}
	version, err := s.ByID(ctx, int(ref.id))
	if err != nil {
		return nil, err
	}
	if version.reader == nil {
		return version.schema.toJSON(body)
	}
	if body, err = version.reader.check(body); err != nil {
		return nil, undecodable("%w", err)
	}
	return s.event.schema.toJSON(body)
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
	return version.schema.toJSON(body)
}
