package txkafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
)

// Config sets up a PubSub. Topics and the group are full names: pass them
// through Kafka.Name.
type Config struct {
	Kafka kafka.Config
	Group string
	Tuning

	// DueAt, if set, says when a record may be delivered. Until then it waits
	// without counting as in flight.
	DueAt func(*kgo.Record) time.Time

	// OnGap, if set, hears that a partition has lost records which the group had not
	// finished. It is called until it succeeds, and only then does the position move.
	// A group with no position has a gap if the partition's oldest records are gone.
	OnGap func(context.Context, kafka.Gap) error

	// Fallbacks, if set, replaces an output that its topic refuses for good. Without it, such an
	// output holds up every commit.
	Fallbacks FallbackFunc

	Logger  *slog.Logger
	Metrics prometheus.Registerer // optional
}

// Tuning bounds and paces each subscription. A zero field takes its default.
type Tuning struct {
	MaxInFlight    int           `name:"max-in-flight" default:"1024" help:"Records that each consumer handles at once."`
	MaxHeldBytes   int           `name:"max-held-bytes" default:"16777216" help:"Bytes that each consumer holds for records that are waiting, running or not yet committed."`
	CommitInterval time.Duration `name:"commit-interval" default:"200ms" help:"Shortest time between a consumer's transactions. Shorter costs more broker CPU."`
	ShutdownGrace  time.Duration `name:"shutdown-grace" default:"15s" help:"How long records in flight may take to finish after SIGTERM."`
}

// Validate names the first setting that is wrong.
func (t Tuning) Validate() error {
	if t.MaxInFlight < 0 || t.MaxHeldBytes < 0 || t.CommitInterval < 0 || t.ShutdownGrace < 0 {
		return errors.New("--max-in-flight, --max-held-bytes, --commit-interval and --shutdown-grace cannot be negative")
	}
	return nil
}

func (c Config) withDefaults() (Config, error) {
	if c.Group == "" {
		return c, errors.New("txkafka: Config.Group is required")
	}
	if err := errors.Join(c.Kafka.Validate(), c.Validate()); err != nil {
		return c, fmt.Errorf("txkafka: %w", err)
	}
	c.MaxInFlight = cmp.Or(c.MaxInFlight, 1024)
	c.MaxHeldBytes = cmp.Or(c.MaxHeldBytes, 16<<20)
	c.CommitInterval = cmp.Or(c.CommitInterval, 200*time.Millisecond)
	c.ShutdownGrace = cmp.Or(c.ShutdownGrace, 15*time.Second)
	c.Logger = cmp.Or(c.Logger, slog.Default()).With("group", c.Group)
	return c, nil
}
