package schemas

import (
	"fmt"
	"strings"
)

// extent is the size of a type with all its named types written out.
type extent struct{ types, depth int }

// extents holds the records of one schema by full name. A record that is still
// being measured has the zero extent, which is how recursion shows.
type extents map[string]extent

// measure sizes up a schema's JSON, and refuses it when it is past the limits.
// What is not Avro at all is left for the parser to refuse.
func (known extents) measure(node any, namespace string) (extent, error) {
	switch node := node.(type) {
	case string:
		return known.named(fullName(node, namespace))
	case []any:
		return enclosing(node, namespace, known.measure)
	case map[string]any:
		if err := checkKeys(node); err != nil {
			return extent{}, err
		}
		switch node["type"] {
		case "record", "error":
			return known.record(node, namespace)
		case "fixed":
			if size, _ := node["size"].(float64); size < 0 || size > maxFixedBytes {
				return extent{}, fmt.Errorf("a fixed type has %g bytes; the limit is %d", size, maxFixedBytes)
			}
		case "array":
			return enclosing([]any{node["items"]}, namespace, known.measure)
		case "map":
			return enclosing([]any{node["values"]}, namespace, known.measure)
		}
		return known.measure(node["type"], namespace)
	}
	return extent{1, 1}, nil
}

func (known extents) named(name string) (extent, error) {
	size, isRecord := known[name]
	if !isRecord {
		return extent{1, 1}, nil
	}
	if size == (extent{}) {
		return extent{}, fmt.Errorf("the schema is recursive: %s contains itself", oneLine(name))
	}
	return size, nil
}

func (known extents) record(node map[string]any, namespace string) (extent, error) {
	if own, _ := node["namespace"].(string); own != "" {
		namespace = own
	}
	name, _ := node["name"].(string)
	name = fullName(name, namespace)
	namespace = name[:max(0, strings.LastIndexByte(name, '.'))]

	names := []string{name}
	aliases, _ := node["aliases"].([]any)
	for _, alias := range aliases {
		names = append(names, fullName(fmt.Sprint(alias), namespace))
	}
	for _, name := range names {
		known[name] = extent{}
	}

	fields, _ := node["fields"].([]any)
	size, err := enclosing(fields, namespace, known.field)
	for _, name := range names {
		known[name] = size
	}
	return size, err
}

// field measures a record's field. The parser fills in every object of a
// default value, so each counts as one more use of the type.
func (known extents) field(node any, namespace string) (extent, error) {
	field, _ := node.(map[string]any)
	if err := checkKeys(field); err != nil {
		return extent{}, err
	}
	size, err := known.measure(field["type"], namespace)
	size.types += weigh(field["default"], size.types)
	return size, err
}

func weigh(value any, perObject int) (weight int) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			weight += 1 + weigh(item, perObject)
		}
	case map[string]any:
		weight = perObject
		for _, item := range value {
			weight += 1 + weigh(item, perObject)
		}
	}
	return weight
}

// enclosing measures a type that holds the given parts.
func enclosing(parts []any, namespace string, measure func(any, string) (extent, error)) (extent, error) {
	total := extent{1, 1}
	for _, part := range parts {
		size, err := measure(part, namespace)
		if err != nil {
			return extent{}, err
		}
		total = extent{total.types + size.types, max(total.depth, size.depth+1)}
		if total.types > maxSchemaTypes {
			return extent{}, fmt.Errorf("the schema expands to more than %d types", maxSchemaTypes)
		}
		if total.depth > maxSchemaDepth {
			return extent{}, fmt.Errorf("the schema nests deeper than %d levels", maxSchemaDepth)
		}
	}
	return total, nil
}

// checkKeys refuses "Fields" for "fields" and the like, so that the parser
// cannot follow a key that measure did not.
func checkKeys(node map[string]any) error {
	for key := range node {
		for _, keyword := range []string{"type", "name", "namespace", "aliases", "fields", "items", "values", "size", "default"} {
			if key != keyword && strings.EqualFold(key, keyword) {
				return fmt.Errorf("the schema is not Avro: write %q, not %q", keyword, key)
			}
		}
	}
	return nil
}

func fullName(name, namespace string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return strings.TrimPrefix(name, ".") // ".A" is A in no namespace
	}
	return namespace + "." + name
}
