package outbox

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// A token marks the rows of one attempt to send them. No two attempts share
// one, so a token in Kafka proves that the rows bearing it were sent.
// The zero token marks no row.
type token struct {
	stamp string // random text, "@", and the time of the attempt in Unix milliseconds
	// first and last bound the rows' ids, which finds them without an index on
	// the stamp. Rows in between need not bear it: they may have committed later.
	first, last int64
}

const tokenFormat = "v1 %s %d %d"

func newToken() token {
	return token{stamp: rand.Text() + "@" + strconv.FormatInt(time.Now().UnixMilli(), 10)}
}

// time is the timestamp of the attempt's records, or zero if the stamp has none.
func (t token) time() time.Time {
	_, text, _ := strings.Cut(t.stamp, "@")
	ms, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return time.Time{}
	}
	return time.UnixMilli(ms)
}

func (t token) metadata() string { return fmt.Sprintf(tokenFormat, t.stamp, t.first, t.last) }

func parseToken(metadata string) (t token, ok bool) {
	if _, err := fmt.Sscanf(metadata, tokenFormat, &t.stamp, &t.first, &t.last); err != nil || t.metadata() != metadata {
		return token{}, false
	}
	return t, true
}
