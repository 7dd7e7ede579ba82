package order

import (
	"errors"
	"strings"
	"time"
)

// timestamp is written as RFC 3339 in UTC, always with three decimals.
type timestamp time.Time

func (t timestamp) MarshalText() ([]byte, error) {
	const layout = "2006-01-02T15:04:05.000Z"
	return time.Time(t).UTC().AppendFormat(make([]byte, 0, len(layout)), layout), nil
}

// UnmarshalText also takes the spellings that SQL and other languages print. A time with no zone is refused, since that could be hours early.
func (t *timestamp) UnmarshalText(text []byte) error {
	typed := strings.Replace(strings.ToUpper(strings.TrimSpace(string(text))), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07", "2006-01-02T15:04Z07:00"} {
		parsed, err := time.Parse(layout, typed)
		if err == nil {
			*t = timestamp(parsed)
			return nil
		}
		if e, ok := errors.AsType[*time.ParseError](err); ok && strings.HasSuffix(e.Message, "out of range") {
			return errors.New("this has its" + strings.TrimPrefix(e.Message, ":"))
		}
	}
	return errors.New("it needs the date, the time of day and the zone")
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
