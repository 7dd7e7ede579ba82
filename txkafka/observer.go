package txkafka

// Observer hears what a PubSub does, for metrics. Any field may be nil. The functions
// are called from many goroutines and must not block. Their shapes are those of
// Prometheus's Counter.Inc and Gauge.Add.
type Observer struct {
	// A delivery ends in one of these, unless its partition is taken away first.
	Acked, Nacked func()
	// A commit ends in one of these. An aborted one is sent again. After an unknown
	// outcome the subscription starts over from what the broker has.
	Committed, CommitAborted, CommitUnknown func()
	// OffsetsLost says that a partition no longer held the group's position, so records may be lost.
	OffsetsLost func()
	// InFlight gets each change in the number of records being handled.
	InFlight func(change float64)
	// Lag gets each change in the number of unfinished offsets on this member's partitions.
	Lag func(change float64)
}

func (o Observer) withDefaults() Observer {
	for _, event := range []*func(){&o.Acked, &o.Nacked, &o.Committed, &o.CommitAborted, &o.CommitUnknown, &o.OffsetsLost} {
		if *event == nil {
			*event = func() {}
		}
	}
	for _, gauge := range []*func(float64){&o.InFlight, &o.Lag} {
		if *gauge == nil {
			*gauge = func(float64) {}
		}
	}
	return o
}
