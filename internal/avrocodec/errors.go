package avrocodec

import (
	"errors"
	"fmt"
	"strings"
)

// Package schemas documents these two errors for the codec's users.
var (
	// ErrUndecodable marks a record that no retry can decode.
	ErrUndecodable = errors.New("undecodable record")
	// ErrWithheld marks a record whose schema the registry does not give us, although it answers for others.
	ErrWithheld = errors.New("the registry withholds the record's schema")
)

// ErrNotRegistered marks a schema that is not a usable version of a subject.
var ErrNotRegistered = errors.New("not a usable schema")

// ErrNotSetUp follows the name of a subject that lacks this build's schema.
var ErrNotSetUp = errors.New("run `payonce setup`")

// Undecodable returns an [ErrUndecodable] with a reason.
func Undecodable(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrUndecodable, fmt.Errorf(format, args...))
}

// OneLine makes text from outside fit for an error message.
func OneLine(s string) string {
	quoted := fmt.Sprintf("%.300q", s)
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}
