package text

import (
	"bytes"
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// SafeJSON makes encoded JSON safe to print, and changes no value in it. Encoders escape line
// breaks and ESC, but keep DEL, the one-character form of "ESC [", and the marks that reverse
// the direction of text. Bytes that are not UTF-8 become U+FFFD, as they would for any reader.
func SafeJSON(encoded []byte) []byte {
	if !bytes.ContainsFunc(encoded, func(r rune) bool { return invisible(r) || r == utf8.RuneError }) {
		return encoded
	}
	safe := make([]byte, 0, len(encoded))
	for _, r := range string(encoded) {
		if !invisible(r) {
			safe = utf8.AppendRune(safe, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	return safe
}

func invisible(r rune) bool { return r > '~' && !unicode.IsPrint(r) }

// SafeJSONWriter applies SafeJSON to each Write, which must hold whole characters.
func SafeJSONWriter(w io.Writer) io.Writer { return safeWriter{w} }

type safeWriter struct{ w io.Writer }

func (s safeWriter) Write(encoded []byte) (int, error) {
	if _, err := s.w.Write(SafeJSON(encoded)); err != nil {
		return 0, err
	}
	return len(encoded), nil
}
