package schemas

import (
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"slices"
)

// reader rewrites the records of one writer's schema as records of ours.
type reader struct {
	event    *eventType
	record   conversion
	unusable error // when set, no record of this schema can be read
}

// A conversion takes one of the writer's values from w, and appends it to out as one of ours.
type conversion func(w *walker, out []byte) ([]byte, error)

func newReader(event *eventType, theirs *Schema) *reader {
	record, err := resolve(event.schema.root, theirs.root)
	if err != nil {
		err = fmt.Errorf("it does not resolve to ours: %w", err)
	}
	return &reader{event: event, record: record, unusable: err}
}

// convert demands that body be exactly one of the writer's records, and returns it as one of ours.
func (r *reader) convert(body []byte) ([]byte, error) {
	if r.unusable != nil {
		return nil, r.unusable
	}
	w := newWalker(body)
	ours, err := r.record(&w, nil)
	if err != nil {
		return nil, err
	}
	return ours, w.end()
}

// check is convert, but also refuses all else that [Codec.Decode] would.
func (r *reader) check(body []byte) ([]byte, error) {
	ours, err := r.convert(body)
	if err != nil {
		return nil, err
	}
	return ours, r.event.unmarshal(ours, reflect.New(r.event.goType).Interface())
}

// resolve fails only when none of the writer's values can be read. When some can, as of
// a union with null or an enum with one more symbol, each of the others fails by itself.
// ours must not be recursive.
func resolve(ours, theirs *avroType) (conversion, error) {
	switch {
	case theirs.kind == kindUnion:
		return fromUnion(ours, theirs)
	case ours.kind == kindUnion:
		return intoUnion(ours, theirs)
	case !matches(ours, theirs):
		return nil, mismatch(ours, theirs)
	case ours.kind == kindRecord:
		return resolveRecord(ours, theirs)
	case ours.kind == kindEnum:
		return resolveEnum(ours, theirs), nil
	// An int is written as a long is, and bytes as a string is.
	case ours.kind == theirs.kind && ours.items != nil && !sameLayout(ours, theirs),
		ours.kind != theirs.kind && (ours.kind == kindFloat || ours.kind == kindDouble):
		return nil, fmt.Errorf("the writer's %s is not written as our %s is", theirs, ours)
	}
	return func(w *walker, out []byte) ([]byte, error) {
		start := w.rest
		err := w.value(theirs)
		return append(out, start[:len(start)-len(w.rest)]...), err
	}, sameUnit(ours, theirs)
}

func fromUnion(ours, theirs *avroType) (conversion, error) {
	branches := make([]conversion, len(theirs.branches))
	usable, refusal := false, errors.New("the union is empty")
	for i, branch := range theirs.branches {
		if convert, err := resolve(ours, branch); err == nil {
			branches[i], usable = convert, true
		} else if i == 0 || branch.kind != kindNull {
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
		case theirs.branches[i].kind == kindNull:
			err = errNull
		default:
			_, err = resolve(ours, theirs.branches[i])
		}
		return out, err
	}, nil
}

var errNull = errors.New("it is null")

func intoUnion(ours, theirs *avroType) (conversion, error) {
	i := branchFor(ours, theirs)
	if i < 0 {
		return nil, mismatch(ours, theirs)
	}
	convert, err := resolve(ours.branches[i], theirs)
	return func(w *walker, out []byte) ([]byte, error) {
		return convert(w, binary.AppendVarint(out, int64(i)))
	}, err
}

func resolveEnum(ours, theirs *avroType) conversion {
	return func(w *walker, out []byte) ([]byte, error) {
		i, err := w.int("enum symbol", 0, int64(len(theirs.symbols))-1)
		if err != nil {
			return out, err
		}
		for _, symbol := range [...]string{theirs.symbols[i], ours.fallback} {
			if index := slices.Index(ours.symbols, symbol); index >= 0 {
				return binary.AppendVarint(out, int64(index)), nil
			}
		}
		return out, fmt.Errorf("%s is none of our symbols", oneLine(theirs.symbols[i]))
	}
}

// resolveRecord steps over the fields that we do not have, and looks at nothing but their layout.
func resolveRecord(ours, theirs *avroType) (conversion, error) {
	type target struct {
		field   int
		convert conversion
	}
	targets := make([]*target, len(theirs.fields))
	defaults := make([][]byte, len(ours.fields)) // in Avro, for those that have one
	for i, f := range ours.fields {
		if b := (builder{budget: valueBudget(0)}); b.defaultOf(f) == nil {
			defaults[i] = b.out
		}
		source, err := sourceOf(f, theirs)
		if source >= 0 {
			targets[source] = &target{field: i}
			targets[source].convert, err = resolve(f.of, theirs.fields[source].of)
		}
		if err != nil {
			return nil, inField(f.name, 0, err)
		}
	}

	return func(w *walker, out []byte) (_ []byte, err error) {
		// The writer's fields may come in any order, so ours are put together at the end.
		values, scratch := slices.Clone(defaults), make([]byte, 0, min(len(w.rest), 256))
		for i, to := range targets {
			if start := len(scratch); to == nil {
				err = w.value(theirs.fields[i].of)
			} else if scratch, err = to.convert(w, scratch); err == nil {
				values[to.field] = scratch[start:]
			} else if err == errNull && defaults[to.field] != nil { //nolint:errorlint // a wrapped one is of a field further down
				err = nil // to its writer, null is the lack of a value
			}
			if err != nil {
				return out, inField(theirs.fields[i].name, 0, err)
			}
		}
		out = slices.Grow(out, len(scratch))
		for _, value := range values {
			out = append(out, value...)
		}
		return out, nil
	}, nil
}
