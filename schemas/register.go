package schemas

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"

	"github.com/twmb/franz-go/pkg/sr"

	"example.com/payonce/internal/avrocodec"
)

// SafeLevel lets every version read every other: a replayed dead letter may be of
// any older version, and a producer may be upgraded before its consumers.
const SafeLevel = "FULL_TRANSITIVE"

// ErrMayNotRegister marks a subject that lacks our schema, when the registry does not let us add it.
var ErrMayNotRegister = errors.New("we may not register it")

// Register makes E's schema a version of the subject for a topic, given by its full
// name. It can be run again. Where the subject has the schema already, the right to read it is enough.
func Register[E Event](ctx context.Context, r *Registry, topic string) error {
	s := subjectOf[E](r, topic)
	if err := protect(ctx, s); err != nil {
		return err
	}
	if _, err := s.LookUp(ctx, sr.Schema{Schema: s.Record.Text}); err == nil {
		return nil
	}
	_, err := r.API.RegisterSchema(ctx, s.Name, sr.Schema{Schema: s.Record.Text}, -1, -1)
	refusal, _ := errors.AsType[*sr.ResponseError](err)
	switch {
	case err == nil:
		return nil
	case avrocodec.StatusOf(err) == http.StatusConflict:
		return fmt.Errorf("subject %q has a version that this build's schema is incompatible with: %s", s.Name, avrocodec.OneLine(refusal.Message))
	case !avrocodec.IsDenied(err):
		return r.Explain(err)
	}
	if _, err := s.FindOurs(ctx); err == nil {
		return nil
	}
	return fmt.Errorf("we find no version of subject %q with this build's schema, and %w (HTTP %d): "+
		"have its owner register the .avsc file of %s and let us read it, or give --registry-username the right to",
		s.Name, ErrMayNotRegister, refusal.StatusCode, s.Record.Schema.Root)
}

// protect gives the subject the safe level, unless its owner has given it a config or we may not.
func protect(ctx context.Context, s *avrocodec.Subject) error {
	client, path := s.Registry.API, "/config/"+url.PathEscape(s.Name)
	config := map[string]any{}
	err := client.Do(ctx, http.MethodGet, path, nil, &config)
	if avrocodec.StatusOf(err) == http.StatusNotFound {
		// A subject's config replaces the global one whole, so it starts as a copy.
		if err = client.Do(ctx, http.MethodGet, "/config", nil, &config); config["compatibilityLevel"] == SafeLevel {
			return nil
		}
		if err == nil || avrocodec.IsDenied(err) {
			delete(config, "compatibilityLevel")
			config["compatibility"] = SafeLevel
			if err = client.Do(ctx, http.MethodPut, path, config, &struct{}{}); err == nil {
				return nil
			}
		}
	}
	if err != nil && !avrocodec.IsDenied(err) {
		return s.Registry.Explain(err)
	}
	if config["compatibilityLevel"] != SafeLevel {
		slog.WarnContext(ctx, "a subject is left as its owner configured it; unless that is "+SafeLevel+
			", it may accept a version whose records we cannot read", "subject", s.Name)
	}
	return nil
}

// CheckRegistered returns nil when the subject for a topic has E's schema. It changes nothing.
func CheckRegistered[E Event](ctx context.Context, r *Registry, topic string) error {
	_, err := subjectOf[E](r, topic).FindOurs(ctx)
	return err
}

// LevelOf names the subject for a topic, and reads the compatibility level that applies to it.
func LevelOf(ctx context.Context, r *Registry, topic string) (subject, level string, err error) {
	subject = avrocodec.NewSubject(r.RegistryClient, topic, nil).Name
	for _, path := range []string{"/config/" + url.PathEscape(subject), "/config"} {
		var config struct {
			Level string `json:"compatibilityLevel"`
		}
		err := r.API.Do(ctx, http.MethodGet, path, nil, &config)
		if err != nil && avrocodec.StatusOf(err) != http.StatusNotFound {
			return subject, "", r.Explain(err)
		}
		if config.Level != "" {
			return subject, avrocodec.OneLine(config.Level), nil
		}
	}
	return subject, "", errors.New("the registry names no level")
}
