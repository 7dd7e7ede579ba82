// Package spreadsheet writes CSV that a spreadsheet opens with text as text.
package spreadsheet

import (
	"encoding/csv"
	"io"
	"regexp"
	"strings"

	"example.com/payonce/internal/money"
	"example.com/payonce/internal/text"
)

// NewWriter begins a file with a byte order mark, which makes Excel read it as UTF-8, and the header.
// The writer buffers, so nothing reaches out if reading the first rows fails.
func NewWriter(out io.Writer, header ...string) *csv.Writer {
	w := csv.NewWriter(out)
	w.UseCRLF = true
	_ = w.Write(append([]string{"\ufeff" + header[0]}, header[1:]...)) // Error reports a failure
	return w
}

// Amount writes minor units as a plain decimal number, such as 19.99.
func Amount(amount int64, currency string) string {
	number, _, _ := strings.Cut(money.Format(amount, currency), " ")
	return number
}

// numberPart is anything that can be part of a number, a sum of money, a date or a time.
const numberPart = `([\d\s.,:/%()+\p{Sc}-]|[\d.][etz]|[ap]m|` +
	`jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|nov(ember)?|dec(ember)?)`

var (
	// formulaStart matches where a formula could begin: in front, or after a semicolon, at which some spreadsheets split.
	formulaStart = regexp.MustCompile(`(^|;)([\s"]*[-=+@＝＋－＠])`)
	// numberLike text would lose its leading zeros or its last digits, or become a date.
	numberLike = regexp.MustCompile(`(?i)^` + numberPart + `*\d[etz]?` + numberPart + `*$`)
	// constant text would become a truth value or an error.
	constant = regexp.MustCompile(`(?i)^\s*(true|false|#[a-z0-9/]+[!?]?)\s*$`)
)

// Text adds an apostrophe where a spreadsheet would not show the text as it is.
func Text(value string) string {
	value = formulaStart.ReplaceAllString(text.Clean(value, 32_000), "$1'$2")
	if numberLike.MatchString(value) || constant.MatchString(value) {
		return "'" + value
	}
	return value
}
