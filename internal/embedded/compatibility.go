package embedded

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	"example.com/payonce/internal/avrocodec"
)

// level is what a compatibility level demands of a new version.
type level struct {
	backward   bool // it reads what earlier versions wrote
	forward    bool // earlier versions read what it writes
	transitive bool // "earlier" means all of them, not only the latest
}

var levels = map[string]level{
	"NONE":                {},
	"BACKWARD":            {backward: true},
	"BACKWARD_TRANSITIVE": {backward: true, transitive: true},
	"FORWARD":             {forward: true},
	"FORWARD_TRANSITIVE":  {forward: true, transitive: true},
	"FULL":                {backward: true, forward: true},
	"FULL_TRANSITIVE":     {backward: true, forward: true, transitive: true},
}

func (c *catalog) levelOf(subject string) string { return cmp.Or(c.Levels[subject], c.Levels[""]) }

// admits says why next cannot be the subject's next version, or returns nil.
func (c *catalog) admits(subject string, next *avrocodec.Schema) error {
	for version := len(c.Subjects[subject]); version > 0; version-- {
		if err := c.compare(subject, version, next); err != nil || !levels[c.levelOf(subject)].transitive {
			return err
		}
	}
	return nil
}

func (c *catalog) compare(subject string, version int, next *avrocodec.Schema) error {
	earlier, err := c.parse(c.Schemas[c.version(subject, version).ID-1])
	if err != nil {
		return fmt.Errorf("version %d: %w", version, err)
	}
	level := levels[c.levelOf(subject)]
	if err := next.CanRead(earlier); level.backward && err != nil {
		return fmt.Errorf("it cannot read version %d: %w", version, err)
	}
	if err := earlier.CanRead(next); level.forward && err != nil {
		return fmt.Errorf("version %d cannot read it: %w", version, err)
	}
	return nil
}

func testCompatibility(c *catalog, req *http.Request) (any, error) {
	next, err := c.readSchema(req)
	if err != nil {
		return nil, err
	}
	subject := req.PathValue("subject")
	var reason error
	if req.PathValue("version") == "" {
		reason = c.admits(subject, next.parsed)
	} else {
		earlier, err := c.findVersion(req)
		if err != nil {
			return nil, err
		}
		reason = c.compare(subject, earlier.Version, next.parsed)
	}
	messages := []string{}
	if reason != nil {
		messages = append(messages, reason.Error())
	}
	return map[string]any{"is_compatible": reason == nil, "messages": messages}, nil
}

func getLevel(c *catalog, req *http.Request) (any, error) {
	subject := req.PathValue("subject")
	if c.Levels[subject] == "" && req.URL.Query().Get("defaultToGlobal") != "true" {
		return nil, refuse(40408, "subject %q has no compatibility level of its own", subject)
	}
	return map[string]string{"compatibilityLevel": c.levelOf(subject)}, nil
}

func (r *Registry) setLevel(_ *catalog, req *http.Request) (any, error) {
	var body struct {
		Level string `json:"compatibility"`
	}
	if err := readJSON(req, &body); err != nil {
		return nil, err
	}
	body.Level = strings.ToUpper(strings.TrimSpace(body.Level))
	if _, ok := levels[body.Level]; !ok {
		return nil, refuse(42203, "compatibility must be NONE, or BACKWARD, FORWARD or FULL with or without _TRANSITIVE")
	}
	return body, r.change(func(c *catalog) error {
		c.Levels[req.PathValue("subject")] = body.Level
		return nil
	})
}
