package outbox

import (
	"crypto/rand"
	"fmt"
)

// A token marks the rows of one attempt to send them. No two attempts share
// one, so a token in Kafka proves that the rows bearing it were sent.
// The zero token marks no row.
type token struct {
	stamp string
	// first and last bound the rows' ids, which finds them without an index on
	// the stamp. Rows in between need not bear it: they may have committed later.
	first, last int64
}

const tokenFormat = "v1 %s %d %d"

func newToken() token { return token{stamp: rand.Text()} }

func (t token) metadata() string { return fmt.Sprintf(tokenFormat, t.stamp, t.first, t.last) }

func parseToken(metadata string) (t token, ok bool) {
	if _, err := fmt.Sscanf(metadata, tokenFormat, &t.stamp, &t.first, &t.last); err != nil || t.metadata() != metadata {
		return token{}, false
	}
	return t, true
}
