package kafka

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/txkafka"
)

// GapHeader marks the report of a gap. It is also every report's key, which puts all reports in one partition.
const GapHeader = "payonce-gap"

// ReportGap writes a gap to RecoveryTopic, from which the services send the lost orders again. A consumer
// calls it before its position moves, since the old position is the only other proof.
func (c Config) ReportGap(ctx context.Context, gap txkafka.Gap) error {
	client, err := c.NewClient()
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, 2*kafkaclient.NetworkTimeout)
	defer cancel()

	report := &kgo.Record{
		Topic: c.Name(RecoveryTopic), Key: []byte(GapHeader),
		Headers: []kgo.RecordHeader{{Key: GapHeader, Value: fmt.Appendf(nil, "%s/%d/%d", gap.Topic, gap.Partition, gap.ResumeAt)}},
	}
	if err := client.ProduceSync(ctx, report).FirstErr(); err != nil {
		return fmt.Errorf("report a gap in %s to %s (`payonce setup` creates it): %w", gap.Topic, report.Topic, err)
	}
	return nil
}
