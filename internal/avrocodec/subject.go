package avrocodec

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"
	"golang.org/x/sync/singleflight"
)

// maxSearched bounds a search through a subject's versions, which begins with the newest.
const maxSearched = 100

// Subject gives the schemas of a topic's values. It registers nothing, and is safe for concurrent use.
type Subject struct {
	Registry *RegistryClient
	Name     string
	Record   *RecordType // what its records are converted to; may be nil

	noGUIDs  bool         // the registry is too old to have them
	versions versionCache // any schema that a record has named
	fetches  singleflight.Group
	slots    chan struct{} // one for each fetch under way
	refusals refusals
}

// NewSubject returns the subject for a topic, given by its full name. It makes no request.
func NewSubject(r *RegistryClient, topic string, record *RecordType) *Subject {
	return &Subject{Registry: r, Name: topic + "-value", Record: record, slots: make(chan struct{}, maxFetches)}
}

// FindOurs returns the id to write s.Record with. A version that the subject's owner has
// registered serves too if it is laid out as ours is, whatever its docs and properties.
//
// It also learns whether the registry has GUIDs, so call it before sharing the subject.
func (s *Subject) FindOurs(ctx context.Context) (id uint32, err error) {
	found, err := s.LookUp(ctx, sr.Schema{Schema: s.Record.Text})
	if errors.Is(err, ErrNotRegistered) {
		found, err = s.findSameLayout(ctx)
	}
	if err != nil {
		return 0, err
	}
	s.noGUIDs = found.GUID == ""
	return found.ID, nil
}

func (s *Subject) findSameLayout(ctx context.Context) (Registered, error) {
	version, found, err := s.Search(ctx, func(v *Version) bool { return sameLayout(s.Record.Schema.Root, v.Schema.Root) })
	if err != nil {
		return found, s.Registry.Explain(err)
	}
	if version == nil {
		return found, fmt.Errorf("the schema registry at %s lacks this build's schema for subject %q: %w", s.Registry.url, s.Name, ErrNotSetUp)
	}
	return found, nil
}

// numbers lists the subject's newest versions, from the newest down.
func (s *Subject) numbers(ctx context.Context) (numbers []int, err error) {
	err = s.Registry.API.Do(ctx, http.MethodGet, subjectPath(s.Name)+"/versions", nil, &numbers)
	if IsNotFound(err, sr.ErrSubjectNotFound) {
		return nil, nil
	}
	slices.Sort(numbers)
	slices.Reverse(numbers)
	return numbers[:min(len(numbers), maxSearched)], err
}

// Numbered returns the version with that number, or "latest". Its error has not been through
// [RegistryClient.Explain].
func (s *Subject) Numbered(ctx context.Context, number any) (*Version, Registered, error) {
	found, err := s.Registry.ask(ctx, http.MethodGet, versionPath(s.Name, number), nil)
	version, err := s.build(ctx, found, err)
	return version, found, err
}

// Search returns the newest version that is wanted, or nil. It passes over those that are denied to us.
// Its error has not been through [RegistryClient.Explain].
func (s *Subject) Search(ctx context.Context, wanted func(*Version) bool) (*Version, Registered, error) {
	numbers, err := s.numbers(ctx)
	for _, number := range numbers {
		version, found, err := s.Numbered(ctx, number)
		if IsDenied(err) {
			continue
		}
		if err != nil || version.Unusable == nil && wanted(version) {
			return version, found, err
		}
	}
	return nil, Registered{}, err
}

// build takes what the registry answered about a schema, and fetches its references.
// It fails if a later try may work; what is wrong with the schema itself is in the version.
func (s *Subject) build(ctx context.Context, found Registered, err error) (*Version, error) {
	if known := s.versions.get(SchemaRef{ID: found.ID}); err == nil && known != nil && known.Source.Schema == found.Schema {
		return known, nil
	}
	if err == nil && found.Type != "" && !strings.EqualFold(found.Type, "AVRO") {
		return &Version{ID: found.ID, Unusable: fmt.Errorf("it is %s, not Avro", OneLine(found.Type))}, nil
	}
	var references []string
	if err == nil {
		references, err = s.Registry.referred(ctx, found)
	}
	for _, limit := range []error{errHugeSchema, errManyReferences} {
		if errors.Is(err, limit) {
			return &Version{ID: found.ID, Unusable: limit}, nil
		}
	}
	if err != nil {
		return nil, err
	}
	v := NewVersion(s.Record, found.Schema, references...)
	v.ID = found.ID
	if v.Unusable == nil { // the cache does not count the text of an unusable one, so it is not kept
		v.Source = sr.Schema{Schema: found.Schema, References: found.References}
	}
	return v, nil
}

// LookUp finds a schema among the subject's versions.
func (s *Subject) LookUp(ctx context.Context, schema sr.Schema) (Registered, error) {
	found, err := s.Registry.ask(ctx, http.MethodPost, subjectPath(s.Name), schema)
	switch {
	case IsNotFound(err, sr.ErrSubjectNotFound, sr.ErrSchemaNotFound), StatusOf(err) == http.StatusUnprocessableEntity:
		return found, fmt.Errorf("%w: it is not registered under subject %s", ErrNotRegistered, s.Name)
	case err != nil:
		return found, s.Registry.Explain(err)
	}
	return found, nil
}
