package txkafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafkaclient"
)

const (
	// fallbackTimeout bounds a FallbackFunc, which keeps a rebalance waiting.
	fallbackTimeout = 5 * time.Second
	// writeFailureLifetime is longer than a new session needs to meet the same failure.
	writeFailureLifetime = 30 * time.Second
)

// FallbackFunc lists what to write in place of an output that its topic refuses for good, best
// first. The first one that Kafka takes is committed. If it takes none, or the function fails, the
// commit waits as in an outage and starts over with the output itself.
type FallbackFunc func(ctx context.Context, output *kgo.Record, refusal error) ([]*kgo.Record, error)

// commitWithFallbacks keeps to one batch until it has committed. If it took in newer outputs
// between tries, a steady stream of refused ones would put the commit off for ever.
func (s *session) commitWithFallbacks(b batch, offsets kafkaclient.Offsets) error {
	untried := map[int][]*kgo.Record{} // by the index of the output
	for {
		for _, output := range b.outputs {
			s.outputTopics[output.Topic] = true
		}
		err := s.transactor.Commit(s.ctx, b.outputs, offsets)
		refused, ok := kafkaclient.Refused(err)
		if !ok || s.cfg.Fallbacks == nil {
			return err
		}
		for i, output := range b.outputs {
			if i != refused.Index && !refused.AlsoRefuses(output) {
				continue
			}
			rest, asked := untried[i]
			if !asked {
				ctx, cancel := context.WithTimeout(s.ctx, fallbackTimeout)
				var failure error
				rest, failure = s.cfg.Fallbacks(ctx, output, refused)
				cancel()
				if failure != nil {
					return fmt.Errorf("%w; and its fallback failed: %w", err, failure)
				}
			}
			if len(rest) == 0 {
				return err
			}
			b.outputs[i], untried[i] = rest[0], rest[1:]
		}
	}
}

// writeFailure remembers that Kafka does not take our outputs. With too few replicas, a write hangs
// until it ends its session, and the next session would look healthy while its own write hangs.
type writeFailure struct {
	mu  sync.Mutex
	err error
	at  time.Time
}

func (w *writeFailure) note(commitErr error) {
	if commitErr == nil || errors.Is(commitErr, kafkaclient.ErrNotWritten) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.err, w.at = commitErr, time.Now()
	}
}

// recent forgets an old failure, since the outputs may have gone to another member.
func (w *writeFailure) recent() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.at) > writeFailureLifetime {
		return nil
	}
	return w.err
}
