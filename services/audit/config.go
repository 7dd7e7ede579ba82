package audit

import (
	"errors"
	"fmt"
	"regexp"
	"time"

	"example.com/payonce/internal/kafka"
)

// Config holds the audit's settings.
type Config struct {
	Grace        time.Duration `name:"audit-grace" default:"1m" help:"How long an order's next event may take before the audit suspects a loss. The finding follows half a grace later."`
	Retention    time.Duration `name:"audit-retention" default:"168h" help:"How long the audit remembers finished orders and its buckets. Waiting orders and findings stay."`
	Bucket       time.Duration `name:"audit-bucket" default:"1m" help:"Width of the audit's time buckets."`
	Interval     time.Duration `name:"audit-interval" default:"1s" help:"How often the audit reads its sources."`
	IdleInterval time.Duration `name:"audit-idle-interval" default:"10m" help:"The longest pause between two readings of the provider while no order moves. A charge made by hand is found within this time."`

	Region           string   `name:"region" placeholder:"NAME" help:"This region's name in MirrorMaker, which writes NAME.orders and NAME.payments to the aggregate cluster."`
	AggregateBrokers []string `name:"aggregate-brokers" placeholder:"HOST:PORT" help:"Brokers of the aggregate cluster, to audit as a further tier. It shares the region's TLS and SASL settings."`
}

var validRegion = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,100}$`)

// Validate names the first setting that is wrong.
func (c Config) Validate() error {
	switch {
	case c.Grace < 100*time.Millisecond:
		return fmt.Errorf("--audit-grace is %s: use at least 100ms, such as 1m", c.Grace)
	case c.Retention < 2*c.Grace:
		return fmt.Errorf("--audit-retention is %s: use at least twice --audit-grace, which is %s", c.Retention, c.Grace)
	case c.Bucket < time.Second:
		return fmt.Errorf("--audit-bucket is %s: use at least 1s", c.Bucket)
	case c.Interval < 10*time.Millisecond:
		return fmt.Errorf("--audit-interval is %s: use at least 10ms, such as 1s", c.Interval)
	case c.IdleInterval <= 0:
		return fmt.Errorf("--audit-idle-interval is %s: use a positive time, such as 10m", c.IdleInterval)
	case c.Region != "" && !validRegion.MatchString(c.Region):
		return fmt.Errorf("--region takes up to 100 letters, digits, dots, dashes and underscores, not %q", c.Region)
	case c.mirrored() && c.Region == "":
		return errors.New("--aggregate-brokers needs --region, the name that MirrorMaker puts before this region's topics")
	case kafka.Config{Brokers: c.AggregateBrokers}.Validate() != nil:
		return errors.New("--aggregate-brokers takes HOST:PORT with no scheme, such as 127.0.0.1:9092")
	}
	return nil
}

func (c Config) mirrored() bool { return len(c.AggregateBrokers) > 0 }

// sweepLag is how long after its creation an item of a list is read a second time.
// An order whose transaction commits late appears behind orders that were already read.
// It is there by then, since the order service's transactions last ten seconds at most.
func (c Config) sweepLag() time.Duration { return min(15*time.Second, c.Grace/2) }
