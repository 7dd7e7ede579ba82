package order

import (
	"strings"
	"time"

	"example.com/payonce/internal/httpserve"
)

// timestamp is written as RFC 3339 in UTC, always with three decimals.
type timestamp time.Time

func (t timestamp) MarshalText() ([]byte, error) {
	const layout = "2006-01-02T15:04:05.000Z"
	return time.Time(t).UTC().AppendFormat(make([]byte, 0, len(layout)), layout), nil
}

func (t *timestamp) UnmarshalText(text []byte) error {
	parsed, err := httpserve.ParseTime(strings.TrimSpace(string(text)))
	*t = timestamp(parsed)
	return err
}

// millis is the Unix time as it is stored, with 0 for none.
func (t *timestamp) millis() int64 {
	if t == nil {
		return 0
	}
	return time.Time(*t).UnixMilli()
}

// timestampAt is the reverse of millis. A time up to 1970 is some language's zero value, and so is none.
func timestampAt(millis int64) *timestamp {
	if millis <= 0 {
		return nil
	}
	return new(timestamp(time.UnixMilli(millis).UTC()))
}

func ceilMillis(t time.Time) int64 { return t.Add(time.Millisecond - time.Nanosecond).UnixMilli() }
