package avrocodec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

// A conversion takes one of the writer's values from w, and appends it to out as one of ours.
type conversion func(w *walker, out []byte) ([]byte, error)

// resolve fails only when none of the writer's values can be read. When some can, as of
// a union with null or an enum with one more symbol, each of the others fails by itself.
// ours must not be recursive.
func resolve(ours, theirs *Type) (conversion, error) {
	switch {
	case theirs.Kind == KindUnion:
		return fromUnion(ours, theirs)
	case ours.Kind == KindUnion:
		return intoUnion(ours, theirs)
	case !matches(ours, theirs):
		return nil, mismatch(ours, theirs)
	case ours.Kind == KindRecord:
		return resolveRecord(ours, theirs)
	case ours.Kind == KindEnum:
		return resolveEnum(ours, theirs), nil
	// An int is written as a long is, and bytes as a string is.
	case ours.Kind == theirs.Kind && ours.Items != nil && !sameLayout(ours, theirs),
		ours.Kind != theirs.Kind && (ours.Kind == KindFloat || ours.Kind == KindDouble):
		return nil, fmt.Errorf("the writer's %s is not written as our %s is", theirs, ours)
	}
	return func(w *walker, out []byte) ([]byte, error) {
		start := w.rest
		err := w.value(theirs)
		return append(out, start[:len(start)-len(w.rest)]...), err
	}, sameUnit(ours, theirs)
}

func fromUnion(ours, theirs *Type) (conversion, error) {
	branches := make([]conversion, len(theirs.Branches))
	usable, refusal := false, errors.New("the union is empty")
	for i, branch := range theirs.Branches {
		if convert, err := resolve(ours, branch); err == nil {
			branches[i], usable = convert, true
		} else if i == 0 || branch.Kind != KindNull {
			refusal = err
		}
	}
	if !usable {
		return nil, refusal
	}
	return func(w *walker, out []byte) ([]byte, error) {
		i, err := w.int("union branch", 0, int64(len(branches))-1)
		switch {
		case err != nil:
		case branches[i] != nil:
			return branches[i](w, out)
		case theirs.Branches[i].Kind == KindNull:
			err = errNull
		default:
			_, err = resolve(ours, theirs.Branches[i])
		}
		return out, err
	}, nil
}

var errNull = errors.New("it is null")

func intoUnion(ours, theirs *Type) (conversion, error) {
	i := branchFor(ours, theirs)
	if i < 0 {
		return nil, mismatch(ours, theirs)
	}
	convert, err := resolve(ours.Branches[i], theirs)
	return func(w *walker, out []byte) ([]byte, error) {
		return convert(w, binary.AppendVarint(out, int64(i)))
	}, err
}

func resolveEnum(ours, theirs *Type) conversion {
	return func(w *walker, out []byte) ([]byte, error) {
		i, err := w.int("enum symbol", 0, int64(len(theirs.Symbols))-1)
		if err != nil {
			return out, err
		}
		for _, symbol := range [...]string{theirs.Symbols[i], ours.fallback} {
			if index := slices.Index(ours.Symbols, symbol); index >= 0 {
				return binary.AppendVarint(out, int64(index)), nil
			}
		}
		return out, fmt.Errorf("%s is none of our symbols", OneLine(theirs.Symbols[i]))
	}
}

// resolveRecord steps over the fields that we do not have, and looks at nothing but their layout.
func resolveRecord(ours, theirs *Type) (conversion, error) {
	type target struct {
		field   int
		convert conversion
	}
	targets := make([]*target, len(theirs.Fields))
	defaults := make([][]byte, len(ours.Fields)) // in Avro, for those that have one
	for i, f := range ours.Fields {
		if b := (builder{budget: valueBudget(0)}); b.defaultOf(f) == nil {
			defaults[i] = b.out
		}
		source, err := sourceOf(f, theirs)
		if source >= 0 {
			targets[source] = &target{field: i}
			targets[source].convert, err = resolve(f.Type, theirs.Fields[source].Type)
		}
		if err != nil {
			return nil, InField(f.Name, 0, err)
		}
	}

	return func(w *walker, out []byte) (_ []byte, err error) {
		// The writer's fields may come in any order, so ours are put together at the end.
		values, scratch := slices.Clone(defaults), make([]byte, 0, min(len(w.rest), 256))
		for i, to := range targets {
			if start := len(scratch); to == nil {
				err = w.value(theirs.Fields[i].Type)
			} else if scratch, err = to.convert(w, scratch); err == nil {
				values[to.field] = scratch[start:]
			} else if err == errNull && defaults[to.field] != nil { //nolint:errorlint // a wrapped one is of a field further down
				err = nil // to its writer, null is the lack of a value
			}
			if err != nil {
				return out, InField(theirs.Fields[i].Name, 0, err)
			}
		}
		out = slices.Grow(out, len(scratch))
		for _, value := range values {
			out = append(out, value...)
		}
		return out, nil
	}, nil
}
