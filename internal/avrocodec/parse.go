package avrocodec

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

var (
	validName = regexp.MustCompile(`^[\pL_][\pL\pN_]*$`)

	primitives = map[Kind]*Type{
		KindNull: {Kind: KindNull}, KindBoolean: {Kind: KindBoolean}, KindInt: {Kind: KindInt}, KindLong: {Kind: KindLong},
		KindFloat: {Kind: KindFloat}, KindDouble: {Kind: KindDouble}, KindBytes: {Kind: KindBytes}, KindString: {Kind: KindString},
	}

	// parsing lets one schema be parsed at a time: its JSON tree can take fifty times the memory of its text.
	parsing sync.Mutex
)

// maxNameBytes bounds the copies of namespaces: one is made for every name that is written without its own.
const maxNameBytes = 4 << 20

// ParseLayout is more lenient than [Parse]: it fails only when a schema does not say how
// its values are laid out, or is past a limit. That is all that reading a record needs.
func ParseLayout(text string, references ...string) (*Schema, error) {
	p := parser{named: map[string]*Type{}, otherNames: map[string]string{}}
	texts := append([]string{text}, references...)
	for _, text := range texts {
		p.bytes += len(text)
	}
	if p.bytes > maxSchemaBytes {
		return nil, errHugeSchema
	}
	parsing.Lock()
	defer parsing.Unlock()
	for i, text := range texts {
		tree, err := jsonTree([]byte(text))
		if err != nil {
			return nil, fmt.Errorf("the schema is not JSON: %s", OneLine(err.Error()))
		}
		p.defined = map[string]bool{}
		t, err := p.parse(tree, "", 1)
		if err != nil {
			return nil, err
		}
		if i == 0 {
			p.Root = t
		}
	}
	if err := p.link(); err != nil {
		return nil, err
	}
	return new(p.Schema), nil
}

// parser holds the names of one schema and its references, and shares them with no other.
type parser struct {
	Schema
	named      map[string]*Type  // one that is used before it is defined has no kind yet
	otherNames map[string]string // where to look for a name that is never defined
	defined    map[string]bool   // in the text that is being parsed
	nameBytes  int
}

func (p *parser) parse(node any, namespace string, depth int) (t *Type, err error) {
	if depth > maxDepth {
		return nil, fmt.Errorf("the schema nests deeper than %d levels", maxDepth)
	}
	if p.nameBytes > maxNameBytes {
		return nil, fmt.Errorf("the schema's names take more than %d MiB when written in full", maxNameBytes>>20)
	}
	switch node := node.(type) {
	case nil: // some tools write null for "null"
		p.note("a type is null, not \"null\"")
		return primitives[KindNull], nil
	case string:
		return p.use(node, namespace), nil
	case []any:
		return p.union(node, namespace, depth)
	case map[string]any:
		return p.object(node, namespace, depth)
	}
	return nil, notAvro("%v is no type", node)
}

func (p *parser) object(node map[string]any, namespace string, depth int) (t *Type, err error) {
	name, _ := node["type"].(string)
	logical, _ := node["logicalType"].(string)
	switch k := Kind(name); {
	case k == KindRecord, k == "error", k == KindEnum, k == KindFixed:
		return p.define(node, k, namespace, depth)
	case k == KindArray:
		t = &Type{Kind: k}
		t.Items, err = p.member(node, "items", namespace, depth)
		return t, err
	case k == KindMap:
		t = &Type{Kind: k}
		t.Items, err = p.member(node, "values", namespace, depth)
		return t, err
	case primitives[k] != nil && logical != "":
		return &Type{Kind: k, logical: logical}, nil
	}
	return p.member(node, "type", namespace, depth)
}

// member parses the type that an object holds under a key.
func (p *parser) member(node map[string]any, key, namespace string, depth int) (*Type, error) {
	inner, ok := node[key]
	if !ok {
		return nil, notAvro("an object lacks %q", key)
	}
	return p.parse(inner, namespace, depth+1)
}

func (p *parser) union(nodes []any, namespace string, depth int) (*Type, error) {
	t, seen := &Type{Kind: KindUnion}, map[string]bool{}
	for _, node := range nodes {
		branch, err := p.parse(node, namespace, depth+1)
		if err != nil {
			return nil, err
		}
		if branch.Kind == KindUnion {
			return nil, notAvro("a union holds a union")
		}
		p.once(seen, branch.String())
		t.Branches = append(t.Branches, branch)
	}
	return t, nil
}

