package txkafka

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/kafkaclient"
)

// logInterval spaces out log lines about a trouble that goes on.
const logInterval = 5 * time.Second

// steadyAfter is how long a session must last for earlier failures to be forgotten.
const steadyAfter = 10 * time.Second

var errNotJoined = errors.New("not yet a member of the group")

// subscription outlives its sessions. When one can no longer be sure what the
// broker has, the next starts from the broker's state with new clients.
type subscription struct {
	cfg     Config
	cluster kafkaclient.Cluster
	log     *slog.Logger
	topic   string
	out     chan *message.Message

	// Sessions share the id, so each one ends the last one's transaction at
	// once instead of waiting for it to time out.
	transactionalID string
	// outputTopics are all that the id has written to, and so where its last transaction may still be open.
	outputTopics map[string]bool

	current      atomic.Pointer[session]
	writeFailure writeFailure
}

func newSubscription(cfg Config, cluster kafkaclient.Cluster, topic string) *subscription {
	return &subscription{
		cfg:             cfg,
		cluster:         cluster,
		log:             cfg.Logger.With("topic", topic),
		topic:           topic,
		out:             make(chan *message.Message),
		transactionalID: newTransactionalID(cfg.Group),
		outputTopics:    map[string]bool{},
	}
}

func (s *subscription) run(ctx context.Context) {
	defer close(s.out)
	for failures := 0; ctx.Err() == nil; {
		var next *session
		if backoff.Retry(ctx, s.log, "connect to Kafka", func() (err error) {
			next, err = newSession(ctx, s)
			return err
		}) != nil && next == nil {
			return
		}

		started := time.Now()
		s.current.Store(next)
		err := next.run(ctx)
		s.current.Store(nil)
		if time.Since(started) > steadyAfter {
			failures = 0
		}
		if err != nil {
			failures++
			s.log.Warn("giving up this membership; the next owner starts from the last commit", "error", err)
			_ = backoff.Sleep(ctx, backoff.Delay(failures))
		}
	}
}

func (s *subscription) ready() error {
	if current := s.current.Load(); current != nil {
		return cmp.Or(current.ready(), s.writeFailure.recent())
	}
	return errNotJoined
}
