package schemas

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// CanRead returns nil when a reader with s can read all that a writer with the
// other schema may write, and otherwise says why not. These are Avro's rules, by
// which a registry judges a new version, and they ignore logical types.
func (s *Schema) CanRead(writer *Schema) error {
	return comparisons{}.compare(s.root, writer.root)
}

// Resolves returns nil when a codec with s would read the writer's records. Unlike
// [Schema.CanRead], it refuses a change of unit. s must not be recursive.
func (s *Schema) Resolves(writer *Schema) error {
	_, err := resolve(s.root, writer.root)
	return err
}

// comparisons holds the verdict for each reader's and writer's type. A pair that
// is still being compared passes, which ends a recursion.
type comparisons map[[2]*avroType]error

func (c comparisons) compare(reader, writer *avroType) error {
	pair := [2]*avroType{reader, writer}
	if _, known := c[pair]; !known {
		c[pair] = nil
		c[pair] = c.compareParts(reader, writer)
	}
	return c[pair]
}

func (c comparisons) compareParts(reader, writer *avroType) error {
	switch {
	case writer.kind == kindUnion:
		for _, branch := range writer.branches {
			if err := c.compare(reader, branch); err != nil {
				return err
			}
		}
	case reader.kind == kindUnion:
		if i := branchFor(reader, writer); i >= 0 {
			return c.compare(reader.branches[i], writer)
		}
		return mismatch(reader, writer)
	case !matches(reader, writer):
		return mismatch(reader, writer)
	case reader.items != nil:
		return c.compare(reader.items, writer.items)
	}
	for _, symbol := range writer.symbols {
		if reader.fallback == "" && !slices.Contains(reader.symbols, symbol) {
			return fmt.Errorf("%s lacks the symbol %s", reader, symbol)
		}
	}
	if writer.kind != kindRecord {
		return nil
	}
	for _, f := range reader.fields {
		i, err := sourceOf(f, writer)
		if i >= 0 {
			err = c.compare(f.of, writer.fields[i].of)
		}
		if err != nil {
			return fmt.Errorf("field %s: %.300s", f.name, err.Error())
		}
	}
	return nil
}

// promotions lists, for a writer's type, the other types that may read it.
var promotions = map[kind][]kind{
	kindInt: {kindLong, kindFloat, kindDouble}, kindLong: {kindFloat, kindDouble}, kindFloat: {kindDouble},
	kindString: {kindBytes}, kindBytes: {kindString},
}

// matches compares two types that are not unions, without looking inside them.
func matches(reader, writer *avroType) bool {
	if reader.kind != writer.kind {
		return slices.Contains(promotions[writer.kind], reader.kind)
	}
	name := shortName(writer.name)
	return reader.size == writer.size &&
		(shortName(reader.name) == name || slices.ContainsFunc(reader.aliases, func(alias string) bool { return shortName(alias) == name }))
}

// branchFor returns the branch of a reader's union that takes a writer's type, or -1.
func branchFor(union, writer *avroType) int {
	if i := slices.IndexFunc(union.branches, func(b *avroType) bool { return b.String() == writer.String() }); i >= 0 {
		return i
	}
	return slices.IndexFunc(union.branches, func(b *avroType) bool { return matches(b, writer) })
}

// sourceOf returns the writer's field from which a reader's takes its value. It returns -1
// when there is none, with an error unless the reader's has a default.
func sourceOf(reader field, writer *avroType) (int, error) {
	for _, name := range append([]string{reader.name}, reader.aliases...) {
		named := func(f field) bool { return f.name == name }
		i := slices.IndexFunc(writer.fields, named)
		if i >= 0 && slices.ContainsFunc(writer.fields[i+1:], named) {
			return -1, fmt.Errorf("the writer has %s twice", name)
		}
		if i >= 0 {
			return i, nil
		}
	}
	if reader.defaultJSON == nil {
		return -1, errNoSource
	}
	return -1, nil
}

var errNoSource = errors.New("the writer lacks it, and it has no default")

func mismatch(reader, writer *avroType) error {
	return fmt.Errorf("%s is not %s", oneLine(writer.String()), reader)
}

// sameUnit refuses a writer's logical type that gives a number another meaning
// than ours has. Avro alone would read microseconds as milliseconds.
func sameUnit(ours, theirs *avroType) error {
	unit := strings.ToLower(theirs.logical)
	if unit != ours.logical && (strings.Contains(unit, "time") || unit == "date" || strings.Contains(unit, "decimal")) && theirs.kind != kindString {
		return fmt.Errorf("%s is not %s", oneLine(theirs.logical), cmp.Or(ours.logical, ours.String()))
	}
	return nil
}

// sameLayout reports whether two types differ at most in docs, defaults, aliases and properties.
// ours must not be recursive.
func sameLayout(ours, theirs *avroType) bool {
	return ours.kind == theirs.kind && ours.name == theirs.name && ours.logical == theirs.logical && ours.size == theirs.size &&
		slices.Equal(ours.symbols, theirs.symbols) && slices.EqualFunc(ours.branches, theirs.branches, sameLayout) &&
		slices.EqualFunc(ours.fields, theirs.fields, func(a, b field) bool { return a.name == b.name && sameLayout(a.of, b.of) }) &&
		(ours.items == nil || sameLayout(ours.items, theirs.items))
}
