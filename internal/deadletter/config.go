package deadletter

import (
	"errors"
	"time"
)

// Config holds the settings of the dead letters.
type Config struct {
	MaxReplayAge      time.Duration `name:"max-replay-age" default:"168h" help:"Replaying an order older than this needs allow_old (--allow-old), since it may charge a customer who has long moved on. A lost order older than this becomes a dead letter."`
	ReconcileInterval time.Duration `name:"reconcile-interval" default:"1m" help:"Pause between rounds of asking the ledger and the provider about open dead letters; 0 turns that off."`
	ReconcileRate     int           `name:"reconcile-rate" default:"10" help:"Dead letters a second that the reconciler asks the provider about."`
}

// Validate names the first setting that is wrong.
func (c Config) Validate() error {
	switch {
	case c.MaxReplayAge <= 0:
		return errors.New("--max-replay-age must be positive, such as 168h")
	case c.ReconcileInterval < 0:
		return errors.New("--reconcile-interval must be positive, such as 1m, or 0 for no reconciler")
	case c.ReconcileRate < 1:
		return errors.New("--reconcile-rate must be at least 1")
	}
	return nil
}
