package retry

import (
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"time"
)

// instant is a time in Unix milliseconds, which both databases store and compare alike. Zero means none.
type instant int64

// now is by the database's clock. Claims, look-ups and dry runs store times that other instances compare.
func (o *office) now() instant { return instant(o.clock.Now().UnixMilli()) }

// instantOf confines t to the years that JSON can show: a record can claim any time at all.
func instantOf(t time.Time) instant {
	first, last := time.UnixMilli(1), time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC)
	switch {
	case t.IsZero():
		return 0
	case t.Before(first):
		t = first
	case t.After(last):
		t = last
	}
	return instant(t.UnixMilli())
}

func (i instant) add(d time.Duration) instant { return i + instant(d.Milliseconds()) }

func (i instant) time() time.Time { return time.UnixMilli(int64(i)).UTC() }

func (i instant) Value() (driver.Value, error) { return int64(i), nil }

func (i instant) MarshalJSON() ([]byte, error) { return json.Marshal(i.time()) }

func (i *instant) UnmarshalJSON(data []byte) error {
	var t time.Time
	if err := json.Unmarshal(data, &t); err != nil {
		return fmt.Errorf("want a time such as 2026-01-31T12:00:00Z: %w", err)
	}
	*i = instantOf(t)
	return nil
}
