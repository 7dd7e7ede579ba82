package logship

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"example.com/payonce/internal/kafka"
)

const (
	maxBufferRecords = 1_000_000
	maxBufferBytes   = 1 << 30
)

// Config says where logs go. Without Brokers they go nowhere.
type Config struct {
	Brokers       []string `name:"logs-brokers" placeholder:"HOST:PORT" help:"Also send logs to this Kafka cluster, the pipeline's or another. Off without it."`
	Topic         string   `name:"logs-topic" default:"logs" help:"Topic for the logs, created when it is missing."`
	BufferRecords int      `name:"logs-buffer-records" default:"10000" help:"Most entries waiting to be acknowledged. Further ones are dropped and counted."`
	BufferBytes   int      `name:"logs-buffer-bytes" default:"8388608" help:"Most bytes waiting to be acknowledged."`

	Security security `embed:"" prefix:"logs-"`
}

// security has kafka.Security's flags without its Validate, which would name the pipeline's.
type security kafka.Security

var (
	validTopic = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9._-]{0,248}$`)
	ourFlags   = strings.NewReplacer("--brokers", "--logs-brokers", "--kafka-", "--logs-kafka-")
)

// Enabled reports whether a cluster is named.
func (c Config) Enabled() bool { return strings.TrimSpace(strings.Join(c.Brokers, "")) != "" }

// Validate names the first setting that is wrong.
func (c Config) Validate() error {
	switch {
	case !c.Enabled():
		return nil
	case !validTopic.MatchString(c.topic()):
		return fmt.Errorf("--logs-topic takes a letter or digit, then up to 248 of those, dots, dashes and underscores, not %q", c.Topic)
	case c.BufferRecords < 1 || c.BufferRecords > maxBufferRecords:
		return fmt.Errorf("--logs-buffer-records must be from 1 to %d, not %d", maxBufferRecords, c.BufferRecords)
	case c.BufferBytes < maxEntryBytes || c.BufferBytes > maxBufferBytes:
		return fmt.Errorf("--logs-buffer-bytes must be from %d to %d, not %d", maxEntryBytes, maxBufferBytes, c.BufferBytes)
	}
	if err := c.cluster().Validate(); err != nil {
		return errors.New(ourFlags.Replace(err.Error()))
	}
	return nil
}

func (c Config) topic() string { return strings.TrimSpace(c.Topic) }

func (c Config) cluster() kafka.Config {
	return kafka.Config{Brokers: c.Brokers, Security: kafka.Security(c.Security)}
}
