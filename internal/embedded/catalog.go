package embedded

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/google/uuid"

	"example.com/payonce/internal/avrocodec"
)

// catalog is all that a registry knows. It is copy-on-write: a change is made to a clone, saved, and
// only then published.
type catalog struct {
	Schemas  []storedSchema    `json:"schemas"`  // a schema's id is its index plus one
	Subjects map[string][]int  `json:"subjects"` // schema ids, by version
	Levels   map[string]string `json:"levels"`   // by subject; "" holds the default
}

type storedSchema struct {
	GUID       string      `json:"guid"`
	Text       string      `json:"schema"`
	References []reference `json:"references,omitempty"`
}

// reference names a version whose types a schema uses.
type reference struct {
	Name    string `json:"name"`
	Subject string `json:"subject"`
	Version int    `json:"version"`
}

// parse parses a schema with all those that it refers to, directly or not.
func (c *catalog) parse(schema storedSchema) (*avrocodec.Schema, error) {
	var texts []string
	seen := map[int]bool{}
	for queue := slices.Clone(schema.References); len(queue) > 0; queue = queue[1:] {
		ids, version := c.Subjects[queue[0].Subject], queue[0].Version
		if version < 1 || version > len(ids) {
			return nil, fmt.Errorf("it refers to version %d of subject %.255q, and there is none", version, queue[0].Subject)
		}
		if id := ids[version-1]; !seen[id] {
			seen[id] = true
			texts, queue = append(texts, c.Schemas[id-1].Text), append(queue, c.Schemas[id-1].References...)
		}
	}
	return avrocodec.Parse(schema.Text, texts...)
}

func (c *catalog) clone() *catalog {
	return &catalog{Schemas: slices.Clone(c.Schemas), Subjects: maps.Clone(c.Subjects), Levels: maps.Clone(c.Levels)}
}

// idOf returns a schema's id, or 0 when there is none.
func (c *catalog) idOf(guid string) int {
	return 1 + slices.IndexFunc(c.Schemas, func(s storedSchema) bool { return strings.EqualFold(s.GUID, guid) })
}

// guidOf derives a GUID from a schema's JSON and references, whatever its spacing,
// the order of its keys, and whether it writes "string" or {"type":"string"}.
func (c *catalog) guidOf(schema storedSchema) (string, error) {
	decoder := json.NewDecoder(strings.NewReader(schema.Text))
	decoder.UseNumber()
	var tree any
	if err := decoder.Decode(&tree); err != nil {
		return "", err
	}
	if len(schema.References) > 0 {
		tree = []any{tree, schema.References}
	}
	normal, err := json.Marshal(tree)
	// A folder from an earlier release has the GUID of the text as it was spelled.
	if guid := uuid.NewSHA1(uuid.Nil, normal).String(); c.idOf(guid) != 0 {
		return guid, err
	}
	return uuid.NewSHA1(uuid.Nil, wrappedPrimitive.ReplaceAll(normal, []byte("$1"))).String(), err
}

var wrappedPrimitive = regexp.MustCompile(`\{"type":("(?:null|boolean|int|long|float|double|bytes|string)")\}`)

func emptyCatalog() *catalog {
	return &catalog{Subjects: map[string][]int{}, Levels: map[string]string{"": "BACKWARD"}}
}

func loadCatalog(path string) (*catalog, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return emptyCatalog(), nil
	}
	if err != nil {
		return nil, err
	}
	// Starting empty instead would give old ids to new schemas.
	var c catalog
	if err := json.Unmarshal(data, &c); err != nil || !c.whole() {
		return nil, fmt.Errorf("%s is damaged: restore it, or start with a new data folder", path)
	}
	return &c, nil
}

func (c *catalog) whole() bool {
	for _, ids := range c.Subjects {
		if len(ids) == 0 || slices.Min(ids) < 1 || slices.Max(ids) > len(c.Schemas) {
			return false
		}
	}
	return c.Subjects != nil && c.Levels[""] != ""
}

// save replaces the file in one step, so a crash leaves the old or the new.
func (c *catalog) save(path string) error {
	data, err := json.MarshalIndent(c, "", "  ")
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	// Only a power cut can undo the rename, and not every system syncs folders.
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		_ = dir.Sync()
		_ = dir.Close()
	}
	return nil
}
