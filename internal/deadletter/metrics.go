package deadletter

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"example.com/payonce/internal/database"
)

type metrics struct {
	stored  prometheus.Counter
	refused prometheus.Counter
	gaps    prometheus.Counter
	closed  *prometheus.CounterVec
}

func newMetrics(registerer prometheus.Registerer, db *database.DB) (metrics, error) {
	m := metrics{
		stored: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "payonce_dead_letters_stored_total", Help: "Dead letters stored, not counting repeated deliveries."}),
		refused: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "payonce_dead_letters_refused_total", Help: "Dead letters whose row the database refused. Their bytes are kept."}),
		gaps: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "payonce_dead_letter_offset_gaps_total", Help: "Times that the dead-letter topic no longer had a partition's committed offset."}),
		closed: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "payonce_dead_letters_closed_total", Help: "Dead letters closed, by their new state."}, []string{"state"}),
	}
	for _, state := range []string{stateReplayed, stateDiscarded, stateSettled} {
		m.closed.WithLabelValues(state)
	}
	if registerer == nil {
		return m, nil
	}
	return m, errors.Join(registerer.Register(m.stored), registerer.Register(m.gaps), registerer.Register(m.closed),
		registerer.Register(m.refused), registerer.Register(&backlog{db: db}))
}

var (
	openDesc      = prometheus.NewDesc("payonce_dead_letters_open", "Open dead letters. Every instance reports them all.", nil, nil)
	oldestAgeDesc = prometheus.NewDesc("payonce_dead_letter_oldest_age_seconds", "Age of the oldest open dead letter; 0 when there is none.", nil, nil)
)

// backlog reads its gauges from the database when it is scraped, once a second at most. While the database is down it
// reports nothing, since a zero would look healthy.
type backlog struct {
	db *database.DB

	mu     sync.Mutex
	readAt time.Time
	err    error
	open   subtotal
}

func (b *backlog) Describe(out chan<- *prometheus.Desc) {
	out <- openDesc
	out <- oldestAgeDesc
}

func (b *backlog) Collect(out chan<- prometheus.Metric) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Since(b.readAt) >= time.Second {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		b.open, b.err = countOpen(b.db.WithContext(ctx))
		b.readAt = time.Now()
	}
	if b.err != nil {
		return
	}
	var age time.Duration
	if b.open.Count > 0 {
		age = max(time.Since(b.open.OldestAt.Time()), 0)
	}
	out <- prometheus.MustNewConstMetric(openDesc, prometheus.GaugeValue, float64(b.open.Count))
	out <- prometheus.MustNewConstMetric(oldestAgeDesc, prometheus.GaugeValue, age.Seconds())
}
