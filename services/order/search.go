package order

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
)

const (
	// maxSearchBytes leaves room for what is pasted around the longest value.
	maxSearchBytes = 1024
	// maxPeeled bounds the half-cleaned forms of a text that are searched for, since each makes the query longer.
	maxPeeled = 3

	// These are what prose, chat and JSON put before and after a value.
	openers = "\"'`“”„‘’‚«»‹›{[(<"
	closers = "\"'`“”‘’«»‹›}])>,.;:"
)

// searchTerms returns the values that a pasted text may stand for, with A to Z in lower case.
//
// Any quote or full stop may be part of the value, as in "Acme Inc.", so the text is searched for as it was typed,
// at each step of peeling it, and with nothing left to peel.
func searchTerms(typed string) []string {
	peeled := strings.TrimSpace(strings.Map(visible, typed))
	if peeled == "" {
		return nil // as blank as it looks
	}
	forms := []string{typed, peeled}
	for step := 0; peel(peeled) != peeled; step++ {
		if peeled = peel(peeled); step < maxPeeled {
			forms = append(forms, peeled)
		}
	}
	var terms []string
	for _, form := range append(forms, peeled) {
		// SQL folds only A to Z, so other letters are tried in the cases that names and codes are written in.
		for _, cased := range []string{form, strings.ToLower(form), strings.ToUpper(form), capitalize(form)} {
			terms = append(terms, lowerASCII(cased))
		}
	}
	slices.Sort(terms)
	return slices.Compact(terms)
}

// visible drops characters that take no room, such as a byte order mark, and makes any kind of space a plain one.
func visible(r rune) rune {
	switch {
	case unicode.Is(unicode.Cf, r):
		return -1
	case unicode.IsSpace(r):
		return ' '
	}
	return r
}

// peel takes off one layer: a pair of quotes or brackets, or else a mark at one end. It never leaves nothing.
func peel(s string) string {
	runes := []rune(s)
	last := runes[len(runes)-1]
	if strings.ContainsRune(closers, last) {
		runes = runes[:len(runes)-1]
	}
	if len(runes) > 0 && strings.ContainsRune(openers, runes[0]) && !strings.ContainsRune(",.;:", last) {
		runes = runes[1:]
	}
	return cmp.Or(strings.TrimSpace(string(runes)), s)
}

// capitalize begins each word with a capital, and puts the rest in lower case.
func capitalize(s string) string {
	inWord := false
	return strings.Map(func(r rune) rune {
		first := !inWord
		if inWord = unicode.IsLetter(r); first {
			return unicode.ToUpper(r)
		}
		return unicode.ToLower(r)
	}, s)
}

func lowerASCII(s string) string {
	return strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII {
			return r
		}
		return unicode.ToLower(r)
	}, s)
}
