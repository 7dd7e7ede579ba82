package schemas

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
)

const (
	requestTimeout = 10 * time.Second
	maxAnswerBytes = 2 * maxSchemaBytes // a schema comes as a JSON string, with its quotes escaped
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

func subjectOf(topic string) string { return topic + "-value" }

// registered is the part of the registry's answers that we use. The client's own
// type would fail on a schema type or a rule that it has not heard of.
type registered struct {
	ID         uint32               `json:"id"`
	GUID       string               `json:"guid"`
	Schema     string               `json:"schema"`
	Type       string               `json:"schemaType"`
	References []sr.SchemaReference `json:"references"`
}

var errNoSchema = errors.New("its answer holds no schema")

// ask makes a request that is answered with a schema. Its error is not yet worded by fault.
func (r *Registry) ask(ctx context.Context, method, path string, body any) (found registered, err error) {
	if err = r.client.Do(ctx, method, path, body, &found); err == nil && found.Schema == "" {
		err = errNoSchema
	}
	return found, err
}

// referred returns the texts of all the schemas that one refers to, directly or not.
// Each is fetched once, so a cycle ends.
func (r *Registry) referred(ctx context.Context, from registered) (texts []string, err error) {
	seen, size := map[string]bool{}, len(from.Schema)
	for queue := slices.Clone(from.References); len(queue) > 0; queue = queue[1:] {
		path := versionPath(queue[0].Subject, queue[0].Version)
		if seen[path] {
			continue
		}
		if seen[path] = true; len(seen) > maxReferences {
			return nil, errManyReferences
		}
		// Records outlive the soft deletion of their schemas.
		found, err := r.ask(sr.WithParams(ctx, sr.ShowDeleted), http.MethodGet, path, nil)
		if err != nil {
			return nil, err
		}
		if size += len(found.Schema); size > maxSchemaBytes {
			return nil, errHugeSchema
		}
		if len(found.References) > maxReferences {
			return nil, errManyReferences
		}
		texts, queue = append(texts, found.Schema), append(queue, found.References...)
	}
	return texts, nil
}

var errManyReferences = fmt.Errorf("the schema refers to more than %d others", maxReferences)

func subjectPath(subject string) string { return "/subjects/" + url.PathEscape(subject) }

func versionPath(subject string, version any) string {
	return fmt.Sprintf("%s/versions/%v", subjectPath(subject), version)
}

// statusOf returns the HTTP status of the registry's refusal, or 0 if err is none.
func statusOf(err error) int {
	if answer, ok := errors.AsType[*sr.ResponseError](err); ok {
		return answer.StatusCode
	}
	return 0
}

// isNotFound takes only the registry's own word. A 404 from a proxy or a wrong path does not pass.
func isNotFound(err error, what ...*sr.Error) bool {
	answer, ok := errors.AsType[*sr.ResponseError](err)
	return ok && answer.StatusCode == http.StatusNotFound &&
		slices.ContainsFunc(what, func(e *sr.Error) bool { return e.Code == answer.ErrorCode })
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
