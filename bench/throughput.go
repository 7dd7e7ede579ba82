package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"runtime"
	"strconv"
	"time"

	"example.com/payonce/bench/internal/report"
	"example.com/payonce/bench/internal/rig"
)

const (
	connections = 512
	// surplus is the load of a window, against the rate last sustained. Much more
	// would spend a slow contender's CPU on accepting orders instead of paying them.
	surplus = 1.1
	// backlogSeconds is the work that the warm-up leaves waiting, so that no partition runs dry.
	backlogSeconds = 2
	step           = 500 * time.Millisecond
	leastRate      = 50
	maxRepeats     = 5

	climbPatience = 20 * time.Second
	stallPatience = time.Minute
	scaleInFlight = 32
)

// pipeline is a running contender: orders go in over HTTP, and come out paid.
type pipeline struct {
	*rig.Trial
	api       *rig.Process
	payment   *rig.Process // payonce's, or nil
	countPaid string       // SQL
	// inTrouble sends the troubled mix. countPaid, and every rate, are then of the healthy orders alone.
	inTrouble bool
}

// offer sets the load so that this many orders a second are of the kind that is counted.
func (p pipeline) offer(load *rig.Load, rate float64) {
	if p.inTrouble {
		load.Set(rig.Traffic{Rate: rate / healthyShare, Method: troubled})
	} else {
		load.Set(rig.Traffic{Rate: rate})
	}
}

// unpaid is how many of the counted orders have fallen due, and are not among those paid.
func (p pipeline) unpaid(load *rig.Load, paid reading) int {
	due, _ := load.Progress()
	if p.inTrouble {
		due = int(healthyShare * float64(due))
	}
	return due - paid.done
}

// A reading is the work done and the CPU used, up to a moment.
type reading struct {
	at   time.Time
	done int
	cpu  map[string]time.Duration
	idle time.Duration // of the whole machine
}

func (r reading) rateSince(earlier reading) float64 {
	return float64(r.done-earlier.done) / r.at.Sub(earlier.at).Seconds()
}

func (p pipeline) count(ctx context.Context) (paid int, err error) {
	err = p.DB.QueryRow(ctx, p.countPaid).Scan(&paid)
	return paid, err
}

func (p pipeline) paid(ctx context.Context) (reading, error) {
	done, err := p.count(ctx)
	return reading{at: time.Now(), done: done}, err
}

// window watches the work that count reports, and the trial's CPU, for a time.
func window(ctx context.Context, t *rig.Trial, length time.Duration, count func(context.Context) (reading, error)) (start, end reading, err error) {
	read := func() (r reading, err error) {
		if r, err = count(ctx); err == nil {
			r.cpu, err = t.CPU()
		}
		if err == nil {
			r.idle, err = rig.Idle()
		}
		return r, err
	}
	if start, err = read(); err != nil {
		return start, end, err
	}
	if err := rig.Sleep(ctx, length); err != nil {
		return start, end, err
	}
	if end, err = read(); err == nil && end.done == start.done {
		err = errors.New("nothing was finished in a whole window")
	}
	return start, end, err
}

// addWindow records a window's rate and what each unit of work cost.
func addWindow(m *report.Measurement, start, end reading) {
	var total time.Duration
	for component, cpu := range end.cpu {
		used := cpu - start.cpu[component]
		total += used
		m.Add(report.CPUFigure+component, float64(used.Microseconds())/float64(end.done-start.done))
	}
	m.Add(report.CPUFigure+"total", float64(total.Microseconds())/float64(end.done-start.done))
	seconds := end.at.Sub(start.at).Seconds()
	cores, idle := total.Seconds()/seconds, (end.idle-start.idle).Seconds()/seconds
	// What is neither ours nor idle shows a run that something else disturbed.
	others := max(0, float64(runtime.NumCPU())-cores-idle)
	m.Add("rate", end.rateSince(start))
	m.Add("cores", cores)
	m.Add("other_cores", others)
	log.Printf("  %.0f a second, on %.2f cores; others used %.2f", end.rateSince(start), cores, others)
}

// saturate measures the rate that the pipeline sustains while it always has work waiting.
func (b *bench) saturate(ctx context.Context, p pipeline, warmUp time.Duration, m *report.Measurement) error {
	load := rig.StartLoad(ctx, p.api.Address, connections, rig.Traffic{Rate: leastRate})
	defer load.Stop()
	if _, _, err := b.saturatedWindow(ctx, p, load, warmUp, m); err != nil {
		return err
	}
	_, _, err := p.finish(ctx, load)
	return err
}

