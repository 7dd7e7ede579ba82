package billing

import (
	"slices"
	"time"
)

const (
	// queueTime is how long a customer's order may queue behind the file's.
	queueTime = time.Second
	minWindow = 4
	maxWindow = 1000
)

// window says how many of the file's orders may be unfinished. It is pure state.
//
// The pipeline is first in, first out, so a customer's order waits for all of ours that are ahead of it. By
// Little's law, it is kept busy by as many orders as it ends in the time that one takes. The window is that
// many and queueTime's worth more. Each order that ends makes room for two until a queue forms, as in TCP's slow
// start. In a pause or an outage none ends, and the window closes.
type window struct {
	open     []sending     // oldest first
	ends     []time.Time   // of the orders that ended within the horizon
	quickest time.Duration // what an order takes when it does not queue

	lastEvent time.Time
	probes    int // since an order last ended
}

type sending struct {
	id string
	at time.Time
}

func (w *window) horizon() time.Duration { return w.quickest + queueTime }

// room is how many orders may be sent now.
func (w *window) room(now time.Time) int {
	w.ends = slices.DeleteFunc(w.ends, func(at time.Time) bool { return now.Sub(at) > w.horizon() })
	if room := min(minWindow+len(w.ends), maxWindow) - len(w.open); room > 0 {
		return room
	}
	// A window full of orders that wait for a retry looks like a pause. One more order tells them apart, since
	// it overtakes the first and not the second. The wait doubles, so a pause of an hour adds only a dozen.
	if now.Sub(w.lastEvent) > w.horizon()<<w.probes {
		w.lastEvent = now
		w.probes++
		return 1
	}
	return 0
}

func (w *window) sent(id string, now time.Time) {
	w.open, w.lastEvent = append(w.open, sending{id, now}), now
}

// ended takes out an order that has its result or is a dead letter. It also takes out those that this one has
// overtaken by a whole horizon: they have left the queue for a retry topic, and are in nobody's way.
func (w *window) ended(id string, now time.Time) {
	at := slices.IndexFunc(w.open, func(s sending) bool { return s.id == id })
	if at < 0 {
		return
	}
	sentAt := w.open[at].at
	if took := now.Sub(sentAt); w.quickest == 0 || took < w.quickest {
		w.quickest = took
	}
	w.open = slices.DeleteFunc(w.open, func(s sending) bool { return s.id == id || sentAt.Sub(s.at) >= w.horizon() })
	w.ends, w.lastEvent, w.probes = append(w.ends, now), now, 0
}
