// Package logship copies a process's logs to a Kafka topic, with the opposite
// trade from a payment's: it gives up records to keep its caller moving.
//
// Logging never waits for Kafka. An entry is sent at most once and only the
// partition's leader acknowledges it. One that finds the buffer full, or is not
// acknowledged in time, is dropped and counted. One that was acknowledged can
// still go with a leader that dies, and nothing counts that.
package logship

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
)

const (
	maxEntryBytes = 64 << 10

	// deliveryTimeout keeps entries for a dead leader from filling the buffer.
	deliveryTimeout = 5 * time.Second
	// lastFlush is all that a shutdown waits for the last entries.
	lastFlush = 250 * time.Millisecond

	repairEvery = time.Second
	warnEvery   = time.Minute

	topicPartitions = 3
	topicRetention  = 3 * 24 * time.Hour
)

// Shipper is an io.Writer that makes a record of each Write.
type Shipper struct {
	cfg    Config
	client *kgo.Client
	buffer *buffer
	// local is never shipped, so trouble with shipping makes nothing more to ship.
	local   *slog.Logger
	trouble chan error

	shipped, bufferFull, tooLarge, undelivered prometheus.Counter

	answered func(*kgo.Record, error) // settle, unless a measurement listens in
}

// New touches no network. Entries wait in the buffer until Run.
func New(cfg Config, local *slog.Logger, metrics prometheus.Registerer) (*Shipper, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	shipped := prometheus.NewCounter(prometheus.CounterOpts{
		Name: "payonce_logs_shipped_total", Help: "Log entries that a partition's leader acknowledged.",
	})
	dropped := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "payonce_logs_dropped_total", Help: "Log entries that shipping gave up. The local log still has them.",
	}, []string{"reason"})
	if err := errors.Join(metrics.Register(shipped), metrics.Register(dropped)); err != nil {
		return nil, fmt.Errorf("register the log shipper's metrics: %w", err)
	}

	client, err := cfg.cluster().NewClient(
		kgo.DefaultProduceTopic(cfg.topic()),
		kgo.RequiredAcks(kgo.LeaderAck()),
		kgo.DisableIdempotentWrite(), // it needs every replica's answer, and is only of use to resends
		kgo.RecordRetries(0),
		kgo.RecordDeliveryTimeout(deliveryTimeout),
		kgo.ProducerLinger(0),
		kgo.MaxBufferedRecords(2*maxBufferRecords), // out of reach: the buffer is the bound
	)
	if err != nil {
		return nil, err
	}
	s := &Shipper{
		cfg: cfg, client: client, buffer: newBuffer(cfg.BufferRecords, cfg.BufferBytes),
		local: local, trouble: make(chan error, 1),
		shipped:     shipped,
		bufferFull:  dropped.WithLabelValues("buffer_full"),
		tooLarge:    dropped.WithLabelValues("too_large"),
		undelivered: dropped.WithLabelValues("undelivered"),
	}
	s.answered = s.settle
	return s, nil
}

// Write queues one entry or drops it. It never waits and never fails.
func (s *Shipper) Write(line []byte) (int, error) {
	if entry := bytes.TrimSuffix(line, []byte("\n")); len(entry) > maxEntryBytes {
		s.tooLarge.Inc()
	} else if !s.buffer.offer(entry) {
		s.bufferFull.Inc()
	}
	return len(line), nil
}

// Run ships until ctx ends, and then for lastFlush at most. Call it once.
func (s *Shipper) Run(ctx context.Context) error {
	defer s.client.Close()
	// The work outlasts ctx, so that a process which fails at once still says why.
	work, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	context.AfterFunc(ctx, func() { time.AfterFunc(lastFlush, stop) })

	s.ensureTopic(work)
	var repaired, warned time.Time
	for {
		select {
		case entry := <-s.buffer.queue:
			s.send(entry)
		case err := <-s.trouble:
			if time.Since(warned) >= warnEvery {
				warned = time.Now()
				s.local.Warn("logs are not reaching Kafka, and are dropped: check --logs-brokers", "topic", s.cfg.topic(), "error", err)
			}
			if time.Since(repaired) >= repairEvery {
				s.repair(work, err)
				repaired = time.Now()
			}
		case <-ctx.Done():
			for range len(s.buffer.queue) {
				s.send(<-s.buffer.queue)
			}
			_ = s.client.Flush(work) // Close fails what is left
			return nil
		}
	}
}

func (s *Shipper) send(entry []byte) {
	s.client.TryProduce(context.Background(), &kgo.Record{Value: entry}, s.answered)
}

func (s *Shipper) settle(r *kgo.Record, err error) {
	s.buffer.release(r.Value)
	if err == nil {
		s.shipped.Inc()
		return
	}
	s.undelivered.Inc()
	select {
	case s.trouble <- err:
	default:
	}
}

// repair does for later entries what a client would do for its resend.
func (s *Shipper) repair(ctx context.Context, cause error) {
	if errors.Is(cause, kerr.UnknownTopicOrPartition) || errors.Is(cause, kerr.UnknownTopicID) {
		s.ensureTopic(ctx)
		s.client.PurgeTopicsFromProducing(s.cfg.topic()) // a topic made again has a new id
	}
	s.client.ForceMetadataRefresh()
}

// ensureTopic is here and not in `payonce setup`, which every service waits
// for and which therefore must not need the log cluster.
func (s *Shipper) ensureTopic(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, deliveryTimeout)
	defer cancel()
	topic := kafka.Topic{Name: s.cfg.topic(), Retention: topicRetention}
	if err := kafka.EnsureTopics(ctx, s.cfg.cluster(), kafka.Layout{Partitions: topicPartitions}, topic); err != nil {
		// It may well exist, for a user who may only write. If not, the next entry's failure is reported.
		s.local.Debug("cannot create the topic for logs", "error", err)
	}
}
