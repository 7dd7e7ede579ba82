package audit

import "time"

// millis is a Unix time, or a duration, in milliseconds. As a time, 0 is none.
type millis int64

func now() millis                 { return at(time.Now()) }
func at(t time.Time) millis       { return millis(t.UnixMilli()) }
func span(d time.Duration) millis { return millis(d.Milliseconds()) }

func (m millis) seconds() float64 { return float64(m) / 1000 }

func (m millis) time() time.Time {
	if m == 0 {
		return time.Time{}
	}
	return time.UnixMilli(int64(m)).UTC()
}

// earliest ignores a time that is none.
func earliest(a, b millis) millis {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}
