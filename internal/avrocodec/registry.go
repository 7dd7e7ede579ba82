package avrocodec

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
)

const (
	requestTimeout = 10 * time.Second
	maxAnswerBytes = 2 * maxSchemaBytes // a schema comes as a JSON string, with its quotes escaped
)

// RegistryClient is a client of a Confluent-compatible Schema Registry.
type RegistryClient struct {
	// API's errors may quote the registry's answer. Pass them through Explain before showing them.
	API *sr.Client
	url string
}

// NewRegistryClient takes a URL that holds no credentials. It makes no request.
func NewRegistryClient(baseURL, username, password string) (*RegistryClient, error) {
	opts := []sr.ClientOpt{
		sr.URLs(baseURL),
		sr.UserAgent("payonce"),
		sr.HTTPClient(&http.Client{
			Timeout:       requestTimeout,
			Transport:     boundedTransport{},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		}),
	}
	if username != "" {
		opts = append(opts, sr.BasicAuth(username, password))
	}
	client, err := sr.NewClient(opts...)
	if err != nil {
		return nil, fmt.Errorf("schema registry client: %w", err)
	}
	return &RegistryClient{API: client, url: baseURL}, nil
}

// Ping returns nil when the registry answers and accepts our credentials.
func (r *RegistryClient) Ping(ctx context.Context) error {
	if _, err := r.API.SupportedTypes(ctx); err != nil {
		return r.Explain(err)
	}
	return nil
}

// Registered is the part of the registry's answers that we use. The client's own
// type would fail on a schema type or a rule that it has not heard of.
type Registered struct {
	ID         uint32               `json:"id"`
	GUID       string               `json:"guid"`
	Schema     string               `json:"schema"`
	Type       string               `json:"schemaType"`
	References []sr.SchemaReference `json:"references"`
}

var errNoSchema = errors.New("its answer holds no schema")

// ask makes a request that is answered with a schema. Its error has not been through Explain.
func (r *RegistryClient) ask(ctx context.Context, method, path string, body any) (found Registered, err error) {
	if err = r.API.Do(ctx, method, path, body, &found); err == nil && found.Schema == "" {
		err = errNoSchema
	}
	return found, err
}

// referred returns the texts of all the schemas that one refers to, directly or not.
// Each is fetched once, so a cycle ends.
func (r *RegistryClient) referred(ctx context.Context, from Registered) (texts []string, err error) {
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

// StatusOf returns the HTTP status of the registry's refusal, or 0 if err is none.
func StatusOf(err error) int {
	if answer, ok := errors.AsType[*sr.ResponseError](err); ok {
		return answer.StatusCode
	}
	return 0
}

// IsNotFound reports whether the registry itself answered 404, with one of these error codes.
// A 404 from a proxy or a wrong path has no such code.
func IsNotFound(err error, what ...*sr.Error) bool {
	answer, ok := errors.AsType[*sr.ResponseError](err)
	return ok && answer.StatusCode == http.StatusNotFound &&
		slices.ContainsFunc(what, func(e *sr.Error) bool { return e.Code == answer.ErrorCode })
}

// IsDenied reports whether the registry, or a proxy before it, refuses a request for good.
// A registry in read-only mode answers 422.
func IsDenied(err error) bool {
	switch StatusOf(err) {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusUnprocessableEntity:
		return true
	}
	return false
}

// Explain turns a failed request into one line of advice. It quotes no answer, since a proxy's error page
// may echo the request's credentials.
func (r *RegistryClient) Explain(err error) error {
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
