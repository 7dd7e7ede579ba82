// Package avrojson converts between the JSON of the gateway's callers and the Avro on the
// topics, and chooses the schema that a value is written with.
package avrojson

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"example.com/payonce/internal/avrocodec"
)

const (
	// latestFor is how long a subject's newest version is cached.
	latestFor = 10 * time.Second
	// maxMembers bounds the cache of ids and texts that are known to belong to a subject.
	maxMembers = 128
)

// Subject gives the schemas of a topic's values. It registers nothing, and is safe for concurrent use.
type Subject struct {
	versions *avrocodec.Subject

	mu       sync.Mutex
	members  map[any]uint32 // the ids of this subject's versions, by id and by the digest of a text
	latest   *Version
	latestAt time.Time
}

// NewSubject returns the subject for a topic, given by its full name. It makes no request.
//
// record is what the topic's consumers read, or nil if that is not known. With one, the subject
// gives out only versions that they can read, and those take only values that they can decode.
func NewSubject(r *avrocodec.RegistryClient, topic string, record *avrocodec.RecordType) *Subject {
	return &Subject{versions: avrocodec.NewSubject(r, topic, record)}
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
	latest, _, err := s.versions.Numbered(ctx, "latest")
	if s.versions.Record == nil {
		switch {
		case avrocodec.IsNotFound(err, sr.ErrSubjectNotFound):
			return nil, nil
		case err != nil:
			return nil, s.versions.Registry.Explain(err)
		}
		return s.forWriting(latest)
	}

	// Someone may register a version that our consumers cannot read. Callers who name no
	// version did not ask for that one, so they get the newest that can be read.
	writable := func(v *avrocodec.Version) bool {
		_, err := s.forWriting(v)
		return err == nil && v.Schema.CheckDefaults() == nil
	}
	if err == nil && writable(latest) {
		return s.forWriting(latest)
	}
	if err == nil || avrocodec.StatusOf(err) != 0 {
		latest, _, err = s.versions.Search(ctx, writable)
	}
	if err != nil {
		return nil, s.versions.Registry.Explain(err)
	}
	if latest == nil {
		return nil, fmt.Errorf("%w: subject %s has no version that payonce can read: run `payonce setup`", avrocodec.ErrNotRegistered, s.versions.Name)
	}
	return s.forWriting(latest)
}

// ByText returns the version that has this schema.
func (s *Subject) ByText(ctx context.Context, text string) (*Version, error) {
	digest := sha256.Sum256([]byte(text))
	if version := s.member(digest); version != nil {
		return s.forWriting(version)
	}
	if _, err := avrocodec.ParseLayout(text); err != nil {
		return nil, fmt.Errorf("%w: %w", avrocodec.ErrNotRegistered, err)
	}
	found, err := s.versions.LookUp(ctx, sr.Schema{Schema: text})
	if err != nil {
		return nil, err
	}
	version, err := s.versions.Load(ctx, found)
	if err != nil {
		return nil, err
	}
	s.addMember(digest, version.ID)
	return s.forWriting(version)
}

// ByID returns the version that has this id.
func (s *Subject) ByID(ctx context.Context, id int) (*Version, error) {
	if version := s.member(id); version != nil {
		return s.forWriting(version)
	}
	if id < 0 || id > math.MaxInt32 {
		return nil, fmt.Errorf("%w: no registry can have schema %d", avrocodec.ErrNotRegistered, id)
	}
	version, err := s.versions.Fetch(ctx, avrocodec.SchemaRef{ID: uint32(id)})
	if errors.Is(err, avrocodec.ErrUndecodable) {
		return nil, fmt.Errorf("%w: schema %d is not registered under subject %s (%s)", avrocodec.ErrNotRegistered, id, s.versions.Name, err.Error())
	}
	if err != nil {
		return nil, err
	}
	if _, err := s.versions.LookUp(ctx, version.Source); err != nil {
		return nil, err
	}
	s.addMember(id, version.ID)
	return s.forWriting(version)
}

func (s *Subject) member(key any) *avrocodec.Version {
	s.mu.Lock()
	defer s.mu.Unlock()
	if id, ok := s.members[key]; ok {
		return s.versions.Cached(id)
	}
	return nil
}

func (s *Subject) addMember(key any, id uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.members == nil || len(s.members) >= maxMembers {
		s.members = map[any]uint32{}
	}
	s.members[key] = id
}

// Check demands that a value in the Confluent wire format be exactly one value of one
// of the subject's versions. It returns what consumers will read, in Avro's JSON encoding.
func (s *Subject) Check(ctx context.Context, value []byte) ([]byte, error) {
	ref, body, err := avrocodec.Unframe(value, nil)
	if err != nil {
		return nil, err
	}
	version, err := s.ByID(ctx, int(ref.ID))
	if err != nil {
		return nil, err
	}
	if version.record == nil {
		return toJSON(version.registered.Schema, body)
	}
	if body, err = version.asConsumersRead(body); err != nil {
		return nil, avrocodec.Undecodable("%w", err)
	}
	return toJSON(version.record.Schema, body)
}

// ToJSON returns a record's value in Avro's JSON encoding, under the schema that
// it was written with. Its arguments and errors are those of a codec's Decode in package schemas.
func (s *Subject) ToJSON(ctx context.Context, value, schemaIDHeader []byte) ([]byte, error) {
	ref, body, err := avrocodec.Unframe(value, schemaIDHeader)
	if err != nil {
		return nil, err
	}
	version, err := s.versions.Fetch(ctx, ref)
	if err != nil {
		return nil, err
	}
	return toJSON(version.Schema, body)
}
