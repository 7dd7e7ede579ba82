// Package text keeps text from outside harmless in SQL, headers, logs and terminals.
package text

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"
)

const ellipsis = "..."

// Clean returns s as valid UTF-8 of at most maxBytes, with control characters
// and invalid bytes written as Go escapes. Cleaning twice changes nothing more.
func Clean(s string, maxBytes int) string {
	var out strings.Builder
	cut := 0 // the longest prefix of out that leaves room for the ellipsis
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		piece := s[:size]
		if (r == utf8.RuneError && size == 1) || disturbsDisplay(r) {
			piece = strings.Trim(strconv.QuoteToASCII(piece), `"`)
		}
		if out.Len()+len(piece) > maxBytes {
			return out.String()[:cut] + ellipsis[:max(0, min(len(ellipsis), maxBytes))]
		}
		out.WriteString(piece)
		if out.Len()+len(ellipsis) <= maxBytes {
			cut = out.Len()
		}
		s = s[size:]
	}
	return out.String()
}

func disturbsDisplay(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Check refuses text that is too long, or that PostgreSQL could not store.
// Its error reads well after a field's name.
func Check(s string, maxBytes int) error {
	switch {
	case len(s) > maxBytes:
		return fmt.Errorf("is longer than %d bytes", maxBytes)
	case !utf8.ValidString(s):
		return errors.New("is not valid UTF-8")
	case strings.ContainsRune(s, 0):
		return errors.New("holds a NUL character")
	}
	return nil
}

// PastedID takes the spaces and quotes off an id, and spells a UUID as the order API does: in lower case, with dashes.
func PastedID(pasted string) string {
	bare := strings.Trim(pasted, " \t\r\n\"'`“”‘’")
	if id, err := uuid.Parse(bare); err == nil {
		return id.String()
	}
	return bare
}
