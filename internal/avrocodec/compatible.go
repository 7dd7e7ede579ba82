package avrocodec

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
	return comparisons{}.compare(s.Root, writer.Root)
}

// Resolves returns nil when a codec with s would read the writer's records. Unlike
// [Schema.CanRead], it refuses a change of unit. s must not be recursive.
func (s *Schema) Resolves(writer *Schema) error {
	_, err := resolve(s.Root, writer.Root)
	return err
}

// comparisons holds the verdict for each reader's and writer's type. A pair that
// is still being compared passes, which ends a recursion.
type comparisons map[[2]*Type]error

func (c comparisons) compare(reader, writer *Type) error {
	pair := [2]*Type{reader, writer}
	if _, known := c[pair]; !known {
		c[pair] = nil
		c[pair] = c.compareParts(reader, writer)
	}
	return c[pair]
}

func (c comparisons) compareParts(reader, writer *Type) error {
	switch {
	case writer.Kind == KindUnion:
		for _, branch := range writer.Branches {
			if err := c.compare(reader, branch); err != nil {
				return err
			}
		}
	case reader.Kind == KindUnion:
		if i := branchFor(reader, writer); i >= 0 {
			return c.compare(reader.Branches[i], writer)
		}
		return mismatch(reader, writer)
	case !matches(reader, writer):
		return mismatch(reader, writer)
	case reader.Items != nil:
		return c.compare(reader.Items, writer.Items)
	}
	for _, symbol := range writer.Symbols {
		if reader.fallback == "" && !slices.Contains(reader.Symbols, symbol) {
			return fmt.Errorf("%s lacks the symbol %s", reader, symbol)
		}
	}
	if writer.Kind != KindRecord {
		return nil
	}
	for _, f := range reader.Fields {
		i, err := sourceOf(f, writer)
		if i >= 0 {
			err = c.compare(f.Type, writer.Fields[i].Type)
		}
		if err != nil {
			return fmt.Errorf("field %s: %.300s", f.Name, err.Error())
		}
	}
	return nil
}

// promotions lists, for a writer's type, the other types that may read it.
var promotions = map[Kind][]Kind{
	KindInt: {KindLong, KindFloat, KindDouble}, KindLong: {KindFloat, KindDouble}, KindFloat: {KindDouble},
	KindString: {KindBytes}, KindBytes: {KindString},
}

// matches compares two types that are not unions, without looking inside them.
func matches(reader, writer *Type) bool {
	if reader.Kind != writer.Kind {
		return slices.Contains(promotions[writer.Kind], reader.Kind)
	}
	name := shortName(writer.Name)
	return reader.Size == writer.Size &&
		(shortName(reader.Name) == name || slices.ContainsFunc(reader.aliases, func(alias string) bool { return shortName(alias) == name }))
}

// branchFor returns the branch of a reader's union that takes a writer's type, or -1.
func branchFor(union, writer *Type) int {
	if i := slices.IndexFunc(union.Branches, func(b *Type) bool { return b.String() == writer.String() }); i >= 0 {
		return i
	}
	return slices.IndexFunc(union.Branches, func(b *Type) bool { return matches(b, writer) })
}

// sourceOf returns the writer's field from which a reader's takes its value. It returns -1
// when there is none, with an error unless the reader's has a default.
func sourceOf(reader Field, writer *Type) (int, error) {
	for _, name := range append([]string{reader.Name}, reader.aliases...) {
		named := func(f Field) bool { return f.Name == name }
		i := slices.IndexFunc(writer.Fields, named)
		if i >= 0 && slices.ContainsFunc(writer.Fields[i+1:], named) {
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

func mismatch(reader, writer *Type) error {
	return fmt.Errorf("%s is not %s", OneLine(writer.String()), reader)
}

// sameUnit refuses a writer's logical type that gives a number another meaning
// than ours has. Avro alone would read microseconds as milliseconds.
func sameUnit(ours, theirs *Type) error {
	unit := strings.ToLower(theirs.logical)
	if unit != ours.logical && (strings.Contains(unit, "time") || unit == "date" || strings.Contains(unit, "decimal")) && theirs.Kind != KindString {
		return fmt.Errorf("%s is not %s", OneLine(theirs.logical), cmp.Or(ours.logical, ours.String()))
	}
	return nil
}

// sameLayout reports whether two types differ at most in docs, defaults, aliases and properties.
// ours must not be recursive.
func sameLayout(ours, theirs *Type) bool {
	return ours.Kind == theirs.Kind && ours.Name == theirs.Name && ours.logical == theirs.logical && ours.Size == theirs.Size &&
		slices.Equal(ours.Symbols, theirs.Symbols) && slices.EqualFunc(ours.Branches, theirs.Branches, sameLayout) &&
		slices.EqualFunc(ours.Fields, theirs.Fields, func(a, b Field) bool { return a.Name == b.Name && sameLayout(a.Type, b.Type) }) &&
		(ours.Items == nil || sameLayout(ours.Items, theirs.Items))
}
