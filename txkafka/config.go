package txkafka

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Config sets up a PubSub.
type Config struct {
	// Client says how to reach the cluster: kgo.SeedBrokers, and TLS or SASL if need be. New refuses the options
	// that would break the guarantees, such as a group, a topic or a transactional id. Those that the guarantees
	// rest on, such as read_committed, are added after these and so cannot be turned off.
	//
	// kgo.SessionTimeout is 6s by default, and kgo.TransactionTimeout 8s. After a crash, the member's
	// partitions and its open transaction hold others up for that long.
	Client []kgo.Opt
	// Group is the consumer group, and is required. Transactional ids begin with it.
	Group string
	Tuning

	// DueAt, if set, says when a record may be delivered. Until then it waits
	// without counting as in flight.
	DueAt func(*kgo.Record) time.Time

	// OnGap, if set, hears that a partition has lost records which the group had not
	// finished. It is called until it succeeds, and only then does the position move.
	// A group with no position has a gap if the partition's oldest records are gone.
	OnGap func(context.Context, Gap) error

	// Fallbacks, if set, replaces an output that its topic refuses for good. Without it, such an
	// output holds up every commit.
	Fallbacks FallbackFunc

	Logger   *slog.Logger // slog.Default() if nil
	Observer Observer
}

// Gap is the proof that a partition lost records which its consumer group had not finished.
type Gap struct {
	Topic     string
	Partition int32
	ResumeAt  int64 // the oldest offset that is left
}

// Tuning bounds and paces each subscription. A zero field takes its default.
type Tuning struct {
	// MaxInFlight is how many records are handled at once: 1024 by default.
	MaxInFlight int
	// MaxHeldBytes bounds the records that are waiting, running or not yet committed: 16 MiB by default.
	MaxHeldBytes int
	// CommitInterval is the shortest time between transactions: 200ms by default. A shorter
	// one shows outputs sooner, and costs the broker more CPU. Slow brokers stretch it to as much as 5s.
	CommitInterval time.Duration
	// ShutdownGrace is how long records in flight may take to finish at the end: 15s by default.
	ShutdownGrace time.Duration
}

// Validate refuses a negative setting.
func (t Tuning) Validate() error {
	if t.MaxInFlight < 0 || t.MaxHeldBytes < 0 || t.CommitInterval < 0 || t.ShutdownGrace < 0 {
		return errors.New("no field of Tuning can be negative")
	}
	return nil
}

func (c Config) withDefaults() (Config, error) {
	if len(c.Client) == 0 || c.Group == "" {
		return c, errors.New("Config.Client and Config.Group are required")
	}
	err := c.Validate()
	c.MaxInFlight = cmp.Or(c.MaxInFlight, 1024)
	c.MaxHeldBytes = cmp.Or(c.MaxHeldBytes, 16<<20)
	c.CommitInterval = cmp.Or(c.CommitInterval, 200*time.Millisecond)
	c.ShutdownGrace = cmp.Or(c.ShutdownGrace, 15*time.Second)
	c.Logger = cmp.Or(c.Logger, slog.Default()).With("group", c.Group)
	c.Observer = c.Observer.withDefaults()
	return c, err
}