// saturatedWindow raises a load that has begun at leastRate, and records the first window that it kept busy.
func (b *bench) saturatedWindow(ctx context.Context, p pipeline, load *rig.Load, warmUp time.Duration, m *report.Measurement) (start, end reading, err error) {
	if err := drain(ctx, p.Trial, leastRate, 0, p.count); err != nil { // a slow start is no part of the warm-up
		return start, end, err
	}
	capacity, err := findCapacity(ctx, p, load, warmUp)
	if err != nil {
		return start, end, err
	}

	for range maxRepeats + 1 {
		offered := surplus * capacity
		p.offer(load, offered)
		if start, end, err = window(ctx, p.Trial, b.Window, p.paid); err != nil {
			return start, end, err
		}
		capacity = end.rateSince(start)
		// To outrun the load is to live off orders that were accepted earlier, which cannot last.
		busy := float64(p.unpaid(load, end)) >= capacity*backlogSeconds/2
		if busy && capacity <= offered {
			m.Add("offered", offered)
			addWindow(m, start, end)
			return start, end, nil
		}
		log.Printf("  %.0f a second of %.0f offered: again with more", capacity, offered)
		if !busy {
			found, err := findCapacity(ctx, p, load, b.WarmUp/2)
			if err != nil {
				return start, end, err
			}
			capacity = max(capacity, found)
		}
	}
	return start, end, errors.New("the load never got ahead of the contender: raise --warm-up")
}

// findCapacity steps the load towards a steady backlog, and returns the rate of its last steps.
// It goes on past its length until the backlog has lasted, since a window that begins earlier must be taken again.
func findCapacity(ctx context.Context, p pipeline, load *rig.Load, length time.Duration) (float64, error) {
	const averagedSteps = 4
	lasting := averagedSteps * step
	if p.inTrouble {
		lasting = troubleLead // the retries must flow at the top rate too
	}
	var readings []reading
	back := func(steps int) reading { return readings[max(0, len(readings)-1-steps)] }
	for began, keptUp := time.Now(), time.Now(); ; {
		now, err := p.paid(ctx)
		if err := errors.Join(err, p.Alive()); err != nil {
			return 0, err
		}
		if readings = append(readings, now); len(readings) > 1 {
			unpaid := p.unpaid(load, now)
			if float64(unpaid) < now.rateSince(back(2))*backlogSeconds/2 {
				keptUp = now.at
			}
			spent := now.at.Sub(began)
			if spent > length && now.at.Sub(keptUp) >= lasting || spent > length+lasting+climbPatience {
				return max(leastRate, now.rateSince(back(averagedSteps))), nil
			}
			p.offer(load, nextRate(now.rateSince(back(1)), unpaid))
		}
		if err := rig.Sleep(ctx, step); err != nil {
			return 0, err
		}
	}
}

// nextRate is the load for a contender that pays at this rate, with so many orders unpaid.
func nextRate(paying float64, unpaid int) float64 {
	if float64(unpaid) < paying/2 {
		return max(leastRate, 3*paying) // it keeps up with ease
	}
	lacking := paying*backlogSeconds - float64(unpaid)
	return max(leastRate, paying+lacking/backlogSeconds)
}

// finish ends the load, waits for its orders and checks them. It returns when each was paid.
func (p pipeline) finish(ctx context.Context, load *rig.Load) ([]rig.Sent, []time.Time, error) {
	sent := load.Stop()
	_, answers := load.Progress()
	if err := drain(ctx, p.Trial, answers.Accepted, 0, p.count); err != nil {
		return nil, nil, err
	}
	paidAt, err := p.CheckOrders(ctx, sent)
	if err == nil {
		log.Printf("  each of %d orders was charged once", answers.Accepted)
	}
	return sent, paidAt, err
}

// drain waits until count reaches the total, or the limit, if any, has passed.
func drain(ctx context.Context, t *rig.Trial, total int, limit time.Duration, count func(context.Context) (int, error)) error {
	began, moved, before := time.Now(), time.Now(), 0
	return rig.Await(ctx, "the last orders", math.MaxInt64/2, func() (bool, error) {
		done, err := count(ctx)
		if done > before {
			moved, before = time.Now(), done
		} else if err == nil && time.Since(moved) > stallPatience {
			err = fmt.Errorf("stalled with %d of %d orders paid", done, total)
		}
		return done >= total || limit > 0 && time.Since(began) > limit, errors.Join(err, t.Alive())
	})
}

// topRate is a release's median throughput, as last recorded. It is measured if there is none.
func (b *bench) topRate(ctx context.Context, release string) float64 {
	name := "throughput/" + release
	if math.IsNaN(b.results.Median(name, "rate")) {
		b.inRounds(ctx, func(ctx context.Context) { b.saturateRelease(ctx, name, release) })
	}
	return b.results.Median(name, "rate")
}

var errNoTopRate = errors.New("this measure needs payonce's throughput, whose trial failed")

func (b *bench) scale(ctx context.Context) {
	for _, processes := range []int{1, 2, 4} {
		b.trial(ctx, "scale/"+strconv.Itoa(processes), standard, func(t *rig.Trial, m *report.Measurement) error {
			m.Note = fmt.Sprintf("%d in flight each", scaleInFlight)
			p, err := startPayonce(ctx, t, processes, "--max-in-flight", strconv.Itoa(scaleInFlight))
			if err != nil {
				return err
			}
			return b.saturate(ctx, p, b.WarmUp, m)
		})
	}
}
