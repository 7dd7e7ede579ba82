package schemas

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"

	"github.com/twmb/franz-go/pkg/sr"
)

// safeLevel lets every version read every other: a replayed dead letter may be of
// any older version, and a producer may be upgraded before its consumers.
const safeLevel = "FULL_TRANSITIVE"

// ErrMayNotRegister marks a subject that lacks our schema, when the registry does not let us add it.
var ErrMayNotRegister = errors.New("we may not register it")

// Register makes E's schema a version of the subject for a topic, given by its full
// name. It can be run again. Where the subject has the schema already, the right to read it is enough.
func Register[E Event](ctx context.Context, r *Registry, topic string) error {
	s := NewSubjectOf[E](r, topic)
	if err := s.protect(ctx); err != nil {
		return err
	}
	if _, err := s.lookUp(ctx, sr.Schema{Schema: s.event.text}); err == nil {
		return nil
	}
	_, err := r.client.RegisterSchema(ctx, s.name, sr.Schema{Schema: s.event.text}, -1, -1)
	refusal, _ := errors.AsType[*sr.ResponseError](err)
	switch {
	case err == nil:
		return nil
	case statusOf(err) == http.StatusConflict:
		return fmt.Errorf("subject %q has a version that this build's schema is incompatible with: %s", s.name, oneLine(refusal.Message))
	case !isDenied(err):
		return r.fault(err)
	}
	if _, err := s.findOurs(ctx); err == nil {
		return nil
	}
	return fmt.Errorf("we find no version of subject %q with this build's schema, and %w (HTTP %d): "+
		"have its owner register the .avsc file of %s and let us read it, or give --registry-username the right to",
		s.name, ErrMayNotRegister, refusal.StatusCode, s.event.schema.root)
}

// isDenied reports whether the registry, or a proxy before it, refuses a request for good.
// A registry in read-only mode answers 422.
func isDenied(err error) bool {
	switch statusOf(err) {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusUnprocessableEntity:
		return true
	}
	return false
}

// protect gives the subject the safe level, unless its owner has given it a config or we may not.
func (s *Subject) protect(ctx context.Context) error {
	client, path := s.registry.client, "/config/"+url.PathEscape(s.name)
	config := map[string]any{}
	err := client.Do(ctx, http.MethodGet, path, nil, &config)
	if statusOf(err) == http.StatusNotFound {
		// A subject's config replaces the global one whole, so it starts as a copy.
		if err = client.Do(ctx, http.MethodGet, "/config", nil, &config); config["compatibilityLevel"] == safeLevel {
			return nil
		}
		if err == nil || isDenied(err) {
			delete(config, "compatibilityLevel")
			config["compatibility"] = safeLevel
			if err = client.Do(ctx, http.MethodPut, path, config, &struct{}{}); err == nil {
				return nil
			}
		}
	}
	if err != nil && !isDenied(err) {
		return s.registry.fault(err)
	}
	if config["compatibilityLevel"] != safeLevel {
		slog.WarnContext(ctx, "a subject is left as its owner configured it; unless that is "+safeLevel+
			", it may accept a version whose records we cannot read", "subject", s.name)
	}
	return nil
}

// CheckRegistered returns nil when the subject for a topic has E's schema. It changes nothing.
func CheckRegistered[E Event](ctx context.Context, r *Registry, topic string) error {
	_, err := NewSubjectOf[E](r, topic).findOurs(ctx)
	return err
}

// findOurs returns the version to write with. One that the subject's owner has registered
// serves too if it is laid out as ours is, whatever its docs and properties.
func (s *Subject) findOurs(ctx context.Context) (registered, error) {
	found, err := s.lookUp(ctx, sr.Schema{Schema: s.event.text})
	if !errors.Is(err, ErrNotRegistered) {
		return found, err
	}
	version, found, err := s.search(ctx, func(v *Version) bool { return sameLayout(s.event.schema.root, v.schema.root) })
	if err != nil {
		return found, s.registry.fault(err)
	}
	if version == nil {
		return found, fmt.Errorf("the schema registry at %s lacks this build's schema for subject %q: run `payonce setup`", s.registry.url, s.name)
	}
	return found, nil
}
