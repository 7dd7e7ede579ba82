package embedded

import (
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"example.com/payonce/internal/avrocodec"
)

// entry is a schema as the API shows it, alone or as a version of a subject.
type entry struct {
	Subject string `json:"subject,omitempty"`
	Version int    `json:"version,omitempty"`
	ID      int    `json:"id"`
	GUID    string `json:"guid"`
	Type    string `json:"schemaType"`
	Schema  string `json:"schema"`

	References []reference `json:"references,omitempty"`
}

func (c *catalog) schema(id int) entry {
	stored := c.Schemas[id-1]
	return entry{ID: id, GUID: stored.GUID, Type: "AVRO", Schema: stored.Text, References: stored.References}
}

func (c *catalog) version(subject string, version int) entry {
	e := c.schema(c.Subjects[subject][version-1])
	e.Subject, e.Version = subject, version
	return e
}

// versionOf returns the version of a subject that has the GUID, or 0.
func (c *catalog) versionOf(subject, guid string) int {
	return 1 + slices.Index(c.Subjects[subject], c.idOf(guid))
}

func (c *catalog) findSchema(req *http.Request) (entry, error) {
	id, err := strconv.Atoi(req.PathValue("id"))
	if err != nil {
		id = c.idOf(req.PathValue("guid"))
	}
	if id < 1 || id > len(c.Schemas) {
		return entry{}, refuse(40403, "schema not found")
	}
	return c.schema(id), nil
}

func (c *catalog) findSubject(req *http.Request) (subject string, versions int, err error) {
	subject = req.PathValue("subject")
	if versions = len(c.Subjects[subject]); versions == 0 {
		err = refuse(40401, "subject %q not found", subject)
	}
	return subject, versions, err
}

func (c *catalog) findVersion(req *http.Request) (entry, error) {
	subject, latest, err := c.findSubject(req)
	if err != nil {
		return entry{}, err
	}
	asked := req.PathValue("version")
	version, err := strconv.Atoi(asked)
	switch {
	case asked == "latest" || version == -1:
		version = latest
	case err != nil || version < 1:
		return entry{}, refuse(42202, `the version must be a positive number or "latest"`)
	case version > latest:
		return entry{}, refuse(40402, "version %d not found", version)
	}
	return c.version(subject, version), nil
}

// proposal is a valid schema from a request's body.
type proposal struct {
	storedSchema
	parsed *avrocodec.Schema
}

func (c *catalog) readSchema(req *http.Request) (p proposal, err error) {
	var body struct {
		Schema     string      `json:"schema"`
		Type       string      `json:"schemaType"`
		References []reference `json:"references"`
	}
	if err := readJSON(req, &body); err != nil {
		return p, err
	}
	if body.Type != "" && !strings.EqualFold(body.Type, "AVRO") {
		return p, refuse(42201, "the embedded registry takes only Avro schemas")
	}
	size := len(body.Schema)
	for _, ref := range body.References {
		size += len(ref.Name) + len(ref.Subject)
	}
	if size > maxSchemaBytes {
		return p, refuse(42201, "the schema has %d bytes; the limit is %d", size, maxSchemaBytes)
	}
	p.Text, p.References = strings.TrimPrefix(body.Schema, "\ufeff"), body.References
	if p.parsed, err = c.parse(p.storedSchema); err == nil {
		p.GUID, err = c.guidOf(p.storedSchema)
	}
	if err != nil {
		return p, refuse(42201, "%v", err)
	}
	return p, nil
}

func (r *Registry) register(c *catalog, req *http.Request) (any, error) {
	next, err := c.readSchema(req)
	if err != nil {
		return nil, err
	}
	subject := req.PathValue("subject")
	var registered entry
	err = r.change(func(c *catalog) error {
		if c.versionOf(subject, next.GUID) == 0 {
			if err := c.admits(subject, next.parsed); err != nil {
				return refuse(409, "the schema is incompatible with subject %q, which is %s: %v", subject, c.levelOf(subject), err)
			}
			if c.idOf(next.GUID) == 0 {
				c.Schemas = append(c.Schemas, next.storedSchema)
			}
			c.Subjects[subject] = append(slices.Clone(c.Subjects[subject]), c.idOf(next.GUID))
		}
		registered = c.version(subject, c.versionOf(subject, next.GUID))
		return nil
	})
	return registered, err
}

func lookUp(c *catalog, req *http.Request) (any, error) {
	wanted, err := c.readSchema(req)
	if err != nil {
		return nil, err
	}
	subject, _, err := c.findSubject(req)
	if err != nil {
		return nil, err
	}
	version := c.versionOf(subject, wanted.GUID)
	if version == 0 {
		return nil, refuse(40403, "schema not found")
	}
	return c.version(subject, version), nil
}

func listSubjects(c *catalog, _ *http.Request) (any, error) {
	return append([]string{}, slices.Sorted(maps.Keys(c.Subjects))...), nil
}

func listVersions(c *catalog, req *http.Request) (any, error) {
	_, count, err := c.findSubject(req)
	versions := make([]int, count)
	for i := range versions {
		versions[i] = i + 1
	}
	return versions, err
}

// listUses lists the subject versions that have a schema.
func listUses(c *catalog, req *http.Request) (any, error) {
	schema, err := c.findSchema(req)
	if err != nil {
		return nil, err
	}
	var uses []map[string]any
	for _, subject := range slices.Sorted(maps.Keys(c.Subjects)) {
		if version := c.versionOf(subject, schema.GUID); version > 0 {
			uses = append(uses, map[string]any{"subject": subject, "version": version})
		}
	}
	return uses, nil
}
