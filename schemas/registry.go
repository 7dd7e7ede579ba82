package schemas

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
)

const (
	requestTimeout = 10 * time.Second
	maxAnswerBytes = 1 << 20
)

// RegistryConfig says where the Schema Registry is and how to sign in.
type RegistryConfig struct {
	URL      string `name:"registry" placeholder:"URL" help:"Schema Registry, such as http://127.0.0.1:8081."`
	Username string `name:"registry-username" help:"User name or API key for the Schema Registry."`
	Password string `name:"registry-password" help:"Password or API secret for the Schema Registry."`
}

// Registry is a client of a Confluent-compatible Schema Registry. Its errors
// are one line long and hold no credentials.
type Registry struct {
	client *sr.Client
	url    string // without credentials
}

// NewRegistry checks cfg and returns a client. It makes no request.
func NewRegistry(cfg RegistryConfig) (*Registry, error) {
	// Neither the URL nor the parser's error is quoted: both may hold a password.
	// One with a slash in it parses as a port and a path, hence the look for "@".
	u, err := url.Parse(strings.TrimSpace(cfg.URL))
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" ||
		u.RawQuery != "" || u.Fragment != "" || strings.Contains(u.Path, "@") {
		return nil, errors.New("set --registry to the Schema Registry's URL, such as http://127.0.0.1:8081")
	}
	if cfg.Username == "" {
		cfg.Username = u.User.Username()
	}
	if cfg.Password == "" {
		cfg.Password, _ = u.User.Password()
	}
	if cfg.Username == "" && cfg.Password != "" {
		return nil, errors.New("--registry-password needs --registry-username")
	}
	u.User = nil

	opts := []sr.ClientOpt{
		sr.URLs(u.String()),
		sr.UserAgent("payonce"),
		sr.HTTPClient(&http.Client{
			Timeout:       requestTimeout,
			Transport:     boundedTransport{},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		}),
	}
	if cfg.Username != "" {
		opts = append(opts, sr.BasicAuth(cfg.Username, cfg.Password))
	}
	client, err := sr.NewClient(opts...)
	if err != nil {
		return nil, fmt.Errorf("schema registry client: %w", err)
	}
	return &Registry{client: client, url: u.String()}, nil
}

// Ping returns nil when the registry answers and accepts our credentials.
func (r *Registry) Ping(ctx context.Context) error {
	if _, err := r.client.SupportedTypes(ctx); err != nil {
		return r.fault(err)
	}
	return nil
}

// Register makes E's schema a version of the subject for a topic, given by its
// full name. It can be run again.
//
// It first makes the subject FULL_TRANSITIVE: a replayed dead letter may be of
// any older version, and a producer may be upgraded before its consumers.
func Register[E Event](ctx context.Context, r *Registry, topic string) error {
	subject := subjectOf(topic)
	level := map[string]string{"compatibility": "FULL_TRANSITIVE"}
	if err := r.client.Do(ctx, http.MethodPut, "/config/"+url.PathEscape(subject), level, &struct{}{}); err != nil {
		return r.fault(err)
	}
	_, err := r.client.RegisterSchema(ctx, subject, sr.Schema{Schema: Text[E]()}, -1, -1)
	if refusal, ok := errors.AsType[*sr.ResponseError](err); ok && refusal.StatusCode == http.StatusConflict {
		return fmt.Errorf("subject %q has a version that this build's schema is incompatible with: %s", subject, oneLine(refusal.Message))
	}
	if err != nil {
		return r.fault(err)
	}
	return nil
}

func subjectOf(topic string) string { return topic + "-value" }

// registered is the part of the registry's answers that we use. The client's own
// type would fail on a schema type or a rule that it has not heard of.
type registered struct {
	ID         uint32     `json:"id"`
	GUID       string     `json:"guid"`
	Schema     string     `json:"schema"`
	Type       string     `json:"schemaType"`
	References []struct{} `json:"references"`

	unusable error
}

var errNoSchema = errors.New("its answer holds no schema")

func (r *Registry) lookUp(ctx context.Context, topic, text string) (found registered, err error) {
	subject := subjectOf(topic)
	err = r.client.Do(ctx, http.MethodPost, "/subjects/"+url.PathEscape(subject), sr.Schema{Schema: text}, &found)
	switch {
	case isNotFound(err, sr.ErrSubjectNotFound), isNotFound(err, sr.ErrSchemaNotFound):
		return found, fmt.Errorf("the schema registry at %s lacks this build's schema for subject %q: run `payonce setup`", r.url, subject)
	case err != nil:
		return found, r.fault(err)
	case found.Schema == "":
		return found, r.fault(errNoSchema)
	}
	return found, nil
}

// fetch gets a writer's schema. Only the registry's own word that there is no
// such schema is final; a 404 from a proxy or a wrong path passes.
func (r *Registry) fetch(ctx context.Context, ref schemaRef) (found registered, err error) {
	err = r.client.Do(ctx, http.MethodGet, ref.path(), nil, &found)
	switch {
	case isNotFound(err, sr.ErrSchemaNotFound):
		return found, undecodable("the registry has no %s", ref)
	case errors.Is(err, errHugeSchema):
		found.unusable = errHugeSchema
	case err != nil:
		return found, r.fault(err)
	case found.Schema == "":
		return found, r.fault(errNoSchema)
	case found.Type != "" && found.Type != "AVRO":
		found.unusable = fmt.Errorf("it is %s, not Avro", oneLine(found.Type))
	case len(found.References) > 0:
		found.unusable = errors.New("it refers to other schemas, which is not supported")
	}
	return found, nil
}

func isNotFound(err error, what *sr.Error) bool {
	answer, ok := errors.AsType[*sr.ResponseError](err)
	return ok && answer.StatusCode == http.StatusNotFound && answer.ErrorCode == what.Code
}

// fault words a failed request. It quotes no answer, since a proxy's error page
// may echo the request's credentials.
func (r *Registry) fault(err error) error {
	if answer, ok := errors.AsType[*sr.ResponseError](err); ok {
		advice := "check --registry"
		switch status := answer.StatusCode; {
		case status == http.StatusUnauthorized, status == http.StatusForbidden:
			advice = "check --registry-username and --registry-password"
		case status == http.StatusTooManyRequests, status >= http.StatusInternalServerError:
			advice = "check its health"
		}
		return fmt.Errorf("the schema registry at %s answered HTTP %d: %s", r.url, answer.StatusCode, advice)
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("cannot reach the schema registry at %s (%w): start it or check --registry", r.url, request.Err)
	}
	return fmt.Errorf("no usable answer from the schema registry at %s (%w): check --registry", r.url, err)
}
