package load

import (
	"slices"
	"time"

	"example.com/payonce/internal/text"
)

// maxOffenders is how many orders a report names. Violations counts them all.
const maxOffenders = 100

// Report is the result of a run. Endless traffic fills in only the counts.
type Report struct {
	Sent    int `json:"sent"`
	Resends int `json:"resends"`
	Outcomes
	Fates []Fate `json:"fates"`

	// Seconds runs from the start to the last paid order, so retries stretch it.
	Seconds       float64 `json:"seconds"`
	PaidPerSecond float64 `json:"paid_per_second"`
	BestSecond    int     `json:"best_second"`
	// Both latencies count from when an order was due to be sent.
	Accept       Percentiles `json:"accept_ms"`
	AcceptToPaid Percentiles `json:"accept_to_paid_ms"`

	// Passed is true only when the check ran to its end and found nothing.
	Passed     bool       `json:"passed"`
	Charges    int        `json:"charges"`
	Violations int        `json:"violations"`
	Offenders  []Offender `json:"offenders"`
}

// Outcomes counts accepted orders by how they stand.
type Outcomes struct {
	Accepted     int `json:"accepted"`
	Paid         int `json:"paid"`
	Failed       int `json:"failed"`
	DeadLettered int `json:"dead_lettered"`
	Unfinished   int `json:"unfinished"`
}

// Fate is what became of the orders with one payment method.
type Fate struct {
	PaymentMethod string `json:"payment_method"`
	Outcomes
}

// Percentiles are in milliseconds.
type Percentiles struct {
	P50 float64 `json:"p50"`
	P90 float64 `json:"p90"`
	P99 float64 `json:"p99"`
	Max float64 `json:"max"`
}

// Offender is an order that failed the check.
type Offender struct {
	OrderID string `json:"order_id"`
	Problem string `json:"problem"`
}

func (rep *Report) blame(id, problem string) {
	if rep.Violations++; len(rep.Offenders) < maxOffenders {
		rep.Offenders = append(rep.Offenders, Offender{text.Clean(id, 100), problem})
	}
}

func outcomesOf(count [states]int) Outcomes {
	o := Outcomes{Paid: count[paid], Failed: count[failed], DeadLettered: count[deadLettered], Unfinished: count[pending] + count[finished]}
	o.Accepted = o.Paid + o.Failed + o.DeadLettered + o.Unfinished
	return o
}

// measure fills in the fates, the throughput and the latencies.
func (rep *Report) measure(orders []*order, fates string) {
	counts := make([][states]int, len(methods))
	perSecond := map[time.Duration]int{}
	var toAccept, toPaid []time.Duration
	for _, o := range orders {
		counts[contentOf(o.number, fates).method][o.state]++
		toAccept = append(toAccept, o.accepted-o.due)
		if o.state == paid {
			toPaid = append(toPaid, o.completed-o.due)
			rep.Seconds = max(rep.Seconds, o.completed.Seconds())
			perSecond[o.completed/time.Second]++
			rep.BestSecond = max(rep.BestSecond, perSecond[o.completed/time.Second])
		}
	}
	for i, count := range counts {
		if outcomes := outcomesOf(count); outcomes.Accepted > 0 {
			rep.Fates = append(rep.Fates, Fate{methods[i], outcomes})
		}
	}
	if rep.Seconds > 0 {
		rep.PaidPerSecond = float64(len(toPaid)) / rep.Seconds
	}
	rep.Accept, rep.AcceptToPaid = percentiles(toAccept), percentiles(toPaid)
}

// percentiles uses the nearest rank, so each figure is one that was measured.
func percentiles(samples []time.Duration) Percentiles {
	if len(samples) == 0 {
		return Percentiles{}
	}
	slices.Sort(samples)
	at := func(percent int) float64 {
		return float64(samples[(len(samples)*percent+99)/100-1].Microseconds()) / 1000
	}
	return Percentiles{P50: at(50), P90: at(90), P99: at(99), Max: at(100)}
}
