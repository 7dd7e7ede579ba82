package embedded

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"unicode"
	"unicode/utf8"

	"example.com/payonce/internal/text"
)

// MaxRegistryBodyBytes is the largest request that a Registry takes.
const MaxRegistryBodyBytes = 256 << 10

const (
	maxSchemaBytes  = 64 << 10
	maxSubjectBytes = 255
	maxEntries      = 1000 // subject versions and compatibility levels together
)

// Registry serves the part of the Confluent Schema Registry API that Avro
// producers and consumers use. It deletes nothing, so an id never changes its
// meaning.
type Registry struct {
	mux  *http.ServeMux
	path string // "" in memory

	changing sync.Mutex
	current  atomic.Pointer[catalog]
}

// NewRegistry returns a registry that keeps its schemas in dir, or in memory
// when dir is "".
func NewRegistry(dir string) (*Registry, error) {
	r := &Registry{mux: http.NewServeMux()}
	c := emptyCatalog()
	if dir != "" {
		r.path = filepath.Join(dir, "registry.json")
		var err error
		if c, err = loadCatalog(r.path); err != nil {
			return nil, fmt.Errorf("the embedded registry cannot start: %w", err)
		}
	}
	r.current.Store(c)

	for pattern, answer := range map[string]route{
		"GET /{$}":                                   constant(struct{}{}),
		"GET /schemas/types":                         constant([]string{"AVRO"}),
		"GET /schemas/ids/{id}":                      whole((*catalog).findSchema),
		"GET /schemas/ids/{id}/schema":               textOnly((*catalog).findSchema),
		"GET /schemas/ids/{id}/versions":             listUses,
		"GET /schemas/guids/{guid}":                  whole((*catalog).findSchema),
		"GET /subjects":                              listSubjects,
		"POST /subjects/{subject}":                   lookUp,
		"GET /subjects/{subject}/versions":           listVersions,
		"POST /subjects/{subject}/versions":          r.register,
		"GET /subjects/{subject}/versions/{version}": whole((*catalog).findVersion),

		"GET /subjects/{subject}/versions/{version}/schema":         textOnly((*catalog).findVersion),
		"POST /compatibility/subjects/{subject}/versions":           testCompatibility,
		"POST /compatibility/subjects/{subject}/versions/{version}": testCompatibility,

		"GET /config":           getLevel,
		"PUT /config":           r.setLevel,
		"GET /config/{subject}": getLevel,
		"PUT /config/{subject}": r.setLevel,
		"/":                     unknownRoute,
	} {
		r.mux.Handle(pattern, r.serve(answer))
	}
	return r, nil
}

func (r *Registry) ServeHTTP(w http.ResponseWriter, req *http.Request) { r.mux.ServeHTTP(w, req) }

// change applies edit to a copy of the catalog, which is published only once it
// is on disk.
func (r *Registry) change(edit func(*catalog) error) error {
	r.changing.Lock()
	defer r.changing.Unlock()
	next := r.current.Load().clone()
	if err := edit(next); err != nil || reflect.DeepEqual(next, r.current.Load()) {
		return err
	}
	entries := len(next.Levels)
	for _, versions := range next.Subjects {
		entries += len(versions)
	}
	if entries > maxEntries {
		return refuse(42205, "the embedded registry is full: it holds %d versions and levels at most", maxEntries)
	}
	if r.path != "" {
		if err := next.save(r.path); err != nil {
			return err
		}
	}
	r.current.Store(next)
	return nil
}

// route answers a request with a value to send as JSON.
type route func(*catalog, *http.Request) (any, error)

type finder func(*catalog, *http.Request) (entry, error)

func constant(answer any) route {
	return func(*catalog, *http.Request) (any, error) { return answer, nil }
}

func whole(find finder) route {
	return func(c *catalog, req *http.Request) (any, error) { return find(c, req) }
}

func textOnly(find finder) route {
	return func(c *catalog, req *http.Request) (any, error) {
		found, err := find(c, req)
		return json.RawMessage(found.Schema), err
	}
}

func unknownRoute(*catalog, *http.Request) (any, error) {
	return nil, refuse(http.StatusNotFound, "the embedded registry has no such route")
}

func (r *Registry) serve(answer route) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		req.Body = http.MaxBytesReader(w, req.Body, MaxRegistryBodyBytes)
		var body any
		err := checkSubject(req.PathValue("subject"))
		if err == nil {
			body, err = answer(r.current.Load(), req)
		}
		w.Header().Set("Content-Type", "application/vnd.schemaregistry.v1+json")
		if err != nil {
			refused, ok := errors.AsType[*refusal](err)
			if !ok {
				refused = &refusal{Code: 50001, Message: "cannot store the change: " + err.Error()}
			}
			w.WriteHeader(refused.status())
			body = refused
		}
		_ = json.NewEncoder(text.SafeJSONWriter(w)).Encode(body) // fails only when the client has gone
	}
}

func checkSubject(subject string) error {
	if len(subject) > maxSubjectBytes || !utf8.ValidString(subject) || strings.ContainsFunc(subject, unicode.IsControl) {
		return refuse(42208, "a subject is at most %d bytes of printable UTF-8", maxSubjectBytes)
	}
	return nil
}

func readJSON(req *http.Request, into any) error {
	// Any web page can make a browser post these types to a loopback port.
	switch kind, _, _ := mime.ParseMediaType(req.Header.Get("Content-Type")); kind {
	case "", "text/plain", "application/x-www-form-urlencoded", "multipart/form-data":
		return refuse(http.StatusUnsupportedMediaType, "send Content-Type: application/vnd.schemaregistry.v1+json")
	}
	data, err := io.ReadAll(req.Body)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return refuse(http.StatusRequestEntityTooLarge, "the body is larger than %d bytes", MaxRegistryBodyBytes)
	}
	if err == nil {
		err = json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), into)
	}
	if err != nil {
		return refuse(http.StatusBadRequest, "the body is not the JSON that this route takes: %v", err)
	}
	return nil
}

// refusal is an error in the registry's own format.
type refusal struct {
	Code    int    `json:"error_code"`
	Message string `json:"message"`
}

func refuse(code int, format string, args ...any) error {
	return &refusal{Code: code, Message: fmt.Sprintf(format, args...)}
}

func (r *refusal) Error() string { return r.Message }

// status is the first three digits of the code.
func (r *refusal) status() int {
	if r.Code >= 1000 {
		return r.Code / 100
	}
	return r.Code
}
