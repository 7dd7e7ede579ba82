package backoff

import "time"

// busyRate is the number of items a second from which waiting for more of them saves enough to be worth its delay.
const busyRate = 80

// A Meter counts items by the second. The zero value is ready.
type Meter struct {
	began           time.Time // the present second
	present, before int
}

// Add counts items that came now.
func (m *Meter) Add(now time.Time, items int) {
	if age := now.Sub(m.began); age >= time.Second {
		if m.before = m.present; age >= 2*time.Second {
			m.before = 0
		}
		m.began, m.present = now, 0
	}
	m.present += items
}

// Busy reports whether items came at busyRate, as of the last Add. It notices a rise within a second, and a fall within two.
func (m *Meter) Busy() bool { return max(m.present, m.before) >= busyRate }