// use returns the type of that name, whose definition may still be to come.
func (p *parser) use(name, namespace string) *Type {
	if t := primitives[Kind(name)]; t != nil {
		return t
	}
	full := p.fullName(name, namespace)
	if p.named[full] == nil {
		p.named[full] = &Type{Name: full}
		if p.otherNames[full] == "" {
			p.otherNames[full] = name // in no namespace
		}
	}
	return p.named[full]
}

func (p *parser) define(node map[string]any, k Kind, namespace string, depth int) (*Type, error) {
	if own, ok := node["namespace"].(string); ok {
		namespace = own
	}
	name, _ := node["name"].(string)
	name = p.fullName(name, namespace)
	if p.defined[name] {
		return nil, notAvro("%s is defined twice", name)
	}
	p.defined[name] = true
	namespace = name[:max(0, strings.LastIndexByte(name, '.'))]
	p.checkName(shortName(name))

	t := p.named[name]
	if t == nil {
		t = &Type{}
		p.named[name] = t
	} else if t.Kind != "" {
		t = &Type{} // two references may each hold a copy of one type
	}
	t.Kind, t.Name, t.aliases = k, name, stringsIn(node["aliases"])
	for _, alias := range t.aliases {
		if p.nameBytes <= maxNameBytes {
			p.otherNames[p.fullName(alias, namespace)] = name
		}
	}
	switch k {
	case KindEnum:
		return t, p.enum(t, node)
	case KindFixed:
		number, _ := node["size"].(json.Number)
		size, err := strconv.ParseUint(string(number), 10, 31)
		if t.Size = int64(size); err != nil {
			return nil, notAvro("the size of %s is not a whole number that fits an int", name)
		}
		return t, nil
	}
	t.Kind, p.records = KindRecord, append(p.records, t)
	return t, p.fields(t, node, namespace, depth)
}

func (p *parser) enum(t *Type, node map[string]any) error {
	list, ok := node["symbols"].([]any)
	if t.Symbols = stringsIn(list); !ok || len(t.Symbols) != len(list) {
		return notAvro("the symbols of %s are not a list of strings", t.Name)
	}
	seen := map[string]bool{}
	for _, symbol := range t.Symbols {
		p.checkName(symbol)
		p.once(seen, symbol)
	}
	if t.fallback, _ = node["default"].(string); t.fallback != "" && !seen[t.fallback] {
		p.note("the default of %s is none of its symbols", t.Name)
	}
	return nil
}

func (p *parser) fields(t *Type, node map[string]any, namespace string, depth int) (err error) {
	list, ok := node["fields"].([]any)
	if !ok {
		return notAvro("%s has no list of fields", t.Name)
	}
	seen := map[string]bool{}
	for _, item := range list {
		object, _ := item.(map[string]any)
		f := Field{aliases: stringsIn(object["aliases"])}
		f.Name, _ = object["name"].(string)
		p.checkName(f.Name)
		p.once(seen, f.Name)
		if f.Type, err = p.member(object, "type", namespace, depth); err != nil {
			return err
		}
		if value, ok := object["default"]; ok {
			f.defaultJSON, _ = json.Marshal(value) // it came from JSON
		}
		t.Fields = append(t.Fields, f)
	}
	return nil
}

// link gives each name that was used, but not defined, the type that it stands for.
func (p *parser) link() error {
	for _, name := range slices.Sorted(maps.Keys(p.named)) {
		if t := p.named[name]; t.Kind == "" {
			other := p.named[p.otherNames[name]]
			if other == nil || other.Kind == "" {
				return notAvro("unknown type %s", name)
			}
			*t = *other
		}
	}
	return nil
}

// note keeps the first flaw.
func (p *parser) note(format string, args ...any) {
	if p.flaw == nil {
		p.flaw = notAvro(format, args...)
	}
}

func (p *parser) checkName(name string) {
	if !validName.MatchString(name) {
		p.note("%q is no name", name)
	}
}

func (p *parser) once(seen map[string]bool, name string) {
	if seen[name] {
		p.note("%s is listed twice", name)
	}
	seen[name] = true
}

func (p *parser) fullName(name, namespace string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return strings.TrimPrefix(name, ".") // ".A" is A in no namespace
	}
	p.nameBytes += len(namespace)
	return namespace + "." + name
}

func shortName(full string) string { return full[strings.LastIndexByte(full, '.')+1:] }

// stringsIn returns the strings of a JSON array, and ignores anything else.
func stringsIn(node any) (found []string) {
	list, _ := node.([]any)
	for _, item := range list {
		if s, ok := item.(string); ok {
			found = append(found, s)
		}
	}
	return found
}
