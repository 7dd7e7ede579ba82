// Package millis holds times as Unix milliseconds, which PostgreSQL and SQLite store and compare alike.
package millis

import (
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"time"
)

// Time is a time in Unix milliseconds. Zero means that there is none.
//
// In SQL it is the number. In JSON it is an RFC 3339 string, so a document that stores the number needs an int64 field.
type Time int64

// Now is the time on this machine's clock.
func Now() Time { return Of(time.Now()) }

// Of converts t, and gives 0 only for the zero time. A record can claim any time at all, so a time before 1970 or
// after 9999, which JSON cannot show, is moved to the nearest end of that range.
func Of(t time.Time) Time {
	first, last := time.UnixMilli(1), time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC)
	switch {
	case t.IsZero():
		return 0
	case t.Before(first):
		t = first
	case t.After(last):
		t = last
	}
	return Time(t.UnixMilli())
}

// Earliest is the earlier of two times. If one of them is 0, it is the other.
func Earliest(a, b Time) Time {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// Add returns t+d, without the part of d that is under a millisecond.
func (t Time) Add(d time.Duration) Time { return t + Time(d.Milliseconds()) }

// Sub returns t-u. Like [time.Time.Sub], it gives the longest Duration when the true one does not fit.
func (t Time) Sub(u Time) time.Duration {
	return time.UnixMilli(int64(t)).Sub(time.UnixMilli(int64(u)))
}

// Time converts t back, in UTC. It gives the zero time for 0.
func (t Time) Time() time.Time {
	if t == 0 {
		return time.Time{}
	}
	return time.UnixMilli(int64(t)).UTC()
}

// Value makes t a number in SQL.
func (t Time) Value() (driver.Value, error) { return int64(t), nil }

// MarshalJSON writes 0 as the start of 1970. Tag a field omitzero to leave it out instead.
func (t Time) MarshalJSON() ([]byte, error) { return json.Marshal(time.UnixMilli(int64(t)).UTC()) }

// UnmarshalJSON reads an RFC 3339 string.
func (t *Time) UnmarshalJSON(data []byte) error {
	var parsed time.Time
	if err := json.Unmarshal(data, &parsed); err != nil {
		return fmt.Errorf("want a time such as 2026-01-31T12:00:00Z: %w", err)
	}
	*t = Of(parsed)
	return nil
}
